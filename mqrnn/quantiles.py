"""The network forecasts a fixed ladder of quantiles. Any other quantile, and the mean, are read off that ladder."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from mqrnn.layers import constant

LEVELS = (0.01, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98, 0.995)
MEDIAN = LEVELS.index(0.5)


class Ladder(nn.Module):
    """A median and positive steps away from it, so that the quantiles are ordered for any weights."""

    start: Tensor
    steps: Tensor

    def __init__(self) -> None:
        super().__init__()
        gaps = 0.7 * _probit(list(LEVELS)).diff().float()
        gap, level = torch.arange(len(gaps)), torch.arange(len(LEVELS))[:, None]
        self.register_buffer("start", gaps.expm1().log()[:, None], persistent=False)
        self.register_buffer("steps", (gap < level).float() - (gap < MEDIAN).float(), persistent=False)

    def forward(self, median: Tensor, gaps: Tensor) -> Tensor:
        """[M, 1, ...] and [M, Q − 1, ...] to [M, Q, ...]."""
        steps, sizes = self.steps.expand(len(gaps), -1, -1), functional.softplus(gaps.flatten(2) + self.start)
        return median.flatten(2).baddbmm(steps, sizes).view(len(gaps), -1, *gaps.shape[2:])


def pinball(quantiles: Tensor, target: Tensor) -> Tensor:
    """[..., Q] and [...] to the loss at each level, [..., Q]."""
    excess = quantiles - target[..., None]
    return excess.relu().addcmul(excess, constant(LEVELS, excess.dtype, excess.device), value=-1)


def read_quantiles(ladder: Tensor, levels: list[float]) -> Tensor:
    """[..., Q] to [..., levels]. Between and beyond the rungs the distribution is taken as locally Gaussian."""
    return read_scores(ladder, _probit(levels))


def read_scores(ladder: Tensor, scores: Tensor) -> Tensor:
    """The same, for levels that are given as standard normal scores."""
    rungs = _probit(list(LEVELS))
    below = (torch.searchsorted(rungs, scores, right=True) - 1).clamp(0, len(LEVELS) - 2)
    share = (scores - rungs[below]) / rungs.diff()[below]
    identity, median = torch.eye(len(LEVELS), dtype=torch.float64), ladder[..., MEDIAN, None]
    return median + (ladder - median) @ identity[:, below].lerp(identity[:, below + 1], share).to(ladder.dtype)


def find_scores(ladder: Tensor, target: Tensor) -> Tensor:
    """The standard normal score [...] at which each target lies on its ladder [..., Q]."""
    rungs = _probit(list(LEVELS))
    below = ((ladder <= target[..., None]).sum(-1, keepdim=True) - 1).clamp(0, len(LEVELS) - 2)
    low, high = (ladder.gather(-1, rung)[..., 0] for rung in (below, below + 1))
    return rungs[below[..., 0]] + rungs.diff()[below[..., 0]] * (target - low) / (high - low)


def read_mean(ladder: Tensor) -> Tensor:
    """The integral of the quantile function, which is linear in the rungs."""
    levels = (torch.arange(2000, dtype=torch.float64) + 0.5) / 2000
    weights = read_scores(torch.eye(len(LEVELS), dtype=ladder.dtype), torch.special.ndtri(levels))
    median = ladder[..., MEDIAN]
    return median + (ladder - median[..., None]) @ weights.mean(-1)


def _probit(levels: list[float]) -> Tensor:
    probit: Tensor = torch.special.ndtri(torch.tensor(levels, dtype=torch.float64))
    return probit
