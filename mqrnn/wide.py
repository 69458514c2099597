"""Turns a table with a column for each series, or for each period, into one with a row for each."""

import logging

import duckdb

from mqrnn.config import Columns
from mqrnn.dates import is_time
from mqrnn.errors import InputError
from mqrnn.relations import fetch, quote

log = logging.getLogger(__name__)


def lengthen(connection: duckdb.DuckDBPyConnection, view: str, columns: Columns) -> str:
    """The SQL of the long form. Headers fill the one id or time column that `view` lacks, and cells the target."""
    schema = fetch(connection, f"from {view} limit 0").schema
    lacking = [name for name in (*columns.id, columns.time) if name not in schema]
    if len(lacking) != 1 or columns.target in schema:
        raise InputError(
            "with wide = true, the target and exactly one id or time column are new names, for the cells and the "
            f"headers; but the table has {', '.join(map(repr, list(schema)[:8]))}"
        )
    kept = [name for name in columns.names if name in schema]
    others = [name for name in schema if name not in kept]
    counts = connection.sql(
        f"select {', '.join(f'count({quote(name)})' for name in others) or 0} from {view}"
    ).fetchall()
    if lacking == [columns.time]:
        stacked = [name for name in others if is_time(name) or name[:1].isdigit()]
    else:
        stacked = [name for name, count in zip(others, counts[0], strict=False) if count]
    if left := [name for name in others if name not in stacked]:
        why = "name no period" if lacking == [columns.time] else "are empty"
        log.warning("%d column(s) %s, and are not read: %s", len(left), why, ", ".join(map(repr, left[:5])))
    if not stacked:
        raise InputError("with wide = true the table needs a column for each series or period, but it has none")
    if text := next((name for name in stacked if not schema[name].is_numeric()), None):
        cells = f"select {quote(text)}::text as cell from {view}"
        wrong = fetch(connection, f"from ({cells}) order by try_cast(replace(cell, ',', '') as double) is not null, 1")
        raise InputError(
            f"column {text!r} has {wrong.item(0, 0)!r}, which is no number; correct it, give the column a role, "
            "or leave it out with a query"
        )
    selected = ", ".join([*map(quote, kept), *(f"{quote(name)}::double as {quote(name)}" for name in stacked)])
    nulls = "exclude" if columns.missing == "zero" and not columns.known else "include"  # a blank is an absent row
    into = f"{quote(columns.target)} for {quote(lacking[0])} in ({', '.join(map(quote, stacked))})"
    return f"from (select {selected} from {view}) unpivot {nulls} nulls ({into})"
