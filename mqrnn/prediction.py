"""Forecasts a dataset into its result tables, a shard at a time, here or on a cluster."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import polars as pl

from mqrnn import batch
from mqrnn.baseline import SeasonalNaive
from mqrnn.dataset import Dataset
from mqrnn.model import Model
from mqrnn.results import pinball_loss
from mqrnn.shards import Shard, slot
from mqrnn.status import statuses
from mqrnn.tables import Table
from mqrnn.totals import Paths, Sums, check_rollup_sizes
from mqrnn.what_if import forecast_scenario

MAX_CELLS_IN_MEMORY = 2_000_000

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    model: Model
    data: Dataset
    origins: list[int]
    season: int | None = None  # of the baseline. With one, the forecasts are set beside it and beside the actuals
    scenarios: dict[str, str] = field(default_factory=dict)


@dataclass
class Output:
    tables: dict[str, Table] = field(default_factory=lambda: defaultdict(Table))
    rollups: dict[tuple[int, int], Sums] = field(default_factory=dict)  # by roll-up and origin

    def add_sums(self, key: tuple[int, int], sums: Sums) -> None:
        self.rollups[key] = Sums.merge([*filter(None, [self.rollups.get(key)]), sums])


Mapper = Callable[[Job], Iterable[Output]]


def in_turn(job: Job) -> Iterable[Output]:
    return map(partial(predict_shard, job), range(len(job.data.shards)))


def predict(job: Job, mapper: Mapper = in_turn) -> dict[str, Table]:
    """forecasts, totals, rollups and scenarios; for a backtest also scored and losses. Only those with rows."""
    whole, task = Output(), job.model.task
    check_rollup_sizes(job.data, task, len(job.origins))
    for output in mapper(job):
        for name, table in output.tables.items():
            whole.tables[name].parts += table.parts
        for key, sums in output.rollups.items():
            whole.add_sums(key, sums)
    spans = [*((horizon, 1) for horizon in range(1, task.horizon + 1)), *((1, n) for n in task.totals if n > 1)]
    columns = {name: job.data.schema[name] for rollup in task.rollups for name in rollup}
    for (number, _), sums in sorted(whole.rollups.items()):
        rows, names = sums.table(job.model, spans, job.season is not None), task.rollups[number]
        steps = job.data.grid.containing(rows["origin"]) + task.lead + rows["horizon"]
        others = [pl.lit(None, dtype).alias(name) for name, dtype in columns.items() if name not in names]
        rows = rows.with_columns(*others, rollup_by=pl.lit(", ".join(names)), ts=job.data.grid.times(steps))
        front = ["rollup_by", *columns, "origin", "ts", "horizon", "span"]
        whole.tables["rollups"].parts.append(pl.DataFrame([*rows[front], *rows.drop(front)]))
    if job.scenarios:
        counts = whole.tables["scenarios"].lazy().group_by("scenario").agg(pl.col("extrapolated").sum()).collect()
        for name in (name for name in job.scenarios if name not in counts["scenario"]):
            log.warning("The scenario %r changes no input within this horizon", name)
        for name, count in counts.filter(pl.col("extrapolated") > 0).rows():
            series = count // task.horizon
            log.warning("The scenario %r takes %d series outside the range that the model was trained on", name, series)
    return dict(whole.tables)


def predict_shard(job: Job, number: int) -> Output:
    model, data, output, scoring = job.model, job.data, Output(), job.season is not None
    totals = Paths(model, None, number) if model.task.totals else None
    rollups = [Paths(model, names, number) for names in model.task.rollups]
    large = len(data.shards) > 1 or data.counts["series"] * model.task.horizon * len(job.origins) > MAX_CELLS_IN_MEMORY

    def keep(name: str, rows: pl.DataFrame) -> None:
        output.tables[name].add(rows, data.scratch if large else None)

    whole = data.shards[number].load()
    if number == 0 and not scoring:
        _note_unseen(whole, model, job.origins[-1])
    for shard in batch.split(whole, model):
        baseline = SeasonalNaive(shard, job.season) if job.season else None
        for forecast in batch.forecast(model, shard, job.origins, data.reissued):
            origin = forecast.origin
            status = statuses(forecast.shard, origin, model.task, *forecast.cells, live=origin == data.last)
            rows = forecast.keys().with_columns(*forecast.numbers, status, in_sample=origin < model.trained_through)
            keep("forecasts", rows.with_columns(forecast.actual) if scoring else rows)
            if baseline:
                for name, scored in _score(forecast, rows, shard, baseline).items():
                    keep(name, scored)
            if totals:
                spans = [(1, span) for span in model.task.totals]
                tables = (sums.table(model, spans, scoring) for sums in totals.sums(forecast, scoring))
                keep("totals", pl.concat(tables).drop("horizon"))
            for index, paths in enumerate(rollups):
                output.add_sums((index, origin), Sums.merge([sums.grouped() for sums in paths.sums(forecast, scoring)]))
            for name, sql in job.scenarios.items():
                keep("scenarios", forecast_scenario(forecast, name, sql))
    return output


def _note_unseen(shard: Shard, model: Model, origin: int) -> None:
    """A known category that was recoded, from Y and N to Yes and No, is otherwise read as unknown without a word."""
    ahead = shard.rows.filter(pl.col("step").is_between(origin + 1, origin + model.plan.reach))
    for name in (name for name in model.columns.known if name in model.encoding.vocabularies):
        values = ahead[slot(name)].drop_nulls().cast(pl.String)
        unseen = values.filter(~values.is_in(model.encoding.vocabularies[name]))
        if len(unseen):
            message = "%s of the future rows have a value of %r that training never saw, such as %r"
            log.warning(message, f"{len(unseen) / len(values):.0%}", name, unseen[0])


def _score(
    forecast: batch.Forecast, rows: pl.DataFrame, shard: Shard, baseline: SeasonalNaive
) -> dict[str, pl.DataFrame]:
    """Both models' cells for sql/backtest_metrics.sql, and each series' losses."""
    quantiles, horizon = forecast.model.task.quantiles, forecast.model.task.horizon
    series = shard.begun(forecast.origin + forecast.model.plan.reach)
    ours = rows.select("horizon", "in_sample", forecast.actual, *forecast.numbers.columns[:-1], model=pl.lit("mqrnn"))
    naive = baseline.forecast(forecast.origin, series.repeat(horizon), forecast.cells[1], quantiles)
    naive = ours.with_columns(*naive, model=pl.lit("seasonal_naive"))
    sums = {
        "loss": ours.select(pinball_loss(quantiles)),
        "baseline_loss": naive.select(pinball_loss(quantiles)),
        "abs_actual": ours.select(pl.col("actual").abs()),
    }
    totals = pl.DataFrame({name: np.nansum(cells.to_numpy().reshape(-1, horizon), 1) for name, cells in sums.items()})
    names = shard.columns.attributes
    attributes = [column.gather(series).alias(f"by:{column.name}") for column in shard.attributes(names)]
    return {"scored": pl.concat([ours, naive]), "losses": totals.with_columns(attributes)}
