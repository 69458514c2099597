"""Trains up to a past origin, forecasts from there on as production would, and scores the forecasts."""

import logging
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta

import polars as pl

from mqrnn import config
from mqrnn.dataset import Dataset
from mqrnn.errors import InputError
from mqrnn.explanation import importance
from mqrnn.fitting import train_model
from mqrnn.model import Model
from mqrnn.prediction import Job, Mapper, in_turn, predict
from mqrnn.relations import relation
from mqrnn.results import quantile_column
from mqrnn.seasons import DAY, natural_seasons
from mqrnn.segments import segments
from mqrnn.tables import Table
from mqrnn.totals import check_rollup_sizes

MAX_DEFAULT_WINDOWS = 10
DEFAULT_SHARE = 0.2  # of a typical series' history

Trainer = Callable[[Dataset, int, config.Forecast, config.Model, Model | None], Model]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Backtest:
    model: Model  # the one that forecast the last origin
    origins: list[int]  # those that it forecast
    results: dict[str, Table]
    metrics: pl.DataFrame

    @property
    def forecasts(self) -> pl.DataFrame:
        return self.results["forecasts"].collect()

    def tables(self, data: Dataset) -> dict[str, Table]:
        """As the warehouse names them."""
        tables = {
            f"backtest_{name}": rows
            for name, rows in self.results.items()
            if name in ("forecasts", "totals", "rollups")
        }
        return tables | {
            "backtest_metrics": Table([self.metrics]),
            "backtest_segments": Table([segments(self.results["losses"].lazy())]),
            "input_importance": Table([importance(self.model, data, self.origins)]),
        }

    def scores(self, model: str) -> dict[str, float | None]:
        """The weighted quantile loss over all horizons and quantiles, and each quantile's coverage."""
        rows = self.metrics.filter(model=model)
        coverage = rows.group_by("quantile").agg(pl.col("coverage").dot("n") / pl.col("n").sum()).sort("quantile")
        shares = {f"coverage_{quantile_column(level)}": share for level, share in coverage.rows()}
        return {"loss": rows.select(_weighted_loss()).item()} | shares

    def loss_by_horizon(self, model: str) -> pl.DataFrame:
        return self.metrics.filter(model=model).group_by("horizon").agg(_weighted_loss()).sort("horizon")

    def total_loss(self, model: str = "mqrnn") -> float:
        return float(self.metrics.filter(model=model)["quantile_loss"].sum())


def choose_origins(data: Dataset, task: config.Forecast, settings: config.Backtest) -> list[int]:
    ahead = task.ahead(data.columns)
    if settings.origins:
        origins = sorted({data.origin(time) for time in settings.origins})
        if origins[-1] + ahead[0] > data.last:
            raise InputError(f"backtest.origins has {data.label(origins[-1])}, with no actuals after it to score")
        return origins
    step = settings.step or task.horizon
    firsts = pl.concat(shard.load(rows=False).series["first"] for shard in data.shards)
    history = data.last + 1 - int(firsts.filter(firsts <= data.last).to_numpy().mean())
    windows = settings.windows or min(max(int(DEFAULT_SHARE * history - ahead[-1]) // step + 1, 1), MAX_DEFAULT_WINDOWS)
    # Where the history is short, scoring the first horizons alone leaves half of it to train on.
    newest = data.last - min(ahead[-1], max((data.last - data.first) // 2, ahead[0]))
    origins = [newest - step * back for back in reversed(range(windows))]
    days, rest = divmod(step * data.grid.seconds, DAY)
    if data.grid.tick == "second" and not rest:  # whole days apart, origins keep the live one's time on the clock
        live, skipped = data.label(data.last), -int((newest - data.last) * data.grid.seconds // DAY)
        assert isinstance(live, datetime)
        times = pl.Series([live - timedelta(skipped + days * back) for back in reversed(range(windows))])
        aligned = (data.grid.containing(times) - data.columns.delay).to_list()
        origins = aligned if aligned[0] > (data.first + origins[0]) // 2 else origins
    if origins[0] <= data.first:
        raise InputError(
            f"{windows} backtest window(s), {step} steps apart, leave nothing to train on: "
            f"the history has {data.last - data.first + 1} steps"
        )
    return origins


def run_backtest(
    data: Dataset,
    task: config.Forecast,
    options: config.Model,
    settings: config.Backtest,
    train: Trainer = train_model,
    mapper: Mapper = in_turn,
) -> Backtest:
    origins = choose_origins(data, task, settings)
    check_rollup_sizes(data, task, len(origins))
    log.info("Backtest: %d origin(s), %s to %s", len(origins), data.label(origins[0]), data.label(origins[-1]))
    season, model = next(iter(options.seasons or natural_seasons(data.grid.seconds)), 1), None
    rounds, results = [[origin] for origin in origins] if settings.refit else [origins], defaultdict[str, Table](Table)
    for together in rounds:
        model = train(
            data, together[0], task, options.shared_by(len(rounds)), model if settings.refit == "warm" else None
        )
        for name, table in predict(Job(model, data, together, season), mapper).items():
            results[name].parts += table.parts
    metrics = relation("backtest_metrics", scored=results.pop("scored"))
    if metrics.is_empty() or model is None:
        raise InputError(f"{data.columns.target!r} has no values within the horizon of any backtest origin")
    return Backtest(model, rounds[-1], dict(results), metrics)


def _weighted_loss() -> pl.Expr:
    loss, actual = pl.col("quantile_loss").sum(), pl.col("abs_actual").sum()
    return pl.when(actual > 0).then(loss / actual).alias("loss")
