"""All series end to end, as flat arrays on one device.

Axes, here and in the network:
    N rows of the panel      S series           T steps of the calendar
    M ensemble members       B windows          L steps of a window
    P encoder positions      F forks (origins)  K horizons
    D lags                   Q quantile levels  W the network's width
"""

from dataclasses import dataclass, fields, replace
from typing import Self

import torch
from torch import Tensor


@dataclass(frozen=True)
class Panel:
    """Steps count from the calendar's first row. Series s has step t in row `offset[s] + t - first[s]`."""

    target: Tensor  # [N] float64, NaN where unobserved
    level: Tensor  # [N] float64: the mean of the series' targets so far, NaN before the first
    known: Tensor  # [N, 2 × numbers]: each in standard units, then each in units of its moves within a series
    known_codes: Tensor  # [N, categories]
    past: Tensor  # like known
    past_codes: Tensor
    static: Tensor  # [S, numbers]
    static_codes: Tensor  # [S, categories]
    offset: Tensor  # [S]
    first: Tensor  # [S]
    length: Tensor  # [S]
    calendar: Tensor  # [T, features]

    def to(self, device: torch.device) -> Self:
        return type(self)(**{field.name: getattr(self, field.name).to(device) for field in fields(self)})

    def locate(self, series: Tensor, steps: Tensor) -> tuple[Tensor, Tensor]:
        """The rows nearest to `steps` [..., L] of `series` [...], and whether each step lies inside its series."""
        position = steps - self.first[series, None]
        nearest = position.clamp(min=0).minimum(self.length[series, None] - 1)
        return self.offset[series, None] + nearest, position == nearest

    def targets(self, series: Tensor, steps: Tensor) -> Tensor:
        rows, inside = self.locate(series, steps)
        return self.target.take(rows).where(inside, torch.nan)

    def row_keys(self) -> tuple[Tensor, Tensor]:
        """The series and the step of every row."""
        series = torch.repeat_interleave(self.length)
        return series, torch.arange(len(series), device=series.device) - (self.offset - self.first)[series]

    def moments(self) -> tuple[Tensor, Tensor]:
        """Each series' mean and mean absolute deviation, NaN where it has no targets."""
        series, observed = torch.repeat_interleave(self.length), ~self.target.isnan()

        def mean(values: Tensor) -> Tensor:
            return torch.bincount(series, values.nan_to_num(0)) / torch.bincount(series, observed.double())

        level = mean(self.target)
        return level, mean((self.target - level[series]).abs())

    def until(self, step: int) -> Self:
        """The same panel without the targets after `step`."""
        return replace(self, target=self.target.where(self.row_keys()[1] <= step, torch.nan))

    def typical_length(self) -> int:
        return int(self.length.median())
