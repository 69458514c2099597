"""The target's past as each position sees it, in a scale that comes from that position's own past alone."""

import math
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from mqrnn.layers import constant
from mqrnn.plan import Plan
from mqrnn.prior import Prior
from mqrnn.windows import Windows

LOG_SHARE = 0.9  # how near the scale of never-negative data comes to a logarithm, in which effects add up
MIN_BEND = 1e-3
INPUT_LIMIT = 12.0
GROWTH_LIMIT = 4.0  # beyond e to this power the inverse grows linearly, so that no weights overflow it
COUNT_BLUR = 0.5  # a count stands for the interval that rounds to it
BLOCKS = 8
SUMMARIES, ROUGHNESSES = 9, 4
ZERO_RUN = 28  # the longest run of zeros that is told from a longer one


@dataclass(frozen=True)
class Scale:
    """y ↦ log(1 + bend · (y − location) / spread) / bend. It is increasing, so quantiles pass through it."""

    location: Tensor  # [M, B, P, 1] float64, so that a level of 1e9 keeps its small moves
    spread: Tensor  # [M, B, P, 1]
    bend: Tensor

    def last(self, count: int) -> Self:
        return type(self)(self.location[:, :, -count:], self.spread[:, :, -count:], self.bend[:, :, -count:])

    def encode(self, values: Tensor) -> Tensor:
        """[M, B, P, n]. NaN stays NaN."""
        bent = (values - self.location).float() * (self.bend / self.spread)
        return (bent.clamp_(min=-0.99).log1p_() / self.bend).clamp_(-INPUT_LIMIT, INPUT_LIMIT)

    def unbend(self, ladder: Tensor) -> Tensor:
        """[M, B, P, K, Q] from the network, to (y − location) / spread."""
        bend = self.bend[..., None]
        power = ladder * bend
        return (power.clamp(max=GROWTH_LIMIT).expm1() + math.exp(GROWTH_LIMIT) * (power - GROWTH_LIMIT).relu()) / bend


def block_edges(plan: Plan) -> list[int]:
    """The bounds, in steps before a position, of the blocks whose means describe its context."""
    recent = [min(plan.smoothing * count, plan.context) for count in range(5)]
    return sorted({*recent, *(plan.context * count // BLOCKS for count in range(BLOCKS + 1))})


class History:
    """Nothing here has weights, so it is computed once for members that share their windows."""

    def __init__(self, windows: Windows, plan: Plan, prior: Prior) -> None:
        self.values, self.context = windows.history, plan.context
        self.ends = torch.arange(plan.context, self.values.shape[-1] + 1, plan.stride, device=self.values.device)
        self._totals = functional.pad(self.values.nan_to_num(0).cumsum(-1), (1, 0))
        self._counts = functional.pad((~self.values.isnan()).cumsum(-1), (1, 0))

        edges = constant(tuple(block_edges(plan)), torch.long, self.ends.device)
        blocks, counts = self.means(self.ends, edges[:-1], edges[1:])
        lags = self.values[..., plan.context - plan.lags :].unfold(-1, plan.lags, plan.stride)
        location, overall = lags.nanmean(-1, keepdim=True), blocks.nanmean(-1, keepdim=True)
        for fallback in (overall, windows.level[..., None]):
            location = location.where(~location.isnan(), fallback)

        def deviation(values: Tensor) -> Tensor:
            return (values - location).float().abs_().nanmean(-1, keepdim=True).nan_to_num(0)

        size, unit = location.float().abs(), prior.unit.float()
        spread = deviation(lags) + 0.25 * deviation(blocks)
        usual = prior.variation.float() * size if plan.nonnegative else unit.expand_as(size)
        # A past that is empty or flat shows no spread. The other series lend theirs: less, the longer it has been flat.
        self.seen = (~lags.isnan()).float()
        lent = usual.where(usual > 0, unit) / (1 + self.seen.sum(-1, keepdim=True))
        spread = spread.where(spread > 1e-10 * size, lent)
        blur = COUNT_BLUR * plan.integer
        spread = spread + blur / 2
        bend = (LOG_SHARE * spread / (size + blur)).nan_to_num(0, 0) * plan.nonnegative
        self.scale = Scale(location, spread, bend.clamp(min=MIN_BEND))

        self.lags = self.scale.encode(lags).nan_to_num_(0)
        self.blocks = torch.cat([0.5 * self.scale.encode(blocks).nan_to_num(0), 1 - counts / edges.diff()], -1)
        # An event moves demand by a share of its level, and a price that can be negative by an amount.
        self.effect_unit = (usual / spread).clamp(0.1, 5)
        self.overall = self.scale.encode(overall).nan_to_num(0)
        zeros = (lags == 0).float()
        self.summaries = torch.cat(
            [
                0.3 * (spread / unit).log(),
                0.5 * (location.float() / spread).asinh(),
                0.3 * (location.float() / unit).asinh(),
                self.seen.mean(-1, keepdim=True),
                *(zeros[..., -last:].mean(-1, keepdim=True) for last in (3, max(7, plan.smoothing), plan.lags)),
                zeros[..., -ZERO_RUN:].flip(-1).cumprod(-1).sum(-1, keepdim=True).log1p(),
                0.5 * self.overall,
            ],
            -1,
        )

    def means(self, ends: Tensor, near: Tensor, far: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and count of the values from `far` to `near` [n] steps before each of `ends` [P]: [M, B, P, n]."""
        stop, start = (ends[:, None] - back.clamp(max=self.context) for back in (near, far))
        counts = pick(self._counts, stop) - pick(self._counts, start)
        return (pick(self._totals, stop) - pick(self._totals, start)) / counts, counts


def roughness(lags: Tensor, seen: Tensor, plan: Plan) -> Tensor:
    """[M, B, P, D] to the logarithms of four mean errors, which a network is slow to compute from the lags itself.

    They are those of repeating the step before, the season before and the mean, and of the step before lately.
    """

    def error(gap: int, last: int) -> Tensor:
        later = slice(max(gap, plan.lags - last), None)
        earlier = slice(later.start - gap, -gap)
        both = seen[..., later] * seen[..., earlier]
        return (((lags[..., later] - lags[..., earlier]).abs_() * both).sum(-1) + 0.5) / (both.sum(-1) + 0.5)

    season = next((season for season in plan.seasons if season < plan.lags), plan.smoothing)
    flat = (lags.abs().sum(-1) + 0.5) / (seen.sum(-1) + 0.5)
    errors = [error(1, plan.lags), error(season, plan.lags), flat, error(1, max(8, plan.smoothing))]
    return torch.stack(errors, -1).log()


def pick(values: Tensor, index: Tensor) -> Tensor:
    """values[..., index], by the route that is fastest on a CPU in both directions."""
    return values.gather(-1, index.flatten().expand(*values.shape[:-1], -1)).view(*values.shape[:-1], *index.shape)
