"""Trains up to a past origin, forecasts from there on as production would, and scores the forecasts."""

import logging
from dataclasses import dataclass

import polars as pl

from mqrnn import config
from mqrnn.baseline import seasonal_naive
from mqrnn.dataset import Dataset
from mqrnn.errors import InputError
from mqrnn.forecaster import Forecaster, train_forecaster
from mqrnn.plan import natural_seasons
from mqrnn.relations import relation
from mqrnn.results import quantile_column

MAX_DEFAULT_WINDOWS = 10
DEFAULT_SHARE = 0.2  # of a typical series' history

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Backtest:
    model: Forecaster  # the one that forecast the last origin
    forecasts: pl.DataFrame
    metrics: pl.DataFrame

    def scores(self, model: str) -> dict[str, float | None]:
        """The weighted quantile loss over all horizons and quantiles, and each quantile's coverage."""
        rows = self.metrics.filter(model=model)
        coverage = rows.group_by("quantile").agg(pl.col("coverage").dot("n") / pl.col("n").sum()).sort("quantile")
        shares = {f"coverage_{quantile_column(level)}": share for level, share in coverage.rows()}
        return {"loss": rows.select(_weighted_loss()).item()} | shares

    def loss_by_horizon(self, model: str) -> pl.DataFrame:
        return self.metrics.filter(model=model).group_by("horizon").agg(_weighted_loss()).sort("horizon")

    @property
    def beats_baseline(self) -> bool:
        losses = dict(self.metrics.group_by("model").agg(pl.col("quantile_loss").sum()).rows())
        return bool(losses["mqrnn"] <= losses["seasonal_naive"])


def choose_origins(data: Dataset, task: config.Forecast, settings: config.Backtest) -> list[int]:
    if settings.origins:
        origins = sorted({data.origin(time) for time in settings.origins})
        if origins[-1] + task.lead >= data.last:
            raise InputError(f"backtest.origins has {data.grid.time(origins[-1])}, with no actuals after it to score")
        return origins
    step = settings.step or task.horizon
    history = data.last + 1 - int(data.series["first"].filter(data.series["first"] <= data.last).to_numpy().mean())
    windows = settings.windows or min(
        max(int(DEFAULT_SHARE * history - task.reach) // step + 1, 1), MAX_DEFAULT_WINDOWS
    )
    # Where the history is short, scoring the first horizons alone leaves half of it to train on.
    newest = data.last - min(task.reach, max((data.last - data.first) // 2, task.lead + 1))
    if newest - (windows - 1) * step <= data.first:
        raise InputError(
            f"{windows} backtest window(s), {step} steps apart, leave nothing to train on: "
            f"the history has {data.last - data.first + 1} steps"
        )
    return [newest - step * back for back in reversed(range(windows))]


def run_backtest(data: Dataset, task: config.Forecast, options: config.Model, settings: config.Backtest) -> Backtest:
    origins = choose_origins(data, task, settings)
    log.info("Backtest: %d origin(s), %s to %s", len(origins), *map(data.grid.time, (origins[0], origins[-1])))
    actuals = data.rows.filter(pl.col("step") > origins[0]).select("series", "step", actual="target")
    season = next(iter(options.seasons or natural_seasons(data.grid.seconds)), 1)
    forecasts, scored = [], []
    for origin in origins:
        if settings.refit or origin == origins[0]:
            model = train_forecaster(data, origin, task, options.shared_by(len(origins) if settings.refit else 1))
        cells, table = model.predict(data, origin)
        actual = cells.join(actuals, on=["series", "step"], how="left", maintain_order="left")["actual"]
        forecasts.append(table.with_columns(actual))
        ours = forecasts[-1].select("horizon", "in_sample", "actual", *map(quantile_column, task.quantiles))
        naive = ours.with_columns(seasonal_naive(data, origin, cells, season, task.quantiles))
        scored += [ours.with_columns(model=pl.lit("mqrnn")), naive.with_columns(model=pl.lit("seasonal_naive"))]
    metrics = relation("backtest_metrics", scored=pl.concat(scored))
    if metrics.is_empty():
        raise InputError(f"{data.columns.target!r} has no values within the horizon of any backtest origin")
    return Backtest(model, pl.concat(forecasts), metrics)


def _weighted_loss() -> pl.Expr:
    loss, actual = pl.col("quantile_loss").sum(), pl.col("abs_actual").sum()
    return pl.when(actual > 0).then(loss / actual).alias("loss")
