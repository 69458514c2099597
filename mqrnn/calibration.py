"""Widens the forecast distribution, by horizon, where held-out origins agree that it was too narrow.

Narrowing it, or stretching one side, follows the luck of the held-out period and does harm in the next one.
"""

import torch
from torch import Tensor
from torch.nn import functional

from mqrnn.quantiles import MEDIAN, pinball

FACTORS = 1.04 ** torch.arange(20, dtype=torch.float64)
HORIZON_GROUPS = 3
MIN_CELLS = 50  # in each half of a group
TRUST = 0.7  # the final model has more members and newer data than the one that is measured


def no_calibration(horizon: int) -> Tensor:
    return torch.ones(horizon, dtype=torch.float64)


def calibrate(ladder: Tensor, factors: Tensor) -> Tensor:
    """Stretch [..., K, Q] about its median by the positive factors [K] or [..., K], which keeps its order."""
    median = ladder[..., MEDIAN, None]
    return median + (ladder - median) * factors[..., None]


def fit_calibration(ladder: Tensor, target: Tensor, weight: Tensor, steps: Tensor) -> Tensor:
    """From forecasts [n, K, Q] and their targets, weights and steps [n, K], to factors [K]."""
    horizon = target.shape[1]
    groups = torch.arange(horizon).tensor_split(min(HORIZON_GROUPS, horizon))
    factors = no_calibration(len(groups))
    for group, horizons in enumerate(groups):
        cells = weight[:, horizons] > 0
        quantiles, actual, importance, when = (part[:, horizons][cells] for part in (ladder, target, weight, steps))
        later = when > when.double().nanmedian()
        if min(int(later.sum()), int((~later).sum())) < MIN_CELLS:
            continue
        halves = torch.stack([later, ~later]) * importance
        losses = torch.stack([halves @ pinball(calibrate(quantiles, each), actual).sum(-1) for each in FACTORS])
        best = FACTORS[losses.argmin(0)]
        if (best > 1).all():
            factors[group] = best.prod().sqrt() ** TRUST
    return 1 + functional.interpolate(factors[None, None] - 1, horizon, mode="linear")[0, 0]
