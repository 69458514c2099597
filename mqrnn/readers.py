"""What feeds the encoder and the decoder: a state for each step's known inputs, and an input for each position."""

import torch
from torch import Tensor, nn

from mqrnn.history import ROUGHNESSES, SUMMARIES, History, block_edges
from mqrnn.layers import Embedding, Linear
from mqrnn.plan import Plan
from mqrnn.windows import Windows

EMBEDDING = 8
STEP_WIDTH = 32
DIGEST = 3  # channels that sum up a step's covariates, where many steps are read at once
RECENT = 24  # steps whose covariates and masks a position reads one by one
LATEST = 8  # lags that are also read as moves, in units of the usual move
LAG_NOISE = 0.15


class StepMLP(nn.Module):
    """Reads each step's known inputs once, however many forks look at that step."""

    sight: Tensor

    def __init__(self, plan: Plan, members: int) -> None:
        super().__init__()
        inputs = plan.inputs
        self.embedding = Embedding(members, inputs.known_codes, EMBEDDING)
        known = inputs.known * (1 + len(plan.comparisons)) + self.embedding.outputs
        self.hidden = Linear(members, inputs.calendar + known, STEP_WIDTH, gain=1.4)
        self.output = Linear(members, STEP_WIDTH, 1 + DIGEST, gain=0.3) if inputs.events else None
        # The time of year can teach a season or memorise an accident, so only every other member sees it.
        sight = torch.ones(members, 1, 1, inputs.calendar)
        sight[1::2, ..., inputs.calendar - inputs.slow_cycles :] = 0
        self.register_buffer("sight", sight, persistent=False)

    def forward(self, windows: Windows, static: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The `wanted` steps' states [M, B, n, ·], and each step's effect [M, B, L] and digest [M, B, L, ·]."""
        if self.output is None:  # the calendar's cycles have no effect to take out, so no other step is read
            states = (self.hidden(windows.calendar.index_select(2, wanted) * self.sight) + static).relu()
            output = windows.calendar.new_zeros(*windows.calendar.shape[:3], 1)
        else:
            hidden = self.hidden(windows.calendar * self.sight, windows.known, self.embedding(windows.known_codes))
            every = (hidden + static).relu_()
            states, output = every.index_select(2, wanted), self.output(every).float()
        return states, output[..., 0], output[..., 1:]


class Reader(nn.Module):
    """Gathers the recent target and covariates at each position into the encoder's input."""

    def __init__(self, plan: Plan, members: int) -> None:
        super().__init__()
        self.plan, inputs = plan, plan.inputs
        self.lags = plan.lags if plan.reads_lags else 1
        self.recent, self.blocks = min(RECENT, self.lags), 2 * (len(block_edges(plan)) - 1) * plan.reads_lags
        self.embedding = Embedding(members, inputs.past_codes, EMBEDDING)
        past = inputs.past * (1 + len(plan.comparisons)) + self.embedding.outputs
        self.past = Linear(members, past, DIGEST) if past else None
        target = self.lags + min(LATEST, self.lags) + self.blocks + SUMMARIES + ROUGHNESSES
        recent = self.recent * (1 + DIGEST * (inputs.events + bool(past)))
        self.output = Linear(members, target + recent + STEP_WIDTH, plan.width)

    def forward(
        self, windows: Windows, history: History, lags: Tensor, rough: Tensor, step: Tensor, digests: Tensor
    ) -> Tensor:
        """[M, B, P, W]"""
        if self.past:
            past = self.past(windows.past, self.embedding(windows.past_codes))
            digests = torch.cat([digests.expand(len(past), -1, -1, -1), past], -1)
        recent = digests[:, :, self.plan.lags - self.recent :].unfold(2, self.recent, self.plan.stride).flatten(-2)
        lags, seen = lags[..., -self.lags :], history.seen[..., -self.lags :]
        moves = (lags[..., -LATEST:] - lags[..., -1:]).detach() / rough[..., :1].exp()
        positions: Tensor = self.output(
            (lags + LAG_NOISE * torch.randn_like(lags) if self.training else lags) / 2,
            moves.asinh() * seen[..., -LATEST:] / 2,
            1 - seen[..., -self.recent :],
            history.blocks[..., : self.blocks],
            history.summaries,
            rough,
            step,
            recent,
        )
        return positions
