"""Layers with a leading axis of ensemble members, so that one pass computes the whole ensemble."""

import math
from functools import cache

import torch
from torch import Tensor, nn

KNOTS = 6  # horizons with weights of their own, between which the others lie


class Linear(nn.Module):
    def __init__(self, members: int, inputs: int, outputs: int, gain: float = 1.0) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(members, inputs, outputs) * gain / math.sqrt(max(inputs, 1)))
        self.bias = nn.Parameter(torch.zeros(members, 1, outputs))

    def forward(self, *parts: Tensor) -> Tensor:
        """Parts [M or 1, ..., any], laid side by side, to [M, ..., outputs]."""
        shape = (len(self.weight), *parts[0].shape[1:-1])
        joined = torch.cat([part.expand(*shape, -1) for part in parts], -1) if len(parts) > 1 else parts[0]
        return torch.baddbmm(self.bias, joined.expand(*shape, -1).flatten(1, -2), self.weight).view(*shape, -1)


class Embedding(nn.Module):
    """A vector for each code of each category."""

    starts: Tensor

    def __init__(self, members: int, sizes: list[int], width: int) -> None:
        super().__init__()
        self.outputs = len(sizes) * width
        self.table = nn.Parameter(torch.randn(members * sum(sizes), width) * 0.1)
        counts = torch.tensor(sizes * members, dtype=torch.long)
        self.register_buffer("starts", (counts.cumsum(0) - counts).view(members, len(sizes)), persistent=False)

    def forward(self, codes: Tensor) -> Tensor:
        """[M or 1, ..., categories] to [M, ..., categories × width]."""
        rows = codes + self.starts.view(len(self.starts), *[1] * (codes.dim() - 2), codes.shape[-1])
        return self.table.index_select(0, rows.flatten()).view(*rows.shape[:-1], self.outputs)


class ByHorizon(nn.Module):
    """Weights for each horizon, interpolated between a few, so that a long horizon is no harder to learn."""

    shares: Tensor

    def __init__(self, members: int, horizon: int, size: int, deviation: float) -> None:
        super().__init__()
        knots = min(KNOTS, horizon)
        place = torch.linspace(0, 1, horizon) ** (0.5 if horizon > KNOTS else 1) * (knots - 1)
        self.register_buffer("shares", (1 - (place[:, None] - torch.arange(knots)).abs()).relu(), persistent=False)
        self.knots = nn.Parameter(torch.randn(members, knots, size) * deviation)

    def forward(self, horizons: Tensor) -> Tensor:
        """[M, K, size]"""
        return self.shares[horizons] @ self.knots


class Dropout(nn.Module):
    """Drops the same units at every position of a window, which costs a fraction of the random numbers."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate

    def forward(self, states: Tensor) -> Tensor:
        if not self.training:
            return states
        return states * ((torch.rand_like(states[:, :, :1]) > self.rate).to(states.dtype) / (1 - self.rate))


@cache
def constant(values: tuple[float, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Copied to the device once, since a copy within a training step would make it wait for the host."""
    return torch.tensor(values, dtype=dtype, device=device)
