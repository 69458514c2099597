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
        """Parts [M or 1, ..., any], as if laid side by side, to [M, ..., outputs].

        Each has a product of its own, so that one that the members share is not copied, and one without a gradient
        gets none computed.
        """
        first, *rest = zip(parts, torch.split(self.weight, [part.shape[-1] for part in parts], 1), strict=True)
        total = torch.baddbmm(self.bias, first[0].flatten(1, -2).expand(len(self.bias), -1, -1), first[1])
        for part, weight in rest:
            total = accumulate(total, part.flatten(1, -2), weight) if part.shape[-1] else total
        return total.view(len(total), *parts[0].shape[1:-1], -1)

    def columns(self, inputs: Tensor) -> Tensor:
        """[M, inputs, n] to [M, outputs, n]."""
        return torch.baddbmm(self.bias.mT, self.weight.mT, inputs)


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


class Knots(nn.Module):
    """A few horizons have weights of their own and the others lie between, so a long horizon is no harder to learn."""

    shares: Tensor

    def __init__(self, horizon: int) -> None:
        super().__init__()
        self.count = min(KNOTS, horizon)
        place = torch.linspace(0, 1, horizon) ** (0.5 if horizon > KNOTS else 1) * (self.count - 1)
        self.register_buffer("shares", (1 - (place[:, None] - torch.arange(self.count)).abs()).relu(), persistent=False)

    def forward(self, values: Tensor, horizons: Tensor) -> Tensor:
        """[M, ·, knots, O] to [M, ·, K, O]."""
        rows = values.flatten(0, 1)
        return self.shares[horizons].expand(len(rows), -1, -1).bmm(rows).view(*values.shape[:2], len(horizons), -1)


class Dropout(nn.Module):
    """Drops the same units at every position of a window, which costs a fraction of the random numbers."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate

    def forward(self, states: Tensor) -> Tensor:
        if not self.training:
            return states
        return states * ((torch.rand_like(states[:, :, :1]) > self.rate).to(states.dtype) / (1 - self.rate))


def accumulate(total: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """Add a product of matrices [M or 1, ·, ·] in place, where autocast does not convert them."""
    return total.baddbmm_(*(side.to(total.dtype).expand(len(total), -1, -1) for side in (left, right)))


def side_by_side(parts: list[Tensor], axis: int = -1) -> Tensor:
    """Parts [M or 1, ...] joined along `axis`. The result has one member where all of them have."""
    members = max(map(len, parts))
    return torch.cat([part.expand(members, *part.shape[1:]) for part in parts], axis)


@cache
def constant(values: tuple[float, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Copied to the device once, since a copy within a training step would make it wait for the host."""
    return torch.tensor(values, dtype=dtype, device=device)
