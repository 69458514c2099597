"""What if: the forecast again, after a SQL change to the future's known inputs."""

from dataclasses import replace

import duckdb
import numpy as np
import polars as pl

from mqrnn import batch
from mqrnn.checks import read_numbers
from mqrnn.errors import InputError
from mqrnn.model import Model
from mqrnn.relations import brief, connect, fetch, literal, quote
from mqrnn.shards import Shard, slot


def forecast_scenario(base: batch.Forecast, name: str, sql: str) -> pl.DataFrame:
    """The rows of the series whose inputs `sql` changes, beside their base forecasts."""
    model, origin = base.model, base.origin
    shard = base.shard.take(base.series).padded(origin + model.plan.reach)
    rows = (shard.rows["step"] > origin).arg_true()
    before, known = shard.rows[rows], model.columns.known
    after = _update(_future(shard, before), name, sql, model)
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


def _future(shard: Shard, rows: pl.DataFrame) -> pl.DataFrame:
    columns = shard.columns
    attributes = shard.attributes(list(dict.fromkeys(columns.id + columns.static)))
    return pl.DataFrame(
        [
            *(column.gather(rows["series"]) for column in attributes),
            shard.grid.times(rows["step"]).alias(columns.time),
            *(rows[slot(name)].alias(name) for name in columns.known),
        ]
    )


def _update(future: pl.DataFrame, name: str, sql: str, model: Model) -> pl.DataFrame:
    """Run the scenario, and return the known columns."""
    known, vocabularies = model.columns.known, model.encoding.vocabularies
    flags = [each for each in future.columns if each in vocabularies and {*vocabularies[each]} <= {"true", "false"}]
    future = future.with_columns(
        future[each].cast(pl.String) == "true" for each in flags if future[each].dtype == pl.String
    )
    with connect() as connection:
        connection.execute(f"set timezone = {literal(model.grid.timezone or 'UTC')}")
        connection.register("planned", future.with_row_index("mqrnn_row"))
        try:
            connection.execute("create table future as from planned")
            if not any(each.type == duckdb.StatementType.UPDATE for each in connection.extract_statements(sql)):
                raise InputError(f"the scenario {name!r} changes nothing; write it as: update future set … where …")
            connection.execute(sql).fetchall()
            after = fetch(connection, f"select {', '.join(map(quote, future.columns))} from future order by mqrnn_row")
        except duckdb.Error as error:
            raise InputError(f"the scenario {name!r} failed: {brief(error)}") from None
    others = [each for each in future.columns if each not in known]
    if not after[others].cast(pl.String).equals(future[others].cast(pl.String)):
        raise InputError(
            f"the scenario {name!r} may change only the known columns ({', '.join(known) or 'there are none'})"
        )
    return pl.DataFrame(
        after[each].cast(pl.String) if each in vocabularies else read_numbers(after, model.columns, each)
        for each in known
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
