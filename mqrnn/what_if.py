"""The forecast again, under a scenario."""

from dataclasses import replace

import numpy as np
import polars as pl

from mqrnn import batch
from mqrnn.model import Model
from mqrnn.scenarios import changed_inputs
from mqrnn.shards import slot


def forecast_scenario(base: batch.Forecast, name: str, sql: str) -> pl.DataFrame:
    """The rows of the series whose inputs `sql` changes, beside their base forecasts."""
    model, origin = base.model, base.origin
    shard = base.shard.take(base.series).padded(origin + model.plan.reach)
    rows = (shard.rows["step"] > origin).arg_true()
    before, known = shard.rows[rows], model.columns.known
    after = changed_inputs(shard, before, name, sql)
    changed = pl.select(
        pl.any_horizontal(False, *(after[each].ne_missing(before[slot(each)]) for each in known))
    ).to_series()
    series = before["series"].filter(changed).unique().sort().to_numpy()
    outside = before["series"].filter(changed & _is_outside(after, model))
    inputs = [shard.rows[slot(each)].clone().scatter(rows, after[each]) for each in known]
    shard = replace(shard, rows=shard.rows.with_columns(inputs))
    # Where nothing changes, one series gives the table its columns.
    (other,) = batch.forecast(model, shard.take(series if len(series) else np.zeros(1, int)), [origin])
    table = other.keys().hstack(other.numbers).head(len(series) * model.task.horizon)
    base_mean = base.numbers["mean"].to_numpy().reshape(len(base.series), -1)[series].flatten()
    return table.with_columns(
        scenario=pl.lit(name),
        base_mean=base_mean,
        lift=pl.col("mean") - pl.Series(base_mean),
        extrapolated=np.isin(series, outside.to_numpy()).repeat(model.task.horizon),
    )


def _is_outside(inputs: pl.DataFrame, model: Model) -> pl.Series:
    """Whether a row has a value that training never saw the like of."""
    scalings, vocabularies = model.encoding.scalings, model.encoding.vocabularies
    inside = [
        each.is_in(vocabularies[each.name])
        if each.name in vocabularies
        else each.is_between(scalings[each.name].least, scalings[each.name].most)
        for each in inputs
    ]
    return ~pl.select(pl.all_horizontal(True, *inside)).to_series().fill_null(False)
