"""Runs a project's query in DuckDB, and splits a large result by series into parts that each fit in memory."""

import math
from datetime import date, timedelta
from pathlib import Path

import duckdb
import polars as pl

from mqrnn.checks import check_names
from mqrnn.config import Project
from mqrnn.dataset import Dataset, Request, build_dataset
from mqrnn.errors import InputError
from mqrnn.files import Scratch
from mqrnn.relations import brief, connect, fetch, literal, quote, statement
from mqrnn.sources import Sources
from mqrnn.wide import lengthen

SHARD_CELLS = 24_000_000  # rows times columns, counting the columns that a shard adds
ADDED_COLUMNS = 5


def load_dataset(project: Project, request: Request = Request()) -> Dataset:  # noqa: B008
    data, scratch, since = project.data, Scratch(project.state if project.cluster.ray else None), date.min
    if data.query is None and len(data.sources) != 1:
        raise InputError("data.source names several tables, so data.query must say how to join them")
    if request.earlier and request.grid:  # with a margin for time zones, and for steps that are stamped with their ends
        since = request.grid.day_of(request.earlier.since - 1) - timedelta(2)
    with connect(scratch.path().parent) as connection:
        sources, script = Sources(connection, project.folder, data, since), _script(project)
        try:
            zones = [sources.attach(name, source, script) for name, source in data.sources.items()]
            # DuckDB hands instants back in its own zone, which must be theirs for a local midnight to keep its date.
            connection.execute(f"set timezone = {literal(data.timezone or next(filter(None, zones), 'UTC'))}")
            versions = None
            if data.reissued:
                sources.attach("mqrnn_reissued", data.reissued, None)
                versions = fetch(connection, "from mqrnn_reissued")
            wanted = [name for name in data.names if versions is None or name not in data.known or name not in versions]
            _create_features(connection, project, script, wanted)
            parts = _extract(connection, _select(connection, project, request, since, wanted), project, scratch)
        except duckdb.Error as error:
            raise InputError(
                f"{'the query failed' if data.query else 'cannot read the data'}: {brief(error)}"
            ) from None
    return build_dataset(parts, data, request, versions, scratch)


def _script(project: Project) -> str | None:
    query = project.data.query
    if query is None or not query.lower().endswith(".sql"):
        return query
    try:
        return (project.folder / query).read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise InputError(f"cannot read data.query: {error}") from None


def _create_features(
    connection: duckdb.DuckDBPyConnection, project: Project, script: str | None, wanted: list[str]
) -> None:
    data = project.data
    connection.execute(f"set file_search_path = {literal(str(project.folder))}")
    statements = connection.extract_statements(script or f"from {quote(next(iter(data.sources)))}")
    if not statements or statements[-1].type != duckdb.StatementType.SELECT:
        raise InputError("data.query must end in a select statement")
    for each in statements[:-1]:
        connection.execute(each.query).fetchall()
    connection.execute(f"create view mqrnn_result as {statements[-1].query}")
    long = lengthen(connection, "mqrnn_result", data) if data.wide else "from mqrnn_result"
    connection.execute(f"create view mqrnn_query as {long}")
    check_names(wanted, connection.table("mqrnn_query").columns)
    connection.execute(f"set variable wanted = [{', '.join(map(literal, wanted))}]")
    connection.execute(f"create view mqrnn_features as\n{statement('features')}")


def _select(
    connection: duckdb.DuckDBPyConnection, project: Project, request: Request, since: date, wanted: list[str]
) -> str:
    if request.earlier is None:
        return "from mqrnn_features"
    time = quote(project.data.time)
    dated = fetch(connection, f"select {time} from mqrnn_features limit 0").dtypes[0].is_temporal()
    connection.register("mqrnn_earlier", request.earlier.rows.drop(set(project.data.known) - set(wanted)))
    recent = f"where {time} >= date '{since}' or {time} is null" if dated else ""
    return f"from mqrnn_features {recent} union all by name from mqrnn_earlier"


def _extract(
    connection: duckdb.DuckDBPyConnection, rows: str, project: Project, scratch: Scratch
) -> pl.DataFrame | list[Path]:
    data, shards = project.data, 1
    series = f"hash({', '.join(map(quote, data.id))})"
    if data.id:  # a sparse table grows to a row for each series and time
        times = "1" if data.aggregate else f"approx_count_distinct({quote(data.time)})"
        size = f"select greatest(count(*), approx_count_distinct({series})::double * {times}) from ({rows})"
        shards = math.ceil(fetch(connection, size).item() * (len(data.names) + ADDED_COLUMNS) / SHARD_CELLS)
    if shards <= 1:
        return fetch(connection, rows)
    folder = scratch.path()
    options = "format parquet, partition_by (mqrnn_shard), row_group_size 32768"
    connection.execute(
        f"copy (select *, {series} % {shards} as mqrnn_shard from ({rows})) to {literal(str(folder))} ({options})"
    )
    return sorted(folder.iterdir())
