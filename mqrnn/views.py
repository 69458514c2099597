"""The DuckDB views over a warehouse's Parquet files."""

import glob
import hashlib
import logging
from pathlib import Path

import duckdb

from mqrnn.files import write_atomically
from mqrnn.relations import connect, literal, statement

TABLES = [
    *["runs", "forecasts", "forecast_totals", "forecast_rollups", "forecast_scenarios", "forecast_effects"],
    *["forecast_accuracy", "actuals", "backtest_forecasts", "backtest_totals", "backtest_rollups"],
    *["backtest_metrics", "backtest_segments", "input_importance"],
]
VIEWS = [*TABLES, "latest_forecasts", "forecast_quantiles"]
SHAPES = "columns-"  # an empty file of each shape lets the views bind before, and whether or not, such rows arrive

log = logging.getLogger(__name__)


def open_views(folder: Path, spill: Path | None = None) -> duckdb.DuckDBPyConnection:
    """An in-memory database with the views, so that no one who holds warehouse.duckdb is in the way."""
    connection = connect(spill)
    # Creating a view reads the footer of every file under it, so at first they are shown the empty files alone.
    connection.execute(f"set variable files = '{SHAPES}*.parquet'")
    connection.execute(_script(folder, "getvariable('files')"))
    return connection.execute("set variable files = '*.parquet'")


def store_views(folder: Path, database: Path) -> bool:
    """Write the views into `database`, keeping whatever else it holds. Return whether that could be done."""

    def write(path: Path) -> None:
        with connect() as connection:
            # The oldest storage version, so that an analyst's older DuckDB opens the file.
            options = "" if path.exists() else "(storage_version 'v1.0.0')"
            connection.execute(f"attach {literal(str(path))} as warehouse {options}; use warehouse; begin")
            connection.execute(_script(folder, "'*.parquet'")).commit()

    if not database.exists():
        write_atomically(database, write)
        return True
    try:
        write(database)
    except (duckdb.IOException, duckdb.BinderException) as error:
        if not any(cause in str(error).lower() for cause in ("lock", "conflict", "permission")):
            raise
        log.warning("%s is in use, so the next command brings its views up to date", database)
        return False
    return True


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


def version(folder: Path) -> str:
    """Changes when the stored views need to."""
    shapes = sorted(file.name for table in TABLES for file in (folder / table).glob(f"{SHAPES}*.parquet"))
    return digest(_script(folder, ""), shapes)


def _script(folder: Path, pattern: str) -> str:
    script = ["create schema if not exists stored"]
    for table in TABLES:
        files = f"{literal(glob.escape(str(folder / table)) + '/')} || {pattern}"
        options = f"union_by_name = {table != 'runs'}, hive_partitioning = false"
        script.append(f"create or replace view stored.{table} as select * from read_parquet({files}, {options})")
    for name in ("standing", "newest_backtest"):
        script.append(f"create or replace view stored.{name} as\n{statement(f'stored/{name}')}")
    script += [f"create or replace view {view} as\n{statement(f'views/{view}')}" for view in VIEWS]
    return ";\n".join([*script, statement("macros")])
