"""All series end to end, as flat arrays on one device.

Axes, here and in the network:
    N rows of the panel      S series           T steps of the calendar
    M ensemble members       B windows          L steps of a window
    P encoder positions      F forks (origins)  K horizons
    D lags                   Q quantile levels  W the network's width
    O origins: B × F
"""

import itertools
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor

CHUNK_ROWS = 2_000_000  # the arrays may be mapped from files, so nothing as long as they are is made


@dataclass(frozen=True)
class Versions:
    """Known inputs that were reissued, in order of group, step and the first origin that could see them."""

    keys: Tensor  # [V]
    values: Tensor  # [V, ·]
    columns: Tensor  # [·] their places among the panel's known numbers
    group: Tensor  # [S]
    steps: int

    def to(self, device: torch.device) -> Self:
        return replace(self, **_moved(self, device))

    @staticmethod
    def key(group: Tensor, step: Tensor, origin: Tensor, steps: int) -> Tensor:
        return (group * steps + step.clamp(0, steps - 1)) * (steps + 2) + (origin + 1).clamp(0, steps + 1)

    def as_known(self, series: Tensor, steps: Tensor, origins: Tensor) -> Tensor:
        """[..., L, ·] as `origins` [...] saw them. A step with no version yet takes that of the step before."""
        wanted = self.key(self.group[series, None], steps, origins[..., None], self.steps)
        newest = (torch.searchsorted(self.keys, wanted, right=True) - 1).clamp(min=0)
        found = (self.keys[newest] <= wanted) & (self.keys[newest] // (self.steps + 2) == wanted // (self.steps + 2))
        newest = newest.where(found, -1).cummax(-1).values
        return self.values[newest] * (newest >= 0)[..., None]


@dataclass(frozen=True)
class Census:
    """Of each series' observed targets: all are [S]."""

    count: Tensor
    mean: Tensor  # NaN where there are none
    deviation: Tensor  # the mean absolute one
    earliest: Tensor  # steps
    latest: Tensor
    integer: Tensor
    nonnegative: Tensor


@dataclass(frozen=True)
class Panel:
    """Steps count from the calendar's first row. Series s has step t in row `offset[s] + t - first[s]`."""

    target: Tensor  # [N] float64, NaN where unobserved
    level: Tensor  # [N] float32: the series' newest target so far, NaN before the first
    known: Tensor  # [N, 2 × numbers]: each in standard units, then each in units of its moves within a series
    known_codes: Tensor  # [N, categories]
    past: Tensor  # like known
    past_codes: Tensor
    static: Tensor  # [S, numbers]
    static_codes: Tensor  # [S, categories]
    first: Tensor  # [S]
    length: Tensor  # [S]
    calendar: Tensor  # [T, features]
    versions: Versions | None = None
    through: int = 2**62  # later targets are unobserved

    @cached_property
    def offset(self) -> Tensor:
        return self.length.cumsum(0) - self.length

    def to(self, device: torch.device) -> Self:
        if self.target.device == device:
            return self
        return replace(self, **_moved(self, device), versions=self.versions and self.versions.to(device))

    def locate(self, series: Tensor, steps: Tensor) -> tuple[Tensor, Tensor]:
        """The rows nearest to `steps` [..., L] of `series` [...], and whether each step lies inside its series."""
        position = steps - self.first[series, None]
        nearest = position.clamp(min=0).minimum(self.length[series, None] - 1)
        return self.offset[series, None] + nearest, position == nearest

    def targets(self, series: Tensor, steps: Tensor) -> Tensor:
        rows, inside = self.locate(series, steps)
        return self.target.take(rows).where(inside & (steps <= self.through), torch.nan)

    def until(self, step: int) -> Self:
        """The same panel without the targets after `step`."""
        return replace(self, through=min(step, self.through))

    def typical_length(self) -> int:
        return int(self.length.median())

    @cached_property
    def census(self) -> Census:
        bounds = [0, *((self.offset // CHUNK_ROWS).diff().nonzero()[:, 0] + 1).tolist(), len(self.length)]
        # Filled in place: small results, kept between the chunks' large temporaries, fragment the heap by gigabytes.
        columns = [part.new_empty(len(self.length)) for part in self._count(slice(1))]
        for chunk in itertools.starmap(slice, itertools.pairwise(bounds)):
            for column, part in zip(columns, self._count(chunk), strict=True):
                column[chunk] = part
        return Census(*columns)

    def _count(self, chunk: slice) -> list[Tensor]:
        length, offset = self.length[chunk], self.offset[chunk]
        series = torch.repeat_interleave(length)
        rows = torch.arange(len(series), device=series.device) + offset[0]
        steps = rows + (self.first[chunk] - offset)[series]
        target = self.target[rows].where(steps <= self.through, torch.nan)
        observed = ~target.isnan()

        def reduce(values: Tensor, how: str) -> Tensor:
            return torch.segment_reduce(values.double(), how, lengths=length, unsafe=True)

        count = reduce(observed, "sum")
        mean = reduce(target.nan_to_num(0), "sum") / count
        deviation = reduce((target - mean[series]).abs().nan_to_num(0), "sum") / count
        earliest, latest = reduce(steps.where(observed, 2**40), "min"), reduce(steps.where(observed, -1), "max")
        integer, nonnegative = (reduce(fault, "max") == 0 for fault in (target.frac().abs() > 0, target < 0))
        return [count, mean, deviation, earliest.long(), latest.long(), integer, nonnegative]


def _moved(holder: Panel | Versions, device: torch.device) -> dict[str, Any]:
    values = {field.name: getattr(holder, field.name) for field in fields(holder)}
    return {name: value.to(device) for name, value in values.items() if isinstance(value, Tensor)}
