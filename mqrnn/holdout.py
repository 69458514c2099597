"""The newest origins, kept from the first stage of training to choose its length and to measure its errors."""

import copy

import torch
from torch import Tensor

from mqrnn.calibration import calibrate, fit_calibration
from mqrnn.forks import SIZE_POWER, Forks
from mqrnn.inference import predict_ladders
from mqrnn.network import Network
from mqrnn.quantiles import find_scores, pinball
from mqrnn.sampling import Sampler
from mqrnn.windows import fork_targets

SHARE = 0.1  # of a typical series, or one horizon if that is longer, but at most a third
MAX_CELLS, MAX_FORKS = 50_000, 2_000
MAX_SERIES, MAX_SCORE = 400, 3.0
SIGHTED_SHARES, SIGHT_TOLERANCE = (0.5, 0.75, 0.25, 1.0, 0.0), 1.005  # the first that is about as good as the best


class Holdout:
    def __init__(self, forks: Forks) -> None:
        panel, plan = forks.panel, forks.plan
        self.panel, self.prior, typical = panel, forks.prior, panel.typical_length()
        self.forks, self.last = forks, int(panel.census.latest.max())
        self.cut = self.last - max(1, min(max(int(SHARE * typical), plan.reach), typical // 3))
        self.training_panel = panel.until(self.cut)

        # Each origin lies a random horizon before an observed target, so that all horizons are met.
        count = max(1, min(MAX_FORKS, MAX_CELLS // plan.horizon))
        series, steps = Sampler(panel, forks.odds, {min(self.cut + plan.lead, self.last - 1): 1.0}).draw(count)
        origins = (steps - plan.lead - 1 - torch.randint_like(steps, plan.horizon)).clamp(min=self.cut)
        (self.series, self.origins), repeats = torch.unique(torch.stack([series, origins]), dim=1, return_counts=True)

        horizons = torch.arange(plan.horizon, device=series.device)
        target = forks.blur(fork_targets(panel, plan, self.series, self.origins[:, None], horizons)[:, 0])
        # Errors are put in units of their series' size, so that a series counts by its odds, as it does in training.
        weight = repeats * forks.odds[self.series] ** (-1 / SIZE_POWER) / self.prior.unit
        self.weight, self.target = (weight[:, None] * ~target.isnan()).cpu(), target.nan_to_num(0).cpu()
        self.steps = (self.origins[:, None] + horizons).cpu()

    @property
    def usable(self) -> bool:
        return bool(self.training_panel.census.count.sum() > 1) and bool(self.weight.any())

    def predict(self, network: Network) -> Tensor:
        return torch.cat(list(predict_ladders(network, self.panel, self.prior, self.series, self.origins)))

    def loss(self, ladders: Tensor) -> float:
        return float((self.weight * pinball(ladders, self.target).mean(-1)).sum() / (self.weight > 0).sum())

    def sighted_share(self, network: Network) -> float:
        """What the members that see the time of year deserve of the votes."""
        if network.members < 2 or not network.plan.inputs.slow_cycles:
            return 0.5
        network, ladders = copy.deepcopy(network), []
        for share in (0, 1):
            network.favour(share)
            ladders.append(self.predict(network))
        losses = {share: self.loss(ladders[0].lerp(ladders[1], share)) for share in SIGHTED_SHARES}
        return next((share for share, loss in losses.items() if loss <= SIGHT_TOLERANCE * min(losses.values())), 0.5)

    def calibration(self, ladders: Tensor) -> Tensor:
        return fit_calibration(ladders, self.target, self.weight, self.steps)

    def scores(self, network: Network, calibration: Tensor) -> tuple[Tensor, Tensor]:
        """Some series [n], and where their targets fell at common origins, as normal scores [origins, n, K] or NaN."""
        plan, device = network.plan, self.series.device
        current = (self.panel.census.latest > self.cut).nonzero()[:, 0]
        series = current[torch.randperm(len(current), device=device)[:MAX_SERIES]].sort().values
        count = max(2, min(MAX_FORKS, 2 * MAX_CELLS // plan.horizon) // len(series))
        newest = max(self.cut, self.last - plan.lead - (plan.horizon + 1) // 2)
        origins = torch.unique(torch.linspace(self.cut, newest, count, dtype=torch.float64, device=device).long())
        pairs = series.repeat(len(origins)), origins.repeat_interleave(len(series))
        ladders = calibrate(torch.cat(list(predict_ladders(network, self.panel, self.prior, *pairs))), calibration)
        horizons = torch.arange(plan.horizon, device=device)
        target = self.forks.blur(fork_targets(self.panel, plan, pairs[0], pairs[1][:, None], horizons)[:, 0]).cpu()
        scores = find_scores(ladders, target).clamp(-MAX_SCORE, MAX_SCORE)
        return series.cpu(), scores.float().view(len(origins), len(series), -1)
