"""Decodes the origins that are asked for, a batch at a time, and pools the members' quantiles."""

from collections.abc import Iterator

import torch
from torch import Tensor

from mqrnn.calibration import calibrate
from mqrnn.network import Network
from mqrnn.panel import Panel
from mqrnn.prior import Prior
from mqrnn.quantiles import LEVELS, MEDIAN
from mqrnn.windows import cut_windows

BATCH_VALUES = 1_200_000  # about how many numbers a batch's widest tensors hold

DISAGREEMENT = 2.0  # members share their data, so they differ by less than they err


def pool(ladders: Tensor, votes: Tensor) -> Tensor:
    """[M, n, K, Q] to [n, K, Q]: the mean of the members' quantiles, widened by as much as their medians disagree."""
    votes = votes[:, None, None]
    ladder = (ladders * votes[..., None]).sum(0)
    sigma = (ladder[..., LEVELS.index(0.9)] - ladder[..., LEVELS.index(0.1)]) / 2.563  # as for a Gaussian
    variance = (votes * (ladders[..., MEDIAN] - ladder[..., MEDIAN]).square()).sum(0)
    variance = variance / (1 - votes.square().sum()).clamp(min=1e-3)  # which is unbiased, and 0 for a single member
    widening = (1 + DISAGREEMENT * variance / sigma.clamp(min=1e-6) ** 2).sqrt()
    return calibrate(ladder, widening)


def predict_ladders(network: Network, panel: Panel, prior: Prior, series: Tensor, origins: Tensor) -> Iterator[Tensor]:
    """Batches of quantiles [n, K, Q] for the pairs of `series` and `origins`, in float64 on the CPU."""
    plan, device = network.plan, panel.target.device
    size = network.members * plan.width * (plan.reach + plan.warmup + plan.lags * plan.inputs.events) + plan.context
    batch, horizons = max(1, BATCH_VALUES // size), torch.arange(plan.horizon, device=device)
    for some, ends in zip(torch.split(series.to(device), batch), torch.split(origins.to(device), batch), strict=True):
        with torch.no_grad():
            ladders, scale = network(cut_windows(panel, plan, prior, some[None], ends[None], 1), prior, horizons)
        yield (scale.location[0] + scale.spread[0] * pool(ladders[:, :, 0], network.votes).double()).cpu()
