"""Simple forecasts for the local MLP to weigh: the same phase of earlier seasons, and recent levels."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from mqrnn.history import History, pick
from mqrnn.plan import Plan

MAX_NEAR, MAX_FAR = 8, 4  # earlier seasons, for each season that repeats within the lags and for each that does not
LEVELS = 6


class Anchors(nn.Module):
    near: Tensor  # [K, ·] steps from the target back to the same phase of an earlier season, at or before the origin
    far: Tensor

    def __init__(self, plan: Plan) -> None:
        super().__init__()
        self.plan = plan
        ahead = plan.lead + 1 + torch.arange(plan.horizon)[:, None]
        near, far = [ahead[:, :0]], [ahead[:, :0]]
        for season in plan.seasons:
            within = 2 * season <= plan.lags
            count = min(MAX_NEAR, plan.lags // season) if within else min(MAX_FAR, plan.context // season)
            (near if within else far).append(((ahead - 1) // season + 1 + torch.arange(count)) * season)
        self.register_buffer("near", torch.cat(near, 1), persistent=False)
        self.register_buffer("far", torch.cat(far, 1), persistent=False)
        self.seasonal = self.near.shape[1] + self.far.shape[1]
        self.count = 2 * self.seasonal + LEVELS

    def forward(self, history: History, lags: Tensor, effect: Tensor, horizons: Tensor) -> tuple[Tensor, Tensor]:
        """The anchors' values [M, B, F, K, count], and 1 where each was observed. The seasonal ones come first.

        `lags` [M, B, F, D] are clear of events, and `effect` [M, B, F, K, 1] is that of the events at the target.
        Each seasonal value comes twice: as it was, and moved by the change of level since.
        """
        forks, depth, smoothing = lags.shape[2], self.plan.lags, self.plan.smoothing
        seen, scale, ends = history.seen[:, :, -forks:], history.scale.last(forks), history.ends[-forks:]
        ahead, near, far = (self.plan.lead + 1 + horizons)[:, None], self.near[horizons], self.far[horizons]

        totals, counts = (functional.pad(values.cumsum(-1), (1, 0)) for values in (lags, seen))
        stop = (depth - torch.cat([torch.zeros_like(ahead), near], 1)).clamp(min=0)
        start = (stop - smoothing).clamp(min=0)
        count = pick(counts, stop) - pick(counts, start)
        level = (pick(totals, stop) - pick(totals, start)) / count.clamp(min=1)
        near_shift = (level[..., :1] - level[..., 1:]) * (count[..., 1:] > 0)
        near_value, near_seen = (pick(values, depth - 1 - near + ahead) for values in (lags, seen))

        # Events are not known this far back, so a value is taken whole: those of the same phase are often the same.
        raw = pick(history.values, ends[:, None] - 1 - (far - ahead).flatten())
        far_value = scale.encode(raw).view(*raw.shape[:3], *far.shape)
        back = torch.cat([torch.zeros_like(ahead), far], 1)
        means, _ = history.means(ends, back.flatten(), back.flatten() + smoothing)
        then = scale.encode(means).view(*raw.shape[:3], *back.shape)
        far_shift = (then[..., :1] - then[..., 1:]).nan_to_num(0).expand(len(lags), -1, -1, -1, -1)

        observed = torch.cat([near_seen, ~far_value.isnan()], -1)
        value = torch.cat([near_value, far_value.nan_to_num(0) - effect], -1) * observed
        moved = value + torch.cat([near_shift, far_shift], -1) * observed
        latest, latest_seen = (values[..., None, -1:].expand(-1, -1, -1, len(horizons), 1) for values in (lags, seen))
        span = min(4 * smoothing, depth // 2 + 1)
        overall = history.overall[:, :, -forks:].expand(len(lags), -1, -1, -1)
        levels = [
            lags[..., -span:].sum(-1, keepdim=True) / seen[..., -span:].sum(-1, keepdim=True).clamp(min=1),
            lags[..., -max(13, 2 * smoothing) :].median(-1, keepdim=True).values,
            torch.zeros_like(overall),
            overall,
        ]
        steady = torch.cat(levels, -1)[..., None, :].expand(-1, -1, -1, len(horizons), -1)
        return (
            torch.cat([value, moved, latest, level[..., :1], steady], -1),
            torch.cat([observed, observed, latest_seen, latest_seen.new_ones(*latest_seen.shape[:-1], LEVELS - 1)], -1),
        )
