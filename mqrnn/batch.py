"""The one path from rows to quantiles. Backtests, live runs, totals, scenarios and explanations all take it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
import torch
from torch import Tensor

from mqrnn.calibration import calibrate
from mqrnn.errors import ForecastError
from mqrnn.inference import predict_ladders
from mqrnn.model import Model
from mqrnn.quantiles import read_mean, read_quantiles
from mqrnn.reissued import Reissued
from mqrnn.results import quantile_column
from mqrnn.shards import Integers, Shard

BATCH_CELLS, BATCH_ROWS = 200_000, 2_000_000


def split(shard: Shard, model: Model) -> Iterator[Shard]:
    """A few series at a time, so that memory follows the batch."""
    _, first, end = shard.spans
    cost = np.maximum(model.task.horizon / BATCH_CELLS, (end - first + 1) / BATCH_ROWS).cumsum().astype(int)
    return map(shard.take, np.split(np.arange(len(cost)), np.flatnonzero(np.diff(cost)) + 1))


@dataclass(frozen=True)
class Forecast:
    """From one origin, for the series of a shard that have begun by the end of the horizon."""

    model: Model
    shard: Shard
    origin: int
    series: Integers  # [n]
    ladders: Tensor  # [n, K, Q]

    @cached_property
    def cells(self) -> tuple[Integers, Integers]:
        """The series and the step of each row."""
        ahead = self.model.task.ahead(self.model.columns)
        return self.series.repeat(len(ahead)), np.tile(self.origin + np.array(ahead), len(self.series))

    @cached_property
    def actual(self) -> pl.Series:
        return self.shard.at(self.shard.rows["target"], *self.cells).alias("actual")

    @cached_property
    def numbers(self) -> pl.DataFrame:
        """The quantile columns and the mean."""
        model, ladders = self.model, self.ladders
        if not (finite := ladders.sum(-1).isfinite().flatten()).all():
            series, step = (each[int(finite.byte().argmin())] for each in self.cells)
            where = f"{self.shard.label(int(series))} at {model.grid.time(step)}"
            raise ForecastError(
                f"{int((~finite).sum()):,} forecasts are not finite, first for {where}; nothing was published"
            )
        quantiles = read_quantiles(ladders, model.task.quantiles)
        if (quantiles.diff() < 0).any():  # by a rounding error
            quantiles = quantiles.cummax(-1).values
        numbers = torch.cat([bound(quantiles, model), bound(read_mean(ladders), model, whole=False)[..., None]], -1)
        return pl.DataFrame(
            numbers.flatten(0, 1).numpy(), [*map(quantile_column, model.task.quantiles), "mean"], orient="row"
        )

    def keys(self) -> pl.DataFrame:
        series, steps = self.cells
        horizon = np.tile(np.arange(1, self.model.task.horizon + 1, dtype=np.int32), len(self.series))
        origin = self.model.grid.times(pl.Series("origin", [self.origin + self.model.columns.delay])).alias("origin")
        times = self.model.grid.times(pl.Series(steps[: self.model.task.horizon])).alias("ts").gather(horizon - 1)
        return pl.DataFrame(
            [*self.shard.keyed(series), origin.new_from_index(0, len(times)), times, pl.Series("horizon", horizon)]
        )


def bound(values: Tensor, model: Model, whole: bool = True) -> Tensor:
    chosen = model.choices()
    values = values.round() if whole and chosen["integer"] else values
    return (values.clamp(min=0) if chosen["nonnegative"] else values) + 0.0  # which turns −0 into 0


def forecast(model: Model, shard: Shard, origins: list[int], reissued: Reissued | None = None) -> Iterator[Forecast]:
    """The shard is encoded once for all `origins`, unless each sees its own versions of the inputs."""
    plan, trained = model.plan, model.trained
    for together in ([origin] for origin in origins) if reissued else [origins]:
        steps = range(min(together) - plan.history, max(together) + plan.reach + 1)
        if not len(begun := shard.begun(steps[-1])):
            continue
        window = shard.take(begun, steps)
        window = reissued.as_known(window, together[0], steps[-1]) if reissued else window
        panel = model.encoding.panel(window, steps).to(model.device)
        for origin in together:
            if not len(series := window.begun(origin + plan.reach)):
                continue
            at = torch.full((len(series),), origin - steps.start)
            ladders = torch.cat(
                list(predict_ladders(trained.network, panel, trained.prior, torch.from_numpy(series), at))
            )
            ladders = calibrate(ladders, trained.calibration)
            # A count's ladder is blurred by ±½, which its mean needs.
            if model.choices()["nonnegative"] and not plan.integer:
                ladders = ladders.clamp(min=0)
            yield Forecast(model, window, origin, series, ladders)
