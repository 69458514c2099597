"""Access to DuckDB and to the statements in sql/."""

from importlib.resources import files

import duckdb
import polars as pl


def connect() -> duckdb.DuckDBPyConnection:
    """An in-memory database that downloads no extensions and reads times the same on every machine."""
    connection = duckdb.connect(config={"autoinstall_known_extensions": False, "python_enable_replacements": False})
    return connection.execute("set timezone = 'UTC'; set enable_progress_bar = false")


def statement(name: str) -> str:
    return (files("mqrnn.sql") / f"{name}.sql").read_text(encoding="utf-8")


def relation(name: str, **tables: pl.DataFrame) -> pl.DataFrame:
    """Run sql/<name>.sql over the given tables."""
    with connect() as connection:
        for table, frame in tables.items():
            connection.register(table, frame)
        return fetch(connection, statement(name))


def fetch(connection: duckdb.DuckDBPyConnection, sql: str) -> pl.DataFrame:
    result = connection.sql(sql)
    return pl.DataFrame(None if result is None else result.pl())


def quote(identifier: str) -> str:
    return '"' + identifier.replace('"', '""') + '"'


def literal(text: str) -> str:
    """For views and ATTACH, which take no parameters."""
    return "'" + text.replace("'", "''") + "'"


def brief(error: duckdb.Error) -> str:
    """The cause, without DuckDB's list of reader options and its echo of the statement."""
    text = str(error)
    if "Error when sniffing" in text:
        return "its rows differ in their number of comma-separated fields, or in their line ends"
    return " ".join(text.split("\n\n")[0].partition("Possible ")[0].split())
