"""Widens or narrows each side of the forecast distribution, by horizon, where held-out origins agree that it helps."""

import torch
from torch import Tensor
from torch.nn import functional

from mqrnn.quantiles import LEVELS, MEDIAN, pinball

FACTORS = 1.05 ** torch.arange(-10, 15, dtype=torch.float64)
HORIZON_GROUPS = 3
MIN_CELLS = 50  # in each half of a group
TRUST = 0.7  # the final model has more members and newer data than the one that is measured


def no_calibration(horizon: int) -> Tensor:
    return torch.ones(horizon, 2, dtype=torch.float64)


def calibrate(ladder: Tensor, factors: Tensor) -> Tensor:
    """Stretch [..., K, Q] about its median by the positive factors [K, below and above], which keeps its order."""
    median = ladder[..., MEDIAN, None]
    return median + (ladder - median) * factors[:, (torch.arange(len(LEVELS)) > MEDIAN).long()]


def fit_calibration(ladder: Tensor, target: Tensor, weight: Tensor, steps: Tensor) -> Tensor:
    """From forecasts [n, K, Q] and their targets, weights and steps [n, K], to factors [K, 2]."""
    horizon = target.shape[1]
    groups = torch.arange(horizon).tensor_split(min(HORIZON_GROUPS, horizon))
    factors = no_calibration(len(groups))
    for group, horizons in zip(factors, groups, strict=True):
        cells = weight[:, horizons] > 0
        quantiles, actual, importance, when = (part[:, horizons][cells] for part in (ladder, target, weight, steps))
        later = when > when.double().nanmedian()
        if min(int(later.sum()), int((~later).sum())) < MIN_CELLS:
            continue
        halves = torch.stack([later, ~later]) * importance
        losses = torch.stack([halves @ pinball(calibrate(quantiles, each.expand(1, 2)), actual) for each in FACTORS])
        for side, levels in enumerate((slice(MEDIAN), slice(MEDIAN + 1, None))):
            early, late = FACTORS[losses[..., levels].sum(-1).argmin(0)].log()
            if early * late > 0:
                group[side] = (TRUST * (early + late) / 2).exp()
    return functional.interpolate(factors.T[None], horizon, mode="linear")[0].T.contiguous()
