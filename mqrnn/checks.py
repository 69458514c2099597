"""What a table must satisfy. Each refusal names the column, the series and the time."""

from typing import TYPE_CHECKING

import polars as pl

from mqrnn.config import Columns, suggestion
from mqrnn.errors import InputError
from mqrnn.relations import quote

if TYPE_CHECKING:
    from mqrnn.dataset import Dataset

MAX_FILLED_ROWS = 200_000_000
MAX_MAGNITUDE = 1e30  # the network computes in float32


def check_names(wanted: list[str], found: list[str]) -> None:
    for name in wanted:
        if name not in found:
            raise InputError(f"the data has no column {name!r}{suggestion(name, found)}")


def read_columns(frame: pl.DataFrame, columns: Columns) -> dict[str, pl.Series]:
    """Return numbers as Float64, with null for NaN, and categories as text."""
    check_names(columns.names, frame.columns)
    if frame.is_empty():
        raise InputError("the data has no rows")
    for name in columns.id:
        if frame[name].null_count():
            raise InputError(f"the id column {name!r} is empty in {_first_row(frame, columns, frame[name].is_null())}")
    target = frame[columns.target]
    if not (target.dtype.is_numeric() or target.is_null().all()):
        text = target.cast(pl.String, strict=False)
        wrong = text.is_not_null() & text.cast(pl.Float64, strict=False).is_null()
        where = f", such as {text.filter(wrong)[0]!r} in {_first_row(frame, columns, wrong)}" if wrong.any() else ""
        raise InputError(f"the target column {columns.target!r} needs numbers but holds {target.dtype} values{where}")

    table = {columns.target: _numbers(frame, columns, columns.target)}
    for name in (*columns.known, *columns.past, *columns.static):
        dtype = frame[name].dtype
        if dtype in (pl.String, pl.Categorical, pl.Enum, pl.Boolean) or name in columns.id:
            table[name] = frame[name].cast(pl.String)
        elif dtype.is_numeric() or dtype == pl.Null:
            table[name] = _numbers(frame, columns, name)
        else:
            raise InputError(f"column {name!r} holds {dtype} values; a covariate needs numbers, text or booleans")
    if columns.active:
        active = frame[columns.active]
        if active.dtype != pl.Boolean and not (active.dtype.is_numeric() and ((active == 0) | (active == 1)).all()):
            raise InputError(f"the active column {columns.active!r} needs true and false but holds {active.dtype}")
        table[columns.active] = active.cast(pl.Boolean)
    return table


def check_keys(data: "Dataset", static: pl.DataFrame) -> None:
    """Refuse a repeated (series, time), and a static column that changes within a series."""
    columns, rows = data.columns, data.rows
    repeated = rows.filter(pl.col("series").diff() == 0, pl.col("step").diff() == 0).select("series", "step")
    if repeated.height:
        examples = repeated.unique(maintain_order=True).head(3).rows()
        keys, target = ", ".join(map(quote, [*columns.id, columns.time])), quote(columns.target)
        raise InputError(
            f"{repeated.height:,} row(s) repeat a series and time: "
            f"{'; '.join(f'{data.label(series)} at {data.grid.time(step)}' for series, step in examples)}. "
            "If another column tells them apart, add it to id. To add them up, use the query: "
            f"select {keys}, sum({target}) as {target} from source group by all"
        )
    for name, column in zip(columns.static, static, strict=True):
        expected = data.series[column.name].gather(rows["series"])
        if (changed := (column != expected).arg_true()).len():
            row = changed[0]
            raise InputError(
                f"the static column {name!r} changes from {expected[row]!r} to {column[row]!r} for "
                f"{data.label(rows['series'][row])} at {data.grid.time(rows['step'][row])}; list it under known or past"
            )


def check_absent_rows(data: "Dataset", filled_rows: int) -> None:
    """Refuse gaps in the history unless `missing` says what they mean, and more gaps than fit in memory."""
    if filled_rows > max(MAX_FILLED_ROWS, 2 * data.rows.height):
        raise InputError(
            f"filling every {data.grid.frequency} step from {data.grid.time(data.first)} would turn "
            f"{data.rows.height:,} rows into {filled_rows:,}, past the limit of {MAX_FILLED_ROWS:,}; "
            f"look for a mistyped time in {data.columns.time!r}"
        )
    if data.columns.missing is None:
        step = pl.col("step")
        gaps = data.rows.filter(pl.col("series").diff(-1) == 0, step.diff(-1) < -1, step < data.last)
        if gaps.height:
            raise InputError(
                f"rows are absent, first for {data.label(gaps['series'][0])} at {data.grid.time(gaps['step'][0] + 1)}. "
                'Set missing = "zero" if an absent row means that nothing was sold, or missing = "unknown" if not'
            )


def _numbers(frame: pl.DataFrame, columns: Columns, name: str) -> pl.Series:
    values = frame[name].cast(pl.Float64).fill_nan(None)
    if (wrong := values.abs() > MAX_MAGNITUDE).any():
        raise InputError(
            f"column {name!r} has {values.filter(wrong)[0]} in {_first_row(frame, columns, wrong)}; "
            f"a number must be finite and within ±{MAX_MAGNITUDE:g}, or left empty"
        )
    return values


def _first_row(frame: pl.DataFrame, columns: Columns, where: pl.Series) -> str:
    row = where.arg_true()[0]
    return f"row {row + 1} ({', '.join(f'{name}={frame[name][row]}' for name in (*columns.id, columns.time))})"
