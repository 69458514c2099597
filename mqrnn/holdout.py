"""The newest origins, kept from a scout's training to choose how long to train and how to calibrate."""

import torch
from torch import Tensor

from mqrnn.calibration import fit_calibration
from mqrnn.forks import SIZE_POWER, Forks
from mqrnn.inference import predict_ladders
from mqrnn.network import Network
from mqrnn.panel import Panel
from mqrnn.quantiles import pinball
from mqrnn.windows import fork_targets

SHARE = 0.1  # of a typical series, or one horizon if that is longer, but at most a third
MAX_CELLS, MAX_FORKS = 50_000, 2_000


class Holdout:
    def __init__(self, forks: Forks) -> None:
        panel, plan = forks.panel, forks.plan
        self.panel, self.prior, typical = panel, forks.prior, panel.typical_length()
        last = int(forks.steps.max())
        self.cut = last - max(1, min(max(int(SHARE * typical), plan.reach), typical // 3))
        self.has_training = int((forks.steps <= self.cut).sum()) > 1

        # Each origin lies a random horizon before an observed target, so that all horizons are met.
        rows = (forks.steps > self.cut + plan.lead).nonzero()[:, 0]
        count = max(1, min(MAX_FORKS, MAX_CELLS // plan.horizon)) if len(rows) else 0
        odds = forks.odds[forks.series[rows]].cumsum(0)
        rows = rows[torch.searchsorted(odds, torch.rand(count, dtype=odds.dtype, device=odds.device) * odds[-1:])]
        origins = forks.steps[rows] - plan.lead - 1 - torch.randint_like(rows, plan.horizon)
        pairs, repeats = torch.unique(
            torch.stack([forks.series[rows], origins.clamp(min=self.cut)]), dim=1, return_counts=True
        )
        self.series, self.origins = pairs

        horizons = torch.arange(plan.horizon, device=rows.device)
        target = forks.blur(fork_targets(panel, plan, self.series, self.origins[:, None], horizons)[:, 0])
        # Errors are put in units of their series' size, so that a series counts by its odds, as it does in training.
        weight = repeats * forks.odds[self.series] ** (-1 / SIZE_POWER) / self.prior.unit
        self.weight, self.target = (weight[:, None] * ~target.isnan()).cpu(), target.nan_to_num(0).cpu()
        self.steps = (self.origins[:, None] + horizons).cpu()

    @property
    def usable(self) -> bool:
        return self.has_training and bool(self.weight.any())

    def training_panel(self) -> Panel:
        return self.panel.until(self.cut)

    def predict(self, network: Network) -> Tensor:
        return torch.cat(list(predict_ladders(network, self.panel, self.prior, self.series, self.origins)))

    def loss(self, ladders: Tensor) -> float:
        return float((self.weight * pinball(ladders, self.target).mean(-1)).sum() / (self.weight > 0).sum())

    def calibration(self, ladders: Tensor) -> Tensor:
        return fit_calibration(ladders, self.target, self.weight, self.steps)
