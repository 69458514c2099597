"""Access to DuckDB and to the statements in sql/."""

import glob
import tempfile
import uuid
from importlib.resources import files
from pathlib import Path

import duckdb
import polars as pl

from mqrnn.tables import Table

MEMORY_LIMIT = "1GB"  # past which DuckDB spills to disk


def connect(spill: Path | None = None) -> duckdb.DuckDBPyConnection:
    """An in-memory database that downloads no extensions and reads times the same on every machine."""
    config: dict[str, str | bool | int | float | list[str]] = {
        "autoinstall_known_extensions": False,
        "python_enable_replacements": False,
        "temp_directory": str((spill or Path(tempfile.gettempdir())) / f"duckdb-{uuid.uuid4().hex}"),
    }
    connection = duckdb.connect(
        config=config | ({"memory_limit": MEMORY_LIMIT, "threads": _threads()} if spill else {})
    )
    return connection.execute("set timezone = 'UTC'; set enable_progress_bar = false")


def _threads() -> int:
    """Each thread needs its share of the memory limit."""
    return min(pl.thread_pool_size(), 4)


def statement(name: str) -> str:
    return (files("mqrnn.sql") / f"{name}.sql").read_text(encoding="utf-8")


def relation(name: str, **tables: pl.DataFrame | Table) -> pl.DataFrame:
    """Run sql/<name>.sql over the given tables."""
    with connect() as connection:
        for table, rows in tables.items():
            attach(connection, table, rows)
        return fetch(connection, statement(name))


def attach(connection: duckdb.DuckDBPyConnection, name: str, rows: pl.DataFrame | Table) -> None:
    if isinstance(rows, Table) and all(isinstance(part, Path) for part in rows.parts):
        paths = [glob.escape(str(part)) for part in rows.parts]
        connection.read_parquet(paths, hive_partitioning=False).create_view(name)
    else:
        connection.register(name, rows.collect() if isinstance(rows, Table) else rows)


def fetch(connection: duckdb.DuckDBPyConnection, sql: str) -> pl.DataFrame:
    result = connection.sql(sql)
    return pl.DataFrame(None if result is None else result.pl())


def quote(identifier: str) -> str:
    return '"' + identifier.replace('"', '""') + '"'


def literal(text: str) -> str:
    """For views and ATTACH, which take no parameters."""
    return "'" + text.replace("'", "''") + "'"


def brief(error: duckdb.Error) -> str:
    """The cause, without DuckDB's list of options and its echo of the statement."""
    return " ".join(str(error).split("\n\n")[0].partition("Possible ")[0].split())
