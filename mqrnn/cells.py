"""Gives the columns of text files and workbooks their types, in DuckDB, so that a large file can spill."""

import logging
import re
from pathlib import Path

import duckdb
import polars as pl

from mqrnn import amounts
from mqrnn.config import Columns, Reading
from mqrnn.dates import parse_times
from mqrnn.errors import InputError
from mqrnn.relations import fetch, literal, quote
from mqrnn.sheets import Sheet, read_sheet

BLANKS = r"[\s\x{a0}\x{200b}]+"
NO_VALUE = r"('na', 'n/a', '#n/a', 'nan', 'null', 'none', '-', '–', '—', '\n')"
INTEGER = r"^(0|-?[1-9]\d{0,17})$"
TIMESTAMP = r"^\d{4}-\d\d-\d\d([ T]([01]\d|2[0-3]):\d\d(:\d\d(\.\d+)?)?)?"
# A column takes the first type that spells all of its values, so 007 stays text.
TYPES = {
    "bigint": INTEGER,
    "boolean": "(?i)^(true|false)$",
    "date": r"^\d{4}-\d\d-\d\d$",
    "timestamp": TIMESTAMP + "$",
    "timestamptz": TIMESTAMP + r"(Z|[+-]\d\d(:?\d\d)?)$",
}
TOTAL = re.compile(r"(grand |sub)?totals?:?|sum(me)?:?|gesamt", re.IGNORECASE)
MARGIN_ROWS = 30

log = logging.getLogger(__name__)


class Cells:
    """The rows of some files, as a DuckDB table of trimmed text."""

    def __init__(
        self, connection: duckdb.DuckDBPyConnection, name: str, files: list[Path], reading: Reading, wanted: list[str]
    ) -> None:
        self.connection, self.name, self.table = connection, name, quote(f"{name} as text")
        self.file = files[-1].name
        self.names: list[str] = []
        for file in files:
            self.sheet = read_sheet(file, reading, wanted)
            self._append(self.sheet)

    def examples(self, name: str) -> pl.Series:
        """A value of each shape, such as 11.01, which is all that decides whether a column is numbers."""
        shape = f"translate({quote(name)}, '23456789', '11111111')"
        sql = f"select min({quote(name)}) from {self.table} where lower({quote(name)}) not in {NO_VALUE}"
        return fetch(self.connection, f"{sql} group by {shape} order by 1").to_series().alias(name)

    def find_decimal(self, names: list[str]) -> str:
        if self.sheet.separator is None:
            return "."
        return amounts.find_decimal([self.examples(name) for name in names], self.sheet.separator)

    def drop_margins(self, label: str, dated: bool) -> None:
        """Leave out notes under the header, and totals and notes at the end. `label` is a row's time or id."""
        for end in ("asc", "desc"):
            rows = self.connection.sql(f"select rowid, * from {self.table} order by rowid {end} limit {MARGIN_ROWS}")
            margin = []
            for number, *cells in rows.fetchall():
                time, texts = cells[self.names.index(label)], list(filter(None, cells))
                total = end == "desc" and any(map(TOTAL.fullmatch, texts[:2]))
                if dated and re.search(r"\d", time or "") and not re.match(r"[^\W\d][\w ]*: ", time):
                    break
                note = len(texts) == 1 or (end == "asc" and (time or not re.search(r"\d", "".join(texts))))
                if not (total or (dated and note)):
                    break
                margin.append((number, " ".join(texts[: 1 + total])))
            if 0 < len(margin) < len(rows):
                self.connection.execute(
                    f"delete from {self.table} where rowid in ?", [[number for number, _ in margin]]
                )
                shown = ", ".join(repr(text[:30]) for _, text in margin[:3]) + ", …" * (len(margin) > 3)
                log.warning("%s: %d row(s) of notes or totals are not read: %s", self.file, len(margin), shown)

    def create_view(self, columns: Columns, decimal: str | None, query: str | None) -> None:
        """The typed view under the source's name. Without a query, the time stays text for `read_stamps`."""
        text = [*columns.id, *columns.times]
        decimal = decimal or self.find_decimal([name for name in self.names if name not in text])
        typed = []
        for name in self.names:
            if name in columns.id:  # 1.10 and 1.1 are two items, and NA is a country
                odd = f"select 1 from {self.table} where not regexp_matches({quote(name)}, {literal(INTEGER)}) limit 1"
                typed.append(quote(name) + "::bigint" * fetch(self.connection, odd).is_empty())
            elif name in text:
                mended = query is None or "strptime" in query.lower() or name != columns.time
                typed.append(quote(name) if mended else self._time(name, columns.time_format))
            else:
                numeric = name in (*columns.known, *columns.past, columns.target)
                typed.append(self._typed(name, decimal, numeric and name not in (query or "")))
        selected = ", ".join(f"{sql} as {quote(name)}" for sql, name in zip(typed, self.names, strict=True))
        self.connection.execute(f"create or replace view {quote(self.name)} as select {selected} from {self.table}")

    def _append(self, sheet: Sheet) -> None:
        names = sheet.cells.schema.names
        if not self.names:
            self.connection.execute(f"create table {self.table} ({', '.join(f'{quote(n)} text' for n in names)})")
            self.names = list(names)
        for name in (name for name in names if name.lower() not in map(str.lower, self.names)):
            self.connection.execute(f"alter table {self.table} add column {quote(name)} text")
            self.names.append(name)
        cell = f"regexp_replace(nfc_normalize(columns(*)), '^{BLANKS}|{BLANKS}$', '', 'g')"
        trimmed = f"select nullif({cell}, '') as '\\0' from batch"
        header = " and ".join(f"{quote(name)} is not distinct from {literal(name)}" for name in names[:20])
        for batch in sheet.cells:  # spreadsheets save empty rows as commas, and joined files repeat their header
            self.connection.register("batch", batch)
            rows = f"from ({trimmed}) where concat(*columns(*)) != '' and not ({header})"
            self.connection.execute(f"insert into {self.table} by name {rows}")
            self.connection.unregister("batch")

    def _time(self, name: str, time_format: str | None) -> str:
        """Times are read before a query, so that it can join and filter on them."""
        text = (
            fetch(self.connection, f"select distinct {quote(name)} from {self.table} order by 1")
            .to_series()
            .drop_nulls()
        )
        if text.str.contains(r"^\d+$").all() and not time_format:  # years, or keys that the query knows how to read
            return self._typed(name, ".", False)
        times = parse_times(text, time_format)
        self.connection.register("spellings", pl.DataFrame({"text": text, "time": times}))
        column = f"{self.table}.{quote(name)}"
        self.connection.execute(
            f"update {self.table} set {quote(name)} = time::text from spellings where {column} = text"
        )
        zoned = getattr(times.dtype, "time_zone", None)
        return f"{quote(name)}::{'date' if times.dtype == pl.Date else 'timestamptz' if zoned else 'timestamp'}"

    def _typed(self, name: str, decimal: str, strict: bool) -> str:
        values = self.examples(name)
        text = f"(case when lower({quote(name)}) not in {NO_VALUE} then {quote(name)} end)"
        for kind, pattern in TYPES.items():
            if values.str.contains(pattern).all():
                return f"{text}::{kind}"
        if self.sheet.separator is None:  # a workbook's number cells have a point, whatever its text cells have
            marks = (decimal, amounts.OTHER[decimal])
            decimal = next((mark for mark in marks if values.str.contains(amounts.pattern(mark)).all()), decimal)
        numbers = values.str.contains(amounts.pattern(decimal))
        if numbers.all():
            return amounts.number_sql(text, decimal, values)
        # A price with a stray word would otherwise be read as categories.
        share = f"select avg(regexp_matches({text}, '^[^a-zA-Z]*\\d[\\d.,]*( \\S+|\\W*)$')::int) from {self.table}"
        if strict and fetch(self.connection, share).item() > 0.5:
            raise InputError(
                f"column {name!r} holds numbers, but also {values.filter(~numbers)[0]!r}; write plain numbers with "
                f"{decimal!r} as the decimal mark, or name the column in a query to read it as text"
            )
        return quote(name)
