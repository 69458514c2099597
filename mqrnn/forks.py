"""Forking sequences: draws a batch of windows, and sums the loss over their forks."""

import torch
from torch import Tensor

from mqrnn.history import COUNT_BLUR, Scale
from mqrnn.network import Network
from mqrnn.panel import Panel
from mqrnn.plan import Plan
from mqrnn.prior import Prior
from mqrnn.quantiles import pinball
from mqrnn.sampling import Sampler
from mqrnn.windows import Disguise, cut_windows, fork_origins, fork_targets

BATCH_FORKS, WINDOW_FORKS, MAX_WINDOWS = 256, 8, 96  # for each member
MAX_ROOM = 16
HORIZONS = 8  # decoded in a step. Neighbouring horizons teach nearly the same, and the decoder is the costly part
# A fork counts by its spread to this power. At 1 the loss is the one reported, but a few big series are memorised.
SIZE_POWER = 0.25
NEWER_SHARE = 0.25
# Of the windows, those shown no history and those shown part of it; of the static codes, those shown as unknown.
COLD_SHARE, YOUNG_SHARE, UNFAMILIAR_SHARE = 0.04, 0.3, 0.1


class Forks:
    """Batches of windows around observed targets. With `newer_than`, later steps get a share of their own."""

    def __init__(
        self, panel: Panel, plan: Plan, prior: Prior, newer_than: int | None = None, share: float = NEWER_SHARE
    ) -> None:
        self.panel, self.plan, self.prior, self.device = panel, plan, prior, panel.target.device
        self.odds = (panel.census.deviation.nan_to_num(0) / prior.unit + 0.05) ** SIZE_POWER
        shares = {-1: 1.0} if newer_than is None else {-1: 1 - share, max(newer_than, 0): share}
        self.sampler = Sampler(panel, self.odds, shares)
        # Where inputs are reissued, each origin has a past and a future of its own, and so a window of its own.
        self.forks = 1 if panel.versions else max(1, min(WINDOW_FORKS, panel.typical_length() // (3 * plan.stride)))
        self.windows, self.horizons = min(BATCH_FORKS // self.forks, MAX_WINDOWS) * _room(panel), HORIZONS

    def loss(self, network: Network) -> Tensor:
        """Each member's weighted pinball loss [M] on a batch of its own."""
        plan, shape = self.plan, (network.members, self.windows)
        series, end = self.draw(shape)
        horizons = self._horizons()
        windows = cut_windows(self.panel, plan, self.prior, series, end, self.forks, self._disguise(end))
        ladders, scale = network(windows, self.prior, horizons)
        target = fork_targets(self.panel, plan, series, fork_origins(plan, end, self.forks), horizons)
        # Dividing by the odds undoes them: they come from a series' whole span, which includes these targets.
        weight = (
            (scale.spread / self.prior.unit) ** SIZE_POWER / self.odds[series, None, None].float() * ~target.isnan()
        )
        errors = self.errors(ladders, scale, target)
        losses: Tensor = (weight * errors).sum((1, 2, 3)) / weight.sum((1, 2, 3)).clamp(min=1e-12)
        return losses

    def errors(self, ladders: Tensor, scale: Scale, target: Tensor) -> Tensor:
        return pinball(ladders, ((self.blur(target) - scale.location) / scale.spread).float().nan_to_num(0)).sum(-1)

    def draw(self, shape: tuple[int, ...]) -> tuple[Tensor, Tensor]:
        """Series, and the origin of each window's last fork."""
        series, steps = self.sampler.draw(*shape)
        span, ahead = (self.forks - 1) * self.plan.stride, self.plan.lead + 1
        end = steps - ahead + (self._random(*shape) * (span + 1)).long()
        slack = (self._random(*shape) * self.plan.stride).long()  # or windows pushed to an end would share a phase
        earliest = self.panel.first[series] + span + slack - ahead
        latest = self.panel.census.latest[series] - slack - ahead
        return series, end.maximum(earliest).minimum(latest)

    def blur(self, target: Tensor) -> Tensor:
        """Spread each count evenly over the interval that rounds to it. Rounded quantiles of that are the count's."""
        return target + COUNT_BLUR * (2 * torch.rand_like(target) - 1) if self.plan.integer else target

    def _horizons(self) -> Tensor:
        """One from each of a few equal parts of the horizon."""
        every = torch.arange(min(self.horizons, self.plan.horizon), device=self.device)
        return (every * self.plan.horizon + (self._random(len(every)) * self.plan.horizon).long()) // len(every)

    def _disguise(self, end: Tensor) -> Disguise:
        kind, length = self._random(*end.shape), self.plan.context + (self.plan.warmup + self.forks) * self.plan.stride
        cold = kind < COLD_SHARE
        kept = torch.where(kind < COLD_SHARE + YOUNG_SHARE, (self._random(*end.shape) * length).long(), length)
        unfamiliar = (self.prior.novelty * cold[..., None]).clamp(min=UNFAMILIAR_SHARE)
        return Disguise(end + 1 - kept * ~cold, self._random(*unfamiliar.shape) >= unfamiliar)

    def _random(self, *shape: int) -> Tensor:
        return torch.rand(shape, device=self.device)


def _room(panel: Panel) -> int:
    """How many times the usual batch the device takes in about the same time, and the data is large enough for."""
    if not panel.target.is_cuda:
        return 1
    free, _ = torch.cuda.mem_get_info(panel.target.device)
    return max(1, min(MAX_ROOM, free >> 31, len(panel.target) // (100 * BATCH_FORKS * HORIZONS)))
