"""Decodes the origins that are asked for, a batch at a time, and averages the members' quantiles."""

from collections.abc import Iterator

import torch
from torch import Tensor

from mqrnn.encoders import WARMUP
from mqrnn.network import Network
from mqrnn.panel import Panel
from mqrnn.prior import Prior
from mqrnn.windows import cut_windows

BATCH_VALUES = 4_000_000  # about how many numbers a batch's widest tensors hold


def predict_ladders(network: Network, panel: Panel, prior: Prior, series: Tensor, origins: Tensor) -> Iterator[Tensor]:
    """Batches of quantiles [n, K, Q] for the pairs of `series` and `origins`, in float64 on the CPU."""
    plan, device = network.plan, panel.target.device
    size = network.members * plan.width * (plan.reach + WARMUP + plan.lags) + plan.context
    batch, horizons = max(1, BATCH_VALUES // size), torch.arange(plan.horizon, device=device)
    for some, ends in zip(series.to(device).split(batch), origins.to(device).split(batch), strict=True):
        with torch.no_grad():
            ladders, scale = network(cut_windows(panel, plan, prior, some[None], ends[None], 1), prior, horizons)
        yield (scale.location[0] + scale.spread[0] * ladders.mean(0)[:, 0].double()).cpu()
