"""Draws observed targets from a panel, with memory for each series and not for each row."""

import torch
from torch import Tensor

from mqrnn.panel import Panel

RECENCY = 0.6  # the oldest step is drawn e to this power times less often than the newest
TRIES = 4  # to find a step that is not a gap


class Sampler:
    """A series is drawn by its `odds` [S] and its number of targets.

    `shares` divides the draws between stretches of time, each given by the step after which it begins.
    """

    def __init__(self, panel: Panel, odds: Tensor, shares: dict[int, float]) -> None:
        census, self.panel = panel.census, panel
        self.rate = RECENCY / max(int(census.latest.max()), 1)
        density = odds * census.count / (census.latest + 1 - census.earliest).clamp(min=1)
        stop = (self.rate * (census.latest + 1).double()).exp()
        starts = [(self.rate * census.earliest.clamp(min=after + 1).double()).exp().minimum(stop) for after in shares]
        masses = [density * (stop - start) for start in starts]
        masses = [
            mass * share / mass.sum().clamp(min=1e-300) for mass, share in zip(masses, shares.values(), strict=True)
        ]
        self.start, self.stop, self.cumulative = torch.cat(starts), stop, torch.cat(masses).cumsum(0)

    def draw(self, *shape: int) -> tuple[Tensor, Tensor]:
        """Series and steps."""
        random = torch.rand(*shape, 1 + TRIES, dtype=torch.float64, device=self.stop.device)
        stretch = torch.searchsorted(self.cumulative, (1 - random[..., 0]) * self.cumulative[-1])
        series = stretch % len(self.stop)
        steps = (self.start[stretch, None].lerp(self.stop[series, None], random[..., 1:]).log() / self.rate).long()
        observed = (~self.panel.targets(series, steps).isnan()).byte().argmax(-1, keepdim=True)
        return series, steps.gather(-1, observed)[..., 0]
