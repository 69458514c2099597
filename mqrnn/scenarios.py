"""A scenario: a SQL change to the known inputs of the steps ahead."""

import duckdb
import polars as pl

from mqrnn.checks import read_numbers
from mqrnn.dataset import Dataset
from mqrnn.errors import InputError
from mqrnn.relations import brief, connect, fetch, literal, quote
from mqrnn.shards import Shard, slot

TRIAL_SERIES = 200


def check_scenarios(data: Dataset, scenarios: dict[str, str]) -> None:
    """Try each on a few rows, so that a mistake in one costs no training."""
    for name, sql in scenarios.items():
        shard = data.shards[0].load()
        shard = shard.take(shard.begun(data.last)[:TRIAL_SERIES], range(data.last, data.last + 2))
        changed_inputs(shard, shard.rows, name, sql)


def changed_inputs(shard: Shard, rows: pl.DataFrame, name: str, sql: str) -> pl.DataFrame:
    """The known columns of `rows`, once `sql` has updated them as the table `future`."""
    future, known = _future(shard, rows), shard.columns.known
    with connect() as connection:
        connection.execute(f"set timezone = {literal(shard.grid.timezone or 'UTC')}")
        connection.register("planned", future.with_row_index("mqrnn_row"))
        try:
            if not any(each.type == duckdb.StatementType.UPDATE for each in connection.extract_statements(sql)):
                raise InputError(f"the scenario {name!r} changes nothing; write it as: update future set … where …")
            connection.execute("create table future as from planned")
            connection.execute(sql).fetchall()
            after = fetch(connection, f"select {', '.join(map(quote, future.columns))} from future order by mqrnn_row")
        except duckdb.Error as error:
            raise InputError(f"the scenario {name!r} failed: {brief(error)}") from None
    if not after.drop(known).cast(pl.String).equals(future.drop(known).cast(pl.String)):
        raise InputError(f"the scenario {name!r} may change only the known columns ({', '.join(known) or 'none'})")
    return pl.DataFrame(
        after[each].cast(pl.String) if rows[slot(each)].dtype == pl.String else read_numbers(after, shard.columns, each)
        for each in known
    )


def _future(shard: Shard, rows: pl.DataFrame) -> pl.DataFrame:
    """Under the user's own names, and with booleans as booleans again."""
    columns = shard.columns
    covariates = [
        *(
            column.gather(rows["series"])
            for column in shard.attributes([n for n in columns.static if n not in columns.id])
        ),
        *(rows[slot(name)].alias(name) for name in columns.known),
    ]
    flags = (each.dtype == pl.String and each.count() and each.is_in(["true", "false"]).all() for each in covariates)
    typed = [each == "true" if flag else each for each, flag in zip(covariates, flags, strict=True)]
    times = shard.grid.times(rows["step"]).alias(columns.time)
    return pl.DataFrame([*shard.keyed(rows["series"].to_numpy()), times, *typed])
