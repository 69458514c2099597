"""Simple forecasts for the local MLP to weigh: the same phase of earlier seasons, and recent levels."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from mqrnn.history import History, pick
from mqrnn.layers import side_by_side
from mqrnn.plan import Plan

MAX_NEAR, MAX_FAR = 8, 4  # earlier seasons, for each season that repeats within the lags and for each that does not
LEVELS = 6


class Anchors(nn.Module):
    near: Tensor  # [·, K] steps from the target back to the same phase of an earlier season, at or before the origin
    far: Tensor
    far_spans: Tensor  # [·] zero and the distinct values of `far`,
    far_places: Tensor  # and where each of `far` is among them

    def __init__(self, plan: Plan) -> None:
        super().__init__()
        self.plan = plan
        ahead = plan.lead + 1 + torch.arange(plan.horizon)[None]
        near, far = [ahead[:0]], [ahead[:0]]
        for season in plan.seasons:
            within = 2 * season <= plan.lags
            count = min(MAX_NEAR, plan.lags // season) if within else min(MAX_FAR, plan.context // season)
            (near if within else far).append(((ahead - 1) // season + 1 + torch.arange(count)[:, None]) * season)
        spans, places = torch.unique(torch.cat([0 * ahead, *far]), return_inverse=True)
        buffers = {"near": torch.cat(near), "far": torch.cat(far), "far_spans": spans, "far_places": places[1:]}
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer, persistent=False)
        self.seasonal = len(self.near) + len(self.far)
        self.count = 2 * self.seasonal + LEVELS

    def forward(self, history: History, lags: Tensor, effect: Tensor, horizons: Tensor) -> tuple[Tensor, Tensor]:
        """The anchors' values [M, count, K, O], and 1 where each was observed. The seasonal ones come first.

        `lags` [M, B, F, D] are clear of events, and `effect` [M, 1, K, O] is that of the events at the target.
        Each seasonal value comes twice: as it was, and moved by the change of level since.
        """
        forks, depth, smoothing = lags.shape[2], self.plan.lags, self.plan.smoothing
        seen, scale, ends = history.seen[:, :, -forks:], history.scale.last(forks), history.ends[-forks:]
        ahead, near, far = self.plan.lead + 1 + horizons, self.near[:, horizons], self.far[:, horizons]
        median = lags[..., -max(13, 2 * smoothing) :].median(-1, keepdim=True).values
        lags, seen = by_origin(lags), by_origin(seen)
        totals, counts = (functional.pad(values.cumsum(1), (0, 0, 1, 0)) for values in (lags, seen))

        def mean(stop: Tensor, span: int) -> tuple[Tensor, Tensor]:
            """Of the `span` lags before each of `stop`, and their count."""
            start = (stop - span).clamp(min=0)
            count = _rows(counts, stop) - _rows(counts, start)
            return (_rows(totals, stop) - _rows(totals, start)) / count.clamp(min=1), count

        now = horizons.new_full((1, 1), depth)
        (level, _), (earlier, count) = mean(now, smoothing), mean((depth - near).clamp(min=0), smoothing)
        near_shift = (level - earlier) * count.clamp(max=1)
        near_value, near_seen = (_rows(values, depth - 1 - near + ahead) for values in (lags, seen))

        # Events are not known this far back, so a value is taken whole: those of the same phase are often the same.
        raw = pick(history.values, ends[:, None] - 1 - (far - ahead).flatten())
        far_value = torch.unflatten(by_origin(scale.encode(raw)), 1, far.shape)
        then = by_origin(scale.encode(history.means(ends, self.far_spans, self.far_spans + smoothing)[0]))
        far_shift = _rows((then[:, :1] - then).nan_to_num(0), self.far_places[:, horizons])

        observed = torch.cat([near_seen, (~far_value.isnan()).float()], 1)
        value = side_by_side([near_value, far_value.nan_to_num(0) - effect], 1) * observed
        moved = value.addcmul(side_by_side([near_shift, far_shift], 1), observed)
        longer, _ = mean(now, min(4 * smoothing, depth // 2 + 1))
        overall = by_origin(history.overall[:, :, -forks:])[:, None]
        levels = [lags[:, -1:, None], level, longer, by_origin(median)[:, None], torch.zeros_like(overall), overall]
        present = functional.pad(seen[:, -1:, None], (0, 0, 0, 0, 0, LEVELS - 1), value=1)
        return (
            torch.cat([value, moved, side_by_side(levels, 1).expand(-1, -1, len(horizons), -1)], 1),
            torch.cat([observed, observed, present.expand(-1, -1, len(horizons), -1)], 1),
        )


def by_origin(values: Tensor) -> Tensor:
    """[M, B, F, n] to [M, n, O]."""
    return values.flatten(1, 2).mT.contiguous()


def _rows(values: Tensor, index: Tensor) -> Tensor:
    return torch.unflatten(values.index_select(1, index.flatten()), 1, index.shape)
