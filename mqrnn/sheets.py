"""Finds the table in a CSV file or a workbook, below any title, and reads its cells as text."""

import csv
import gzip
import itertools
import logging
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.csv

from mqrnn.config import Reading
from mqrnn.errors import AmbiguousError, InputError, suggestion

TEXT_FILES, WORKBOOKS = (".csv", ".tsv", ".txt", ".csv.gz", ".tsv.gz"), (".xlsx", ".xlsm")
SEPARATORS = ";\t|,"  # on a tie the first wins, since commas also come in numbers and in headers
HEAD_ROWS, MAX_COLUMNS, BLOCK_BYTES = 60, 20_000, 1 << 23
MAX_RAGGED_ROWS = 1_000_000

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Sheet:
    cells: pa.RecordBatchReader
    separator: str | None  # None in a workbook
    name: str | None = None


def read_sheet(file: Path, reading: Reading, wanted: list[str]) -> Sheet:
    """The columns whose names match `wanted`, but for case and spaces, take the spelling there."""
    return (_read_workbook if file.name.lower().endswith(WORKBOOKS) else _read_text)(file, reading, wanted)


def respell(names: list[str], wanted: list[str]) -> list[str]:
    spellings = {_folded(name): name for name in wanted if name not in names}
    return [name if name in wanted else spellings.get(_folded(name), name) for name in names]


def _read_text(file: Path, reading: Reading, wanted: list[str]) -> Sheet:
    opener: Any = gzip.open if file.suffix.lower() == ".gz" else open
    try:
        with opener(file, "rt", encoding=reading.encoding, newline="") as stream:
            lines = [line.removeprefix("\ufeff") for line in itertools.islice(stream, HEAD_ROWS)]
        separator = max(SEPARATORS, key=lambda mark: _agreement(list(csv.reader(lines, delimiter=mark))))
    except UnicodeError:
        raise _undecodable(file, reading) from None
    except (csv.Error, OSError, EOFError) as error:
        raise InputError(f"cannot read {file.name}: {error}") from None
    if any("\0" in line for line in lines):
        raise _undecodable(file, reading)
    parser = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    head, ends = zip(*[(row, parser.line_num) for row in parser] or [([], 0)], strict=True)
    top = _find_header(file, list(head), wanted)
    names = _names(file, _trimmed(head[top]), wanted)
    widths = Counter(len(row) for row in head[top + 1 :] if len(row) >= len(names))
    batches = _batches(
        file, reading, separator, ends[top], names, max(widths, key=widths.__getitem__, default=len(names))
    )
    schema = pa.schema(dict.fromkeys(names, pa.string()))
    return Sheet(pa.RecordBatchReader.from_batches(schema, batches if head[top + 1 :] else []), separator)


def _batches(
    file: Path, reading: Reading, separator: str, skip: int, names: list[str], width: int
) -> Iterator[pa.RecordBatch]:
    """Rows have `width` fields as a rule. One may have more if they are empty, or fewer if those columns are."""
    ragged: list[str] = []

    def set_aside(row: Any) -> str:
        if row.actual_columns == 1 and not re.match(r"\W*(\d|$)", row.text):
            log.warning("%s: the note %r is not read", file.name, row.text[:60])
        elif row.text.strip(f" {separator}"):
            ragged.append(row.text)
        return "skip" if len(ragged) < MAX_RAGGED_ROWS else "error"

    fields, used = [str(number) for number in range(width)], 0
    try:
        for batch in pyarrow.csv.open_csv(
            file,
            pyarrow.csv.ReadOptions(
                use_threads=False,
                block_size=BLOCK_BYTES,
                skip_rows=skip,
                column_names=fields,
                encoding=reading.encoding,
            ),
            pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True, invalid_row_handler=set_aside),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(fields, pa.string())),
        ):
            used = next(
                (n + 1 for n in reversed(range(used, width)) if "".join(batch[n].unique().to_pylist()).strip()), used
            )
            if used > len(names):
                raise InputError(f"{file.name} has rows with more fields than the {len(names)} of its header")
            yield batch.select(range(len(names))).rename_columns(names)
    except (pa.ArrowInvalid, UnicodeError, OSError) as error:
        undecodable = isinstance(error, UnicodeError) or "UTF8" in str(error)
        raise _undecodable(file, reading) if undecodable else InputError(f"cannot read {file.name}: {error}") from None
    rows = list(csv.reader(ragged, delimiter=separator))
    for row in rows:
        if len(row) < (used or len(names)) or len(_trimmed(row)) > len(names):
            raise InputError(
                f"{file.name} has {len(names)} columns, but {len(row)} in the row {separator.join(row)[:80]!r}"
            )
    yield pa.record_batch(
        [pa.array([[*row, *[""] * width][n] for row in rows], pa.string()) for n in range(len(names))], names
    )


def _undecodable(file: Path, reading: Reading) -> InputError:
    return InputError(
        f"{file.name} is not in the encoding {reading.encoding}. Set the right one under [data], or give it to "
        'init as --encoding: encoding = "cp1252" for most Western European files, or "utf-16"'
    )


def _trimmed(row: list[str]) -> list[str]:
    return row[: max((n + 1 for n, cell in enumerate(row) if cell.strip()), default=0)]


def _read_workbook(file: Path, reading: Reading, wanted: list[str]) -> Sheet:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_path(file)
        if reading.sheet and reading.sheet not in book.sheet_names:
            raise InputError(f"{file.name} has no sheet {reading.sheet!r}{suggestion(reading.sheet, book.sheet_names)}")
        sheets = [
            book.get_sheet_by_name(name, load_merged_cells=True)
            for name in ([reading.sheet] if reading.sheet else book.sheet_names)
        ]
    except CalamineError as error:
        raise InputError(f"cannot read {file.name}: {error}") from None
    heads = {sheet: [[_text(cell) for cell in row] for row in sheet.to_python(nrows=HEAD_ROWS)] for sheet in sheets}
    matches = {sheet: max((_matches(row, wanted) for row in head), default=-1) for sheet, head in heads.items()}
    fitting = [sheet for sheet in sheets if matches[sheet] == max(matches.values())]
    fitting.sort(key=lambda sheet: -sheet.height * sheet.width)
    # Notes and contents pages are small beside the data.
    if len(fitting) > 1 and (wanted or 4 * fitting[1].height * fitting[1].width > fitting[0].height * fitting[0].width):
        raise AmbiguousError(f"{file.name} has several sheets", "sheet", [sheet.name for sheet in fitting])
    top = _find_header(file, heads[fitting[0]], wanted)
    columns = list(zip(*_unmerged(fitting[0], top), strict=True))
    names = _names(file, [_text(column[0]) for column in columns], wanted)
    cells = pa.table([pa.array(map(_text, column[1:]), pa.string()) for column in columns], names)
    return Sheet(cells.to_reader(), None, fitting[0].name if len(book.sheet_names) > 1 else None)


def _unmerged(sheet: Any, header: int) -> list[list[object]]:
    """The rows from the header on, with a label that is merged down over several rows in each of them."""
    rows, (top, left) = sheet.to_python()[header:], sheet.start
    top += header
    for (start, column), (end, _) in sheet.merged_cell_ranges or []:
        if top < start < top + len(rows) and left <= column < left + len(rows[0]):
            for row in rows[start - top + 1 : end - top + 1]:
                row[column - left] = rows[start - top][column - left]
    return list(rows)


def _text(cell: object) -> str:
    if isinstance(cell, datetime):  # a workbook keeps times as fractions of a day, which miss the second
        return datetime.fromtimestamp(round((cell - datetime(1970, 1, 1)).total_seconds()), UTC).isoformat()[:19]
    if not isinstance(cell, float):
        return str(cell)
    return str(int(cell)) if cell.is_integer() else re.sub(r"\.\d{3}$", r"\g<0>0", str(cell))  # 1.234 is not 1234


def _agreement(rows: list[list[str]]) -> int:
    """How many rows have the commonest number of fields."""
    return max(Counter(len(row) for row in rows if len(row) > 1).values(), default=0)


def _find_header(file: Path, rows: list[list[str]], wanted: list[str]) -> int:
    """The first row with the wanted names, or else the first that is as full as the rows of the table."""
    matches = [_matches(row, wanted) for row in rows]
    if max(matches, default=0) > 1:
        return matches.index(max(matches))
    filled = [sum(bool(cell.strip()) for cell in row[1:]) for row in rows]  # the corner above row labels may be blank
    if not any(filled):
        raise InputError(f"{file.name} holds no table of two or more columns")
    usual = Counter(filter(None, filled)).most_common(1)[0][0]
    return next(n for n, count in enumerate(filled) if count >= usual and not rows[n][0].strip().endswith(":"))


def _matches(row: list[str], wanted: list[str]) -> int:
    return len({*map(_folded, row)} & {*map(_folded, wanted)})


def _names(file: Path, header: list[str], wanted: list[str]) -> list[str]:
    if len(header) > MAX_COLUMNS:
        raise InputError(f"{file.name} has {len(header):,} columns, past the limit of {MAX_COLUMNS:,}")
    names = respell([" ".join(cell.split()) or f"column{n}" for n, cell in enumerate(header, 1)], wanted)
    counts, distinct = Counter[str](), []
    for name in names:
        counts[key := _folded(name)] += 1
        if counts[key] > 1 and key in map(_folded, wanted):
            raise InputError(f"{file.name} has more than one column named {name!r}; rename all but one")
        distinct.append(name if counts[key] == 1 else f"{name} ({counts[key]})")
    if distinct != names:
        log.warning("%s: columns that repeat a name are numbered, as (2), (3) and so on", file.name)
    return distinct


def _folded(name: str) -> str:
    return " ".join(name.split()).casefold()
