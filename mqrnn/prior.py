"""What the training data says of a series before any of its own history is seen."""

from dataclasses import dataclass, fields
from typing import Self

import torch
from torch import Tensor

from mqrnn.panel import Panel

SWEEPS = 20


@dataclass(frozen=True)
class Prior:
    unit: Tensor  # [] the typical series' mean absolute deviation
    variation: Tensor  # [] the same, as a share of its level
    centre: Tensor  # [] this and the effects add up to asinh(level / unit)
    slopes: Tensor  # [static numbers]
    effects: Tensor  # [static categories, codes]
    novelty: Tensor  # [static categories] the chance that a new series has a code never seen

    @classmethod
    def learn(cls, panel: Panel, sizes: list[int]) -> Self:
        level, spread = panel.census.mean, panel.census.deviation
        seen = ~level.isnan()
        level, spread, numbers, codes = level[seen], spread[seen], panel.static[seen], panel.static_codes[seen].long()
        moving = spread > 1e-12 * level.abs()
        unit = _median(spread[moving], _median(0.01 * level[level != 0].abs(), level.new_ones(())))
        variation = _median((spread / level.abs())[moving & (level != 0)], level.new_tensor(0.01))

        residual = (level / unit).asinh()
        centre = residual.mean()
        residual, numbers = residual - centre, numbers.double()
        slopes, effects = level.new_zeros(numbers.shape[1]), level.new_zeros(len(sizes), max(sizes, default=0))
        counts = [torch.bincount(column, minlength=effects.shape[1]) for column in codes.T]
        gram = numbers.T @ numbers + torch.eye(len(slopes), device=level.device)
        coarse_first = sorted(zip(codes.T, counts, effects, strict=True), key=lambda each: int((each[1] > 0).sum()))
        # Backfitting. Coarse categories go first and keep what they take, so a new item has its brand's level.
        for _ in range(SWEEPS):
            for column, count, effect in coarse_first:
                change = torch.bincount(column, residual, minlength=len(effect)) / count.clamp(min=1)
                change *= count > 1  # a code that one series has is no guide to another
                change[0] = 0
                effect += change
                residual -= change[column]
            residual += numbers @ slopes
            slopes = torch.linalg.solve(gram, numbers.T @ residual)
            residual -= numbers @ slopes
        novelty = level.new_tensor([float((count == 1).sum()) / len(level) for count in counts])
        return cls(unit, variation, centre, slopes, effects, novelty)

    def level(self, static: Tensor, codes: Tensor) -> Tensor:
        """[..., numbers] and [..., categories] to [...]."""
        effects = self.effects[torch.arange(len(self.effects), device=codes.device), codes]
        return self.unit * (self.centre + (static * self.slopes).sum(-1) + effects.sum(-1)).sinh()

    def tensors(self) -> dict[str, Tensor]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def to(self, device: torch.device) -> Self:
        return type(self)(**{name: tensor.to(device) for name, tensor in self.tensors().items()})


def _median(values: Tensor, otherwise: Tensor) -> Tensor:
    return values.median() if len(values) else otherwise
