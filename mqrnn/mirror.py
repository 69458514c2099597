"""Copies the warehouse's views into real tables of the user's DuckDB file or PostgreSQL, in one transaction."""

import time

import duckdb

from mqrnn.databases import Session, open_database
from mqrnn.errors import InputError, ServiceError
from mqrnn.files import Scratch
from mqrnn.relations import literal, quote
from mqrnn.views import VIEWS
from mqrnn.warehouse import Warehouse

LEDGER = "mqrnn_tables"
RETRY_SECONDS = (1, 4, 15)
# The columns on which a new run's rows replace those that are there. With none, they replace all.
REPLACES = {
    **{view: ["origin"] for view in VIEWS if view.startswith("forecast")},
    **{view: list[str]() for view in ("latest_forecasts", "backtest_forecasts", "backtest_totals", "backtest_rollups")},
    **{view: ["run_id"] for view in ("runs", "backtest_metrics", "backtest_segments", "input_importance")},
    "forecast_accuracy": ["origin", "horizon"],
    "actuals": ["ts"],
}
POSTGRES_TYPES = {"DOUBLE": "double precision", "FLOAT": "real", "TINYINT": "smallint", "UTINYINT": "smallint"}
POSTGRES_TYPES |= {"USMALLINT": "integer", "UINTEGER": "bigint", "UBIGINT": "bigint", "BLOB": "bytea"}
POSTGRES_NAME_BYTES = 63


def mirror(warehouse: Warehouse) -> int:
    """Copy the runs that the target lacks, and return how many. A target that is down or locked is tried again."""
    url = warehouse.project.warehouse.publish
    if url is None:
        raise InputError('there is nowhere to publish to; under [warehouse], set publish = "analytics.duckdb" or a URL')
    if (warehouse.project.folder / url).resolve() == warehouse.database:
        raise InputError("warehouse.publish names the warehouse's own file; give it another")
    for pause in (*RETRY_SECONDS, None):
        try:
            scratch = Scratch()
            # The lock keeps a run from appearing between two views.
            with (
                warehouse.connect(scratch.path().parent) as source,
                open_database(url, warehouse.project.folder, True) as target,
                warehouse.lock(),
            ):
                return _copy(source, target, warehouse.project.name)
        except ServiceError as error:
            if pause is None:
                raise ServiceError(
                    f"cannot publish to {error}. The results are safe in {warehouse.folder}, and the next run "
                    f"copies them, as does: mqrnn publish {warehouse.project.file}"
                ) from None
            time.sleep(pause)
    raise AssertionError


def _copy(source: duckdb.DuckDBPyConnection, target: Session, schema: str) -> int:
    where = f"table_schema = {literal(schema)} and table_catalog = current_database()"
    prefix = quote(schema) if target.postgres else f"mqrnn_database.{quote(schema)}"
    if target.postgres:
        target.execute(f"select pg_advisory_xact_lock(hashtext({literal(f'mqrnn {schema}')}))::text")
        if not target.column(f"select 1 from pg_namespace where nspname = {literal(schema)}"):
            target.execute(f"create schema {prefix}")  # "if not exists" would still need the right to create one
    else:
        target.execute(f"create schema if not exists {prefix}")
    present = set(target.column(f"select lower(table_name::text) from information_schema.tables where {where}"))
    ours = set(target.column(f"select name from {prefix}.{LEDGER}")) if LEDGER in present else set()
    if foreign := sorted(present & set(VIEWS) - ours):
        raise InputError(
            f"the target already has a table {schema}.{foreign[0]} that mqrnn did not create; nothing was copied. "
            "Rename that table, or the project"
        )
    target.execute(f"create table if not exists {prefix}.{LEDGER} (name text)")
    copied = set(target.column(f"select run_id from {prefix}.runs")) if "runs" in present else set()
    runs = [run for (run,) in source.sql("select run_id from runs").fetchall() if run not in copied]
    is_new = f"run_id in ({', '.join(map(literal, ['', *runs]))})"

    for view in VIEWS:
        table, types = f"{prefix}.{view}", {name: kind for name, kind, *_ in source.sql(f"describe {view}").fetchall()}
        if view not in ours:
            target.execute(f"insert into {prefix}.{LEDGER} values ('{view}')")
        _fit_table(target, table, types, f"{where} and table_name = '{view}'")
        keys = ", ".join(REPLACES[view])
        stale = f"select distinct {keys or '1 as every'} from {_replacing(view)} where {is_new}"
        target.stage("mqrnn_stale", source.sql(stale).to_arrow_reader())
        condition = f"({keys}) in (select {keys} from mqrnn_stale)" if keys else "exists (select 1 from mqrnn_stale)"
        target.execute(f"delete from {table} where {condition}")
        # ADBC does not cast, so rows pass through a table of their own types.
        wanted = is_new if view in present else "true"
        target.stage("mqrnn_rows", source.sql(f"from {view} where {wanted}").to_arrow_reader(100_000))
        columns = ", ".join(map(quote, types))
        target.execute(f"insert into {table} ({columns}) select {columns} from mqrnn_rows")
    return len(runs)


def _replacing(view: str) -> str:
    """Whose new rows replace a view's old ones. A run without totals also replaces the totals of the run before it."""
    if REPLACES[view] == ["origin"]:
        return "stored.standing"
    return "stored.newest_backtest" if view.startswith("backtest") and not REPLACES[view] else view


def _fit_table(target: Session, table: str, types: dict[str, str], where: str) -> None:
    """Create the table, or add the columns that it lacks, such as a new quantile's."""
    if target.postgres:
        types = {name: POSTGRES_TYPES.get(kind, kind) for name, kind in types.items()}
        if long := next((name for name in types if len(name.encode()) > POSTGRES_NAME_BYTES), None):
            raise InputError(f"column {long!r} has a longer name than PostgreSQL allows; rename it")
    found = target.column(f"select column_name::text from information_schema.columns where {where}")
    if not found:
        target.execute(f"create table {table} ({', '.join(f'{quote(name)} {kind}' for name, kind in types.items())})")
    for name in (name for name in types if found and name not in found):
        target.execute(f"alter table {table} add column {quote(name)} {types[name]}")
    # Ids that were all numbers turn into text with the first that is not one.
    for name in target.column(
        f"select column_name::text from information_schema.columns where {where} and data_type ilike '%int%'"
    ):
        if types.get(name) == "VARCHAR":
            target.execute(f"alter table {table} alter column {quote(name)} type text")
