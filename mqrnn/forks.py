"""The index of valid forks, and the loss over a batch that is drawn from it."""

import torch
from torch import Tensor

from mqrnn.encoders import WARMUP
from mqrnn.history import COUNT_BLUR
from mqrnn.network import Network
from mqrnn.panel import Panel
from mqrnn.plan import Plan
from mqrnn.prior import Prior
from mqrnn.quantiles import pinball
from mqrnn.windows import Disguise, cut_windows, fork_origins, fork_targets

BATCH_FORKS, WINDOW_FORKS = 256, 8  # for each member
HORIZONS = 8  # decoded in a step. Neighbouring horizons teach nearly the same, and the decoder is the costly part
# A fork counts by its spread to this power. At 1 the loss is the one reported, but a few big series are memorised.
SIZE_POWER = 0.25
RECENCY = 0.6  # the oldest row is drawn e to this power times less often than the newest
# Of the windows, those shown no history and those shown part of it; of the static codes, those shown as unknown.
COLD_SHARE, YOUNG_SHARE, UNFAMILIAR_SHARE = 0.04, 0.3, 0.1


class Forks:
    """Draws windows around observed targets, so that no batch is spent on gaps."""

    def __init__(self, panel: Panel, plan: Plan, prior: Prior) -> None:
        self.panel, self.plan, self.prior = panel, plan, prior
        observed = ~panel.target.isnan()
        self.series, self.steps = (keys[observed] for keys in panel.row_keys())
        self.latest = panel.first.scatter_reduce(0, self.series, self.steps, "amax")
        self.odds = (panel.moments()[1].nan_to_num(0) / prior.unit + 0.05) ** SIZE_POWER
        age = (self.steps.max() - self.steps) / self.steps.max().clamp(min=1)
        self.cumulative = (self.odds[self.series] * (-RECENCY * age).exp()).cumsum(0)
        self.forks = max(1, min(WINDOW_FORKS, panel.typical_length() // (3 * plan.stride)))

    def loss(self, network: Network) -> Tensor:
        """Each member's weighted pinball loss [M] on a batch of its own."""
        plan, shape = self.plan, (network.members, BATCH_FORKS // self.forks)
        series, end = self.draw(shape)
        horizons = self._horizons()
        windows = cut_windows(self.panel, plan, self.prior, series, end, self.forks, self._disguise(end))
        ladders, scale = network(windows, self.prior, horizons)
        target = fork_targets(self.panel, plan, series, fork_origins(plan, end, self.forks), horizons)
        # Dividing by the odds undoes them: they come from a series' whole span, which includes these targets.
        weight = (
            (scale.spread / self.prior.unit) ** SIZE_POWER / self.odds[series, None, None].float() * ~target.isnan()
        )
        errors = pinball(ladders, ((self.blur(target) - scale.location) / scale.spread).float().nan_to_num(0)).sum(-1)
        losses: Tensor = (weight * errors).sum((1, 2, 3)) / weight.sum((1, 2, 3)).clamp(min=1e-12)
        return losses

    def draw(self, shape: tuple[int, ...]) -> tuple[Tensor, Tensor]:
        """Series, and the origin of each window's last fork."""
        draws = torch.rand(shape, dtype=torch.float64, device=self.steps.device) * self.cumulative[-1]
        rows = torch.searchsorted(self.cumulative, draws).clamp(max=len(self.steps) - 1)
        series, span, ahead = self.series[rows], (self.forks - 1) * self.plan.stride, self.plan.lead + 1
        end = self.steps[rows] - ahead + (self._random(*shape) * (span + 1)).long()
        slack = (self._random(*shape) * self.plan.stride).long()  # or windows pushed to an end would share a phase
        earliest, latest = self.panel.first[series] + span + slack - ahead, self.latest[series] - slack - ahead
        return series, end.maximum(earliest).minimum(latest)

    def blur(self, target: Tensor) -> Tensor:
        """Spread each count evenly over the interval that rounds to it. Rounded quantiles of that are the count's."""
        return target + COUNT_BLUR * (2 * torch.rand_like(target) - 1) if self.plan.integer else target

    def _horizons(self) -> Tensor:
        """One from each of HORIZONS equal parts of the horizon."""
        every = torch.arange(min(HORIZONS, self.plan.horizon), device=self.steps.device)
        return (every * self.plan.horizon + (self._random(len(every)) * self.plan.horizon).long()) // len(every)

    def _disguise(self, end: Tensor) -> Disguise:
        kind, length = self._random(*end.shape), self.plan.context + (WARMUP + self.forks) * self.plan.stride
        cold = kind < COLD_SHARE
        kept = torch.where(kind < COLD_SHARE + YOUNG_SHARE, (self._random(*end.shape) * length).long(), length)
        unfamiliar = (self.prior.novelty * cold[..., None]).clamp(min=UNFAMILIAR_SHARE)
        return Disguise(end + 1 - kept * ~cold, self._random(*unfamiliar.shape) >= unfamiliar)

    def _random(self, *shape: int) -> Tensor:
        return torch.rand(shape, device=self.steps.device)
