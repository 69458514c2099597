"""Quantiles of sums, over the first steps of a series and over groups of series, from joint sample paths."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
import torch
from torch import Tensor

from mqrnn import config, dependence
from mqrnn.batch import Forecast, bound
from mqrnn.dataset import Dataset
from mqrnn.errors import InputError
from mqrnn.model import Model
from mqrnn.quantiles import read_scores
from mqrnn.results import quantile_column
from mqrnn.shards import places

PATHS = 256
SCORES = torch.linspace(-4, 4, 81, dtype=torch.float64)  # a path takes the quantile at the nearest of these
BATCH_VALUES = 4_000_000
MAX_ROLLUP_CELLS = 1_000_000  # groups × horizons × origins


def check_rollup_sizes(data: Dataset, task: config.Forecast, origins: int) -> None:
    for names in filter(None, task.rollups):
        groups = pl.concat(shard.load(rows=False).attributes(names).unique() for shard in data.shards).n_unique()
        if groups * task.horizon * origins > MAX_ROLLUP_CELLS:
            raise InputError(
                f"the roll-up by {', '.join(names)} has {groups:,} groups × {task.horizon} horizons × {origins} "
                f"origin(s), past the limit of {MAX_ROLLUP_CELLS:,}; use broader columns, or fewer backtest windows"
            )


@dataclass(frozen=True)
class Sums:
    """For each row of `keys`, at each horizon. A backtest leaves out the cells that have no actual."""

    keys: pl.DataFrame
    paths: Tensor  # [n, K, PATHS], less the mean, which float32 could not hold beside small moves
    exact: Tensor  # [n, K, 3]: the mean, the actual and the number of cells

    def grouped(self) -> Self:
        """With one row for each distinct key."""
        keys = self.keys.unique(maintain_order=True)
        groups = torch.from_numpy(places(self.keys, keys).to_numpy(writable=True))
        paths, exact = (
            each.new_zeros(keys.height, *each.shape[1:]).index_add_(0, groups, each)
            for each in (self.paths, self.exact)
        )
        return type(self)(keys, paths, exact)

    @classmethod
    def merge(cls, parts: list[Self]) -> Self:
        keys = pl.concat(part.keys for part in parts)
        return cls(keys, torch.cat([part.paths for part in parts]), torch.cat([part.exact for part in parts])).grouped()

    def table(self, model: Model, spans: list[tuple[int, int]], scoring: bool) -> pl.DataFrame:
        """A row for each key and span, which is a first horizon and a number of steps."""
        paths, exact = (
            torch.stack([each[:, start - 1 : start - 1 + span].sum(1) for start, span in spans], 1).flatten(0, 1)
            for each in (self.paths, self.exact)
        )
        mean, actual, cells = exact.unbind(-1)
        ranks = (np.array(model.task.quantiles) * PATHS - 0.5).round().clip(0, PATHS - 1).astype(int)
        quantiles = bound(torch.from_numpy(np.sort(paths.numpy())[:, ranks]) + mean[:, None], model)
        starts, lengths = np.tile(np.array(spans, np.int32).T, self.keys.height)
        table = self.keys[np.arange(self.keys.height).repeat(len(spans))].with_columns(
            *pl.DataFrame(quantiles.numpy(), list(map(quantile_column, model.task.quantiles)), orient="row"),
            horizon=starts,
            span=lengths,
            mean=mean.numpy(),
        )
        return table.with_columns(actual=actual.numpy()).filter((cells > 0).numpy()) if scoring else table


class Paths:
    """A series' errors are those that it shares with its group, which are drawn once, and its own."""

    def __init__(self, model: Model, rollup: list[str] | None, seed: int) -> None:
        self.model, self.rollup, self.random = model, rollup, torch.Generator().manual_seed(seed)
        whole = dependence.over_time(model.trained.scores)
        # Alone, a series may as well share all its errors with the others. Then no other changes its totals.
        shared = whole if rollup is None else dependence.between_series(model.trained.scores, model.sample, rollup)
        loadings = [dependence.factor(each) for each in (shared, whole - shared)]
        deviation = torch.cat(loadings, 1).norm(dim=1, keepdim=True)
        evenly = torch.quasirandom.SobolEngine(len(whole), scramble=True, seed=0).draw(PATHS)  # type: ignore[no-untyped-call]
        self.shared = loadings[0] / deviation @ torch.special.ndtri(evenly.clamp(1e-4, 1 - 1e-4)).T
        self.own = loadings[1] / deviation

    def sums(self, forecast: Forecast, scoring: bool) -> Iterator[Sums]:
        """In batches. The keys are the ids, or the roll-up's columns, and the origin."""
        model, shape = self.model, forecast.ladders.shape[:2]
        keys = forecast.shard.attributes(model.columns.id if self.rollup is None else self.rollup)
        origin = model.grid.times(pl.Series([forecast.origin + model.columns.delay] * shape[0])).alias("origin")
        keys = pl.DataFrame([*(column.gather(forecast.series) for column in keys), origin])
        mean, actual = (
            torch.tensor(each.to_numpy()).view(shape) for each in (forecast.numbers["mean"], forecast.actual)
        )
        counted = ~actual.isnan() if scoring else torch.ones(shape, dtype=torch.bool)
        exact = torch.stack([mean, actual.nan_to_num(0), torch.ones_like(mean)], -1) * counted[..., None]
        size = max(1, BATCH_VALUES // (shape[1] * PATHS))
        for rows in (slice(start, start + size) for start in range(0, shape[0], size)):
            quantiles = bound(read_scores(forecast.ladders[rows], SCORES), model) - mean[rows, :, None]
            scores = self.shared
            if self.rollup is not None:
                scores = scores + self.own @ torch.randn(len(quantiles), shape[1], PATHS, generator=self.random)
            nearest = ((scores - SCORES[0].item()) / SCORES.diff()[0].item()).round_().clamp_(0, len(SCORES) - 1).long()
            paths = (quantiles.float() * counted[rows, :, None]).gather(-1, nearest.expand(len(quantiles), -1, -1))
            yield Sums(keys[rows], paths, exact[rows])
