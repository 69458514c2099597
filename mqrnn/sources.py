"""Makes a project's files and databases into DuckDB views."""

import glob
import re
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import duckdb
import polars as pl

from mqrnn.cells import Cells
from mqrnn.config import Data, Database
from mqrnn.databases import open_database
from mqrnn.errors import InputError
from mqrnn.relations import brief, literal, quote
from mqrnn.sheets import TEXT_FILES, WORKBOOKS, respell

PARQUET = (".parquet", ".pq")


def find_files(folder: Path, pattern: str) -> list[Path]:
    if "://" in pattern or pattern.endswith(".duckdb"):
        raise InputError('a database as a source needs its SQL: source = { url = "…", sql = "select …" }')
    path = Path(pattern).expanduser()
    # Path.glob takes no absolute pattern.
    matches = glob.glob(str(path), root_dir=folder, recursive=True)  # noqa: PTH207
    found = [folder / each for each in ([path] if (folder / path).is_file() else sorted(matches))]
    if not found:
        raise InputError(f"no file matches the source {pattern!r} in {folder}")
    if not pattern.lower().endswith(PARQUET + TEXT_FILES + WORKBOOKS):
        raise InputError(f"the source {pattern!r} is none of .parquet, .csv, .tsv and .xlsx")
    return found


def attach_parquet(
    connection: duckdb.DuckDBPyConnection, name: str, files: list[Path], wanted: list[str]
) -> str | None:
    """Return the time zone that the files record, if any."""
    paths = ", ".join(literal(glob.escape(str(file))) for file in files)
    try:
        scan = f"read_parquet([{paths}], union_by_name = true)"
        names = ", ".join(map(quote, respell(connection.sql(f"from {scan}").columns, wanted)))
        connection.execute(f"create view {quote(name)} ({names}) as from {scan}")
    except duckdb.Error as error:
        raise InputError(f"cannot read {files[0].name}: {brief(error)}") from None
    types = pl.scan_parquet(files[0], glob=False).collect_schema().values()
    return next((each.time_zone for each in types if isinstance(each, pl.Datetime) and each.time_zone), None)


@dataclass(frozen=True)
class Sources:
    connection: duckdb.DuckDBPyConnection
    folder: Path
    data: Data
    since: date = date.min  # for a database's SQL

    def attach(self, name: str, source: str | Database, query: str | None) -> str | None:
        """Make `source` the view `name`. Return the time zone that it records, if any."""
        if isinstance(source, Database):
            self._copy(name, source)
            return None
        files = find_files(self.folder, source)
        if source.lower().endswith(PARQUET):
            return attach_parquet(self.connection, name, files, self.data.names)
        cells = Cells(self.connection, name, files, self.data, self.data.names)
        if label := next((each for each in (self.data.time, *self.data.id) if each in cells.names), None):
            cells.drop_margins(label, label == self.data.time)
        cells.create_view(self.data, self.data.decimal, query)
        return None

    def _copy(self, name: str, source: Database) -> None:
        with open_database(source.url, self.folder, writable=False) as session:
            rows = session.read(re.sub(r"\$since\b", f"'{self.since}'", source.sql.strip().rstrip(";")))
            selected = []
            for field, spelt in zip(rows.schema, respell(rows.schema.names, self.data.names), strict=True):
                numeric = (field.metadata or {}).get(b"ADBC:postgresql:typname") == b"numeric"  # which comes as text
                cast = "::text::double" if numeric and spelt not in self.data.id else "::text" if numeric else ""
                selected.append(f"{quote(field.name)}{cast} as {quote(spelt)}")
            self.connection.register("arriving", rows)
            self.connection.execute(f"create table {quote(name)} as select {', '.join(selected)} from arriving")
