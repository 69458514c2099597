"""What feeds the encoder and the decoder: what each step's covariates say, and an input for each position."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from mqrnn.history import ROUGHNESSES, SUMMARIES, History, block_edges
from mqrnn.layers import Embedding, Linear, side_by_side
from mqrnn.plan import Plan
from mqrnn.windows import Windows

EMBEDDING = 8
STEP_WIDTH = 32
DIGEST = 3  # channels that sum up a step's covariates, where many steps are read at once
RECENT = 24  # steps whose covariates and masks a position reads one by one
LATEST = 8  # lags that are also read as moves, in units of the usual move
LAG_NOISE = 0.15
# The time of year can teach a season or memorise an accident, so only every other member sees it.
SIGHTED, BLIND = slice(0, None, 2), slice(1, None, 2)


@dataclass(frozen=True)
class Steps:
    """What the covariates say of a window's steps. In hindsight, up to the last fork, the past ones count too."""

    states: Tensor  # [M, B, n, STEP_WIDTH] of the steps that were asked for
    effects: Tensor  # [M, B, L] on the target
    digests: Tensor  # [M, B, L, DIGEST or 0]
    hindsight_effects: Tensor
    hindsight_digests: Tensor


class StepMLP(nn.Module):
    """Reads each step's covariates once, however many forks look at that step."""

    sight: Tensor

    def __init__(self, plan: Plan, members: int) -> None:
        super().__init__()
        self.reach, inputs, views = plan.reach, plan.inputs, 1 + len(plan.comparisons)
        self.known_embedding = Embedding(members, inputs.known_codes, EMBEDDING)
        self.past_embedding = Embedding(members, inputs.past_codes, EMBEDDING)
        known = inputs.known * views + self.known_embedding.outputs
        self.hidden = Linear(members, inputs.calendar + known, STEP_WIDTH, gain=1.4)
        if inputs.events:
            self.output = Linear(members, STEP_WIDTH, 1 + DIGEST, gain=0.3)
        if inputs.hindsight:
            self.past = Linear(members, inputs.past * views + self.past_embedding.outputs, STEP_WIDTH)
            self.past_output = Linear(members, STEP_WIDTH, 1 + DIGEST, gain=0.3)
        sight = torch.ones(members, 1, 1, inputs.calendar)
        sight[BLIND, ..., inputs.calendar - inputs.slow_cycles :] = 0
        self.register_buffer("sight", sight, persistent=False)
        self.inputs = inputs

    def forward(self, windows: Windows, static: Tensor, wanted: Tensor) -> Steps:
        if self.inputs.events:
            known = windows.calendar * self.sight, windows.known, self.known_embedding(windows.known_codes)
            hidden = self.hidden(*known) + static
            every = hidden.relu()
            states, output = every.index_select(2, wanted), self.output(every).float()
        else:  # the calendar's cycles have no effect to take out, so no other step is read
            states = (self.hidden(windows.calendar.index_select(2, wanted) * self.sight) + static).relu()
            output = windows.calendar.new_zeros(*windows.calendar.shape[:3], 1)
        effects, digests = output[:, :, : -self.reach, 0], output[:, :, : -self.reach, 1:]
        if self.inputs.hindsight:
            hidden = hidden[:, :, : -self.reach] + self.past(windows.past, self.past_embedding(windows.past_codes))
            past = self.past_output(hidden.relu_()).float()
            effects, digests = effects + past[..., 0], torch.cat([digests, past[..., 1:]], -1)
        return Steps(states, output[..., 0], output[..., 1:], effects, digests)


class Reader(nn.Module):
    """Gathers the recent target and covariates at each position into the encoder's input."""

    def __init__(self, plan: Plan, members: int) -> None:
        super().__init__()
        self.plan, inputs = plan, plan.inputs
        self.lags = plan.lags if plan.reads_lags else 1
        self.recent, self.blocks = min(RECENT, self.lags), 2 * (len(block_edges(plan)) - 1) * plan.reads_lags
        target = self.lags + min(LATEST, self.lags) + self.blocks + SUMMARIES + ROUGHNESSES
        recent = self.recent * (1 + DIGEST * (inputs.events + inputs.hindsight))
        self.output = Linear(members, target + recent + STEP_WIDTH, plan.width)

    def forward(self, history: History, lags: Tensor, rough: Tensor, step: Tensor, digests: Tensor) -> Tensor:
        """[M, B, P, W]"""
        recent = digests[:, :, self.plan.lags - self.recent :].unfold(2, self.recent, self.plan.stride).flatten(-2)
        lags, seen = lags[..., -self.lags :], history.seen[..., -self.lags :]
        moves = (lags[..., -LATEST:] - lags[..., -1:]).detach() / rough[..., :1].exp()
        summaries = [
            moves.asinh() * seen[..., -LATEST:] / 2,
            1 - seen[..., -self.recent :],
            history.blocks[..., : self.blocks],
            history.summaries,
            rough,
        ]
        lags = lags + LAG_NOISE * torch.randn_like(lags) if self.training else lags
        positions: Tensor = self.output(lags / 2, side_by_side(summaries), step, recent)
        return positions
