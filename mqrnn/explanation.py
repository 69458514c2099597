"""Why: what each input is worth to the backtest, and what each known input does to a forecast."""

from dataclasses import replace

import numpy as np
import polars as pl

from mqrnn import batch
from mqrnn.dataset import Dataset
from mqrnn.model import Model
from mqrnn.results import pinball_loss
from mqrnn.shards import Shard, slot

SAMPLE_CELLS, MAX_SERIES, MAX_ORIGINS, SHUFFLES = 6_000, 200, 8, 2


def importance(model: Model, data: Dataset, origins: list[int]) -> pl.DataFrame:
    """The share by which the loss rises when an input is shuffled, and its standard error, on a sample."""
    random, shard, horizon = np.random.default_rng(0), data.shards[0].load(), model.task.horizon
    begun = shard.begun(origins[-1])
    series = np.sort(random.permutation(begun)[: max(1, min(MAX_SERIES, SAMPLE_CELLS // horizon))])
    origins = origins[-max(1, min(MAX_ORIGINS, SAMPLE_CELLS // max(1, len(series) * horizon))) :]
    stop = origins[-1] + model.plan.reach
    shard = shard.take(series, range(origins[0] - model.plan.history, stop + 1))
    views = [(shard, origins)]
    if data.reissued:
        views = [(data.reissued.as_known(shard, origin, stop), [origin]) for origin in origins]

    def losses(name: str | None) -> np.ndarray:
        """For each series and origin."""
        parts = [np.zeros(0)]
        for view, at in views:
            for each in batch.forecast(model, view if name is None else _shuffled(view, name, random), at):
                cells = each.numbers.with_columns(each.actual).select(pinball_loss(model.task.quantiles).fill_null(0))
                parts.append(cells.to_numpy().reshape(-1, horizon).sum(1))
        return np.concatenate(parts)

    rows, base = [], losses(None)
    for role in ("known", "past", "static") if base.any() else ():
        for name in getattr(model.columns, role):
            rises = np.array([losses(name) - base for _ in range(SHUFFLES)]) / base.sum()
            error = rises.mean(0).std(ddof=1) * len(base) ** 0.5 if len(base) > 1 else None
            rows.append((name, role, rises.mean(0).sum(), error))
    schema = {"input": pl.String, "role": pl.String, "importance": pl.Float64, "standard_error": pl.Float64}
    return pl.DataFrame(rows, schema, orient="row").sort("importance", descending=True)


def _shuffled(shard: Shard, name: str, random: np.random.Generator) -> Shard:
    """A static column changes places between series, and any other between the steps of a series."""
    if name in shard.columns.static:
        column = shard.series[slot(name)]
        return replace(shard, series=shard.series.with_columns(column.gather(random.permutation(len(column)))))
    order = np.argsort(shard.rows["series"].to_numpy() + random.random(shard.rows.height))
    return replace(shard, rows=shard.rows.with_columns(shard.rows[slot(name)].gather(order)))


def effects(model: Model, data: Dataset, ids: pl.DataFrame, origin: int) -> pl.DataFrame:
    """By how much each known input moves the mean, against a future in which it keeps its series' usual value."""
    (base,) = batch.forecast(model, data.select(ids), [origin], data.reissued)
    shard, past = base.shard.padded(origin + model.plan.reach), pl.col("step") <= origin
    tables = [base.keys().with_columns(input=pl.lit(""), effect=0.0).clear()]
    for name in model.columns.known:
        value = pl.col(slot(name))
        usual = [
            (each.drop_nulls().mode().min() if name in data.categories else each.median()).over("series")
            for each in (value.filter(past), value)  # a new series has only its future
        ]
        rows = shard.rows.with_columns(pl.when(past).then(value).otherwise(pl.coalesce(usual)))
        (other,) = batch.forecast(model, replace(shard, rows=rows), [origin])
        tables.append(base.keys().with_columns(input=pl.lit(name), effect=base.numbers["mean"] - other.numbers["mean"]))
    return pl.concat(tables)
