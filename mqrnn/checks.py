"""What a table must satisfy. Each refusal names the column, the series and the time."""

import polars as pl

from mqrnn.config import Columns
from mqrnn.errors import InputError, suggestion
from mqrnn.relations import quote
from mqrnn.shards import Shard

MAX_FILLED_ROWS = 50_000_000  # of one shard, unless the rows given are as many
MAX_MAGNITUDE = 1e30  # the network computes in float32


def check_names(wanted: list[str], found: list[str]) -> None:
    for name in wanted:
        if name not in found:
            raise InputError(f"the data has no column {name!r}{suggestion(name, found)}")


def check_filled(frame: pl.DataFrame, columns: Columns) -> None:
    for role, names in (("id", columns.id), ("time", columns.times)):
        for name in (name for name in names if name in frame and frame[name].null_count()):
            raise InputError(
                f"the {role} column {name!r} is empty in {_first_row(frame, columns, frame[name].is_null())}"
            )


def read_columns(frame: pl.DataFrame, columns: Columns) -> dict[str, pl.Series]:
    """Return numbers as Float64, with null for NaN, and categories as text."""
    target = frame[columns.target]
    if not (target.dtype.is_numeric() or target.is_null().all()):
        text = target.cast(pl.String, strict=False)
        wrong = text.is_not_null() & text.cast(pl.Float64, strict=False).is_null()
        where = f", such as {text.filter(wrong)[0]!r} in {_first_row(frame, columns, wrong)}" if wrong.any() else ""
        raise InputError(f"the target column {columns.target!r} needs numbers but holds {target.dtype} values{where}")

    table = {columns.target: read_numbers(frame, columns, columns.target)}
    for name in columns.covariates:
        dtype = frame[name].dtype
        if dtype in (pl.String, pl.Categorical, pl.Enum, pl.Boolean) or name in columns.id:
            table[name] = frame[name].cast(pl.String)
        elif dtype.is_numeric() or dtype == pl.Null:
            table[name] = read_numbers(frame, columns, name)
        else:
            raise InputError(f"column {name!r} holds {dtype} values; a covariate needs numbers, text or booleans")
    if columns.active:
        active = frame[columns.active]
        if active.dtype != pl.Boolean and not (active.dtype.is_numeric() and ((active == 0) | (active == 1)).all()):
            raise InputError(f"the active column {columns.active!r} needs true and false but holds {active.dtype}")
        table[columns.active] = active.cast(pl.Boolean)
    return table


def read_numbers(frame: pl.DataFrame, columns: Columns, name: str) -> pl.Series:
    values = frame[name].cast(pl.Float64).fill_nan(None)
    if (wrong := values.abs() > MAX_MAGNITUDE).any():
        raise InputError(
            f"column {name!r} has {values.filter(wrong)[0]} in {_first_row(frame, columns, wrong)}; "
            f"a number must be finite and within ±{MAX_MAGNITUDE:g}, or left empty"
        )
    return values


def check_static(data: Shard, static: pl.DataFrame) -> None:
    for name, column in zip(data.columns.static, static, strict=True):
        expected = data.series[column.name].gather(data.rows["series"])
        if (changed := (column != expected).arg_true()).len():
            row = data.rows.row(changed[0], named=True)
            raise InputError(
                f"the static column {name!r} changes from {expected[changed[0]]!r} to {column[changed[0]]!r} for "
                f"{data.label(row['series'])} at {data.grid.time(row['step'])}; list it under known or past"
            )


def check_repeats(data: Shard) -> None:
    columns = data.columns
    repeated = data.rows.select("series", "step").filter(pl.col("series").diff() == 0, pl.col("step").diff() == 0)
    if repeated.height:
        examples = repeated.unique(maintain_order=True).head(3).rows()
        keys, target = ", ".join(map(quote, [*columns.id, *columns.times])), quote(columns.target)
        clocks = "If the clocks went back then, set timezone. " * (
            data.grid.tick == "second" and not data.grid.timezone
        )
        raise InputError(
            f"{repeated.height:,} row(s) repeat a series and time: "
            f"{'; '.join(f'{data.label(series)} at {data.grid.time(step)}' for series, step in examples)}. "
            f'If another column tells them apart, add it to id. {clocks}To combine them, set aggregate = "sum" or '
            f'"mean", or use the query: select {keys}, sum({target}) as {target} from source group by all'
        )


def check_absent_rows(data: Shard, last: int) -> None:
    """Refuse gaps in the history unless `missing` says what they mean, and more gaps than fit in memory."""
    _, first, end = data.spans
    filled = int(((end.clip(min=last) if data.columns.missing == "zero" else end) - first + 1).sum())
    if filled > max(MAX_FILLED_ROWS, 2 * data.rows.height):
        raise InputError(
            f"filling every {data.grid.frequency} step from {data.grid.time(first.min())} would turn "
            f"{data.rows.height:,} rows into {filled:,}, past the limit of {MAX_FILLED_ROWS:,} at a time; "
            f"look for a mistyped time in {data.columns.time!r}, or set frequency and aggregate"
        )
    if data.columns.missing is None and filled > data.rows.height:
        step = pl.col("step")
        gaps = data.rows.filter(pl.col("series").diff(-1) == 0, step.diff(-1) < -1, step < last)
        if gaps.height:
            raise InputError(
                f"rows are absent, first for {data.label(gaps['series'][0])} at {data.grid.time(gaps['step'][0] + 1)}. "
                'Set missing = "zero" if an absent row means that nothing was sold, or missing = "unknown" if not'
            )


def _first_row(frame: pl.DataFrame, columns: Columns, where: pl.Series) -> str:
    row = frame.row(where.arg_true()[0], named=True)
    keys = [name for name in (*columns.id, *columns.times, columns.target) if row.get(name) is not None]
    return f"the row with {', '.join(f'{name}={row[name]}' for name in keys) or 'no id, time or target'}"
