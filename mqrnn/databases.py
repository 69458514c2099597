"""The user's own databases: PostgreSQL through ADBC, and DuckDB files. A URL's password reaches no message."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import duckdb
import pyarrow as pa

from mqrnn.errors import InputError, ServiceError
from mqrnn.relations import brief, connect, literal, quote

POSTGRES = ("postgresql://", "postgres://")
PASSWORD = re.compile(r"://[^:/]*:(.*)@|password=([^&]*)")


class Session:
    """One transaction, with the same calls on both engines."""

    def __init__(self, cursor: Any) -> None:
        self.cursor, self.postgres = cursor, not isinstance(cursor, duckdb.DuckDBPyConnection)

    def execute(self, sql: str) -> None:
        self.cursor.execute(sql)

    def column(self, sql: str) -> list[Any]:
        self.execute(sql)
        return [row[0] for row in self.cursor.fetchall()]

    def read(self, sql: str) -> pa.RecordBatchReader:
        if not self.postgres:
            return self.cursor.sql(sql).to_arrow_reader()
        self.execute(sql)
        return self.cursor.fetch_record_batch()

    def stage(self, name: str, rows: pa.RecordBatchReader) -> None:
        """Make `rows` the temporary table `name`."""
        if self.postgres:
            self.cursor.adbc_ingest(name, rows, mode="replace", temporary=True)
        else:
            self.cursor.register("arriving", rows)
            self.execute(f"create or replace temporary table {quote(name)} as from arriving")


def describe(url: str) -> str:
    """A URL without its user, password and parameters."""
    return re.sub(r"//.*@", "//", url).partition("?")[0]


@contextmanager
def open_database(url: str, folder: Path, writable: bool) -> Iterator[Session]:
    """Commit when the block ends. A fault of the connection is a ServiceError, and one of the SQL an InputError."""
    expanded = re.sub(r"\$\{(\w+)\}", _variable, url)
    if expanded.startswith(POSTGRES):
        with _postgres(expanded, writable) as session:
            yield session
    elif "://" in expanded:
        raise InputError(f"{describe(expanded)} is neither a postgresql:// URL nor the path of a DuckDB file")
    else:
        with _duckdb(folder / Path(expanded).expanduser(), writable) as session:
            yield session


def _variable(match: re.Match[str]) -> str:
    if match[1] not in os.environ:
        raise InputError(f"the config uses ${{{match[1]}}}, but that environment variable is not set")
    return os.environ[match[1]]


@contextmanager
def _postgres(url: str, writable: bool) -> Iterator[Session]:
    from adbc_driver_manager import Error, ProgrammingError
    from adbc_driver_postgresql import dbapi

    timeout = "" if "connect_timeout" in url else f"{'&' if '?' in url else '?'}connect_timeout=20"
    try:
        with dbapi.connect(url + timeout) as connection, connection.cursor() as cursor:
            cursor.execute("set local lock_timeout = '20s'" if writable else "set transaction read only")
            yield Session(cursor)
            connection.commit()
    except (Error, pa.ArrowException, OSError) as error:
        message = " ".join(str(error).split("Query was")[0].split())
        secrets = [secret for match in PASSWORD.findall(url) for secret in match if secret]
        # libpq quotes the pieces of a URL that it cannot parse.
        for piece in (piece for secret in secrets for piece in (secret, unquote(secret), *re.split(r"[@/:?]", secret))):
            message = message.replace(piece, "***") if piece else message
        mistake = isinstance(error, ProgrammingError) and (error.sqlstate or "").startswith(("42", "22", "25"))
        raise (InputError if mistake else ServiceError)(f"{describe(url)}: {message}") from None


@contextmanager
def _duckdb(file: Path, writable: bool) -> Iterator[Session]:
    if not (file.parent.is_dir() if writable else file.is_file()):
        raise InputError(f"{file.parent if writable else file} does not exist")
    # A new file gets the oldest storage version, so that an analyst's older DuckDB opens it.
    options = "read_only" if not writable else "type duckdb" if file.exists() else "storage_version 'v1.0.0'"
    try:
        with connect() as connection:
            connection.execute(f"attach {literal(str(file))} as mqrnn_database ({options}); use mqrnn_database; begin")
            yield Session(connection)
            connection.commit()
    except duckdb.Error as error:
        unavailable = isinstance(error, duckdb.IOException | duckdb.TransactionException) or "conflict" in str(error)
        raise (ServiceError if unavailable else InputError)(f"{file}: {brief(error)}") from None
