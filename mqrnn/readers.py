"""What feeds the encoder and the decoder: what each step's covariates say, and an input for each position."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from mqrnn.history import ROUGHNESSES, SUMMARIES, History, block_edges, pick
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
    """What the covariates say of a window's steps."""

    states: Tensor  # [M, B, n, STEP_WIDTH] of the steps that were asked for,
    effects: Tensor  # [M, B, n] and their effects on the target
    digests: Tensor  # [M, B, L, DIGEST or 0] of every step's known inputs
    hindsight: Tensor  # [M, B, L, ·] up to the last fork: the effect, with that of past covariates, and both digests


class StepMLP(nn.Module):
    """Reads each step's covariates once, however many forks look at that step."""

    sight: Tensor

    def __init__(self, plan: Plan, members: int) -> None:
        super().__init__()
        inputs, views = plan.inputs, 1 + len(plan.comparisons)
        self.known_embedding = Embedding(members, inputs.known_codes, EMBEDDING)
        self.past_embedding = Embedding(members, inputs.past_codes, EMBEDDING)
        known = inputs.known * views + self.known_embedding.outputs
        self.inputs, self.hidden = inputs, Linear(members, inputs.calendar + known, STEP_WIDTH, gain=1.4)
        if inputs.events or inputs.hindsight:
            self.output = Linear(members, STEP_WIDTH, 1 + DIGEST * inputs.events, gain=0.3)
        if inputs.hindsight:
            self.past = Linear(members, inputs.past * views + self.past_embedding.outputs, STEP_WIDTH)
            self.past_output = Linear(members, STEP_WIDTH, 1 + DIGEST, gain=0.3)
        sight = torch.ones(members, 1, 1, inputs.calendar)
        sight[BLIND, ..., inputs.calendar - inputs.slow_cycles :] = 0
        self.register_buffer("sight", sight, persistent=False)

    def forward(self, windows: Windows, static: Tensor, wanted: Tensor) -> Steps:
        def read(calendar: Tensor) -> Tensor:
            hidden: Tensor = self.hidden(calendar * self.sight, windows.known, codes)
            return hidden + static

        codes, past = self.known_embedding(windows.known_codes), windows.past.shape[2]
        if self.inputs.events:
            hidden = read(windows.calendar)
            every = hidden.relu()
            output = self.output(every).float()
            states, effects = every.index_select(2, wanted), pick(output[..., 0], wanted)
            digests, hindsight = output[..., 1:], output[:, :, :past]
        else:  # no fork reads the steps between its targets, and the calendar alone has no effect to take out
            states, digests = read(windows.calendar.index_select(2, wanted)).relu(), windows.calendar[..., :0]
            effects, hindsight = (digests.new_zeros(*digests.shape[:2], *shape) for shape in ([len(wanted)], [past, 1]))
            if self.inputs.hindsight:
                hidden = read(windows.calendar[:, :, :past])
                effects, hindsight = self.output(states).float()[..., 0], self.output(hidden.relu()).float()
        if self.inputs.hindsight:
            hidden = hidden[:, :, :past] + self.past(windows.past, self.past_embedding(windows.past_codes))
            more = self.past_output(hidden.relu_()).float()
            hindsight = torch.cat([hindsight[..., :1] + more[..., :1], hindsight[..., 1:], more[..., 1:]], -1)
        return Steps(states, effects, digests, hindsight)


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
