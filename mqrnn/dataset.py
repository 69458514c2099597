"""A user's table, checked and laid on its time grid."""

import hashlib
from dataclasses import dataclass
from datetime import date, datetime
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from mqrnn.checks import check_absent_rows, check_keys, read_columns
from mqrnn.config import Columns
from mqrnn.errors import InputError
from mqrnn.grid import Grid, find_grid, read_times


def slot(column: str) -> str:
    """The name under which a covariate is kept, clear of our own columns and of Polars' patterns."""
    return f"input:{column}"


@dataclass(frozen=True)
class Dataset:
    """Series are numbered in the order of their ids, and `rows` has every step of each, in order."""

    columns: Columns
    grid: Grid
    ids: pl.DataFrame  # one row a series; no columns where the table is a single series
    series: pl.DataFrame  # series, first (step), and the static columns
    rows: pl.DataFrame  # series, step, target, level, present, complete, and the known and past columns
    last: int  # the last step that has a target

    def origin(self, time: str | date | datetime | None) -> int:
        """The step at `time`, by default the last one observed."""
        if time is None:
            return self.last
        step, first = self.grid.step(time), self.first
        if not first <= step <= self.last:
            raise InputError(
                f"the origin {time} is outside the target's history, {self.grid.time(first)} to "
                f"{self.grid.time(self.last)}"
            )
        return step

    @property
    def first(self) -> int:
        return int(self.series["first"].to_numpy().min())

    def label(self, series: int) -> str:
        return ", ".join(f"{name}={self.ids[name][series]!r}" for name in self.ids.columns) or "the series"

    def summary(self) -> dict[str, Any]:
        observed = self.rows["target"].drop_nulls()
        return {
            "series": self.series.height,
            "rows": int(self.rows["present"].sum()),
            "first": self.grid.time(self.first).isoformat(),
            "last": self.grid.time(self.last).isoformat(),
            "frequency": self.grid.frequency,
            "target_sum": observed.sum(),
            "observed": len(observed),
            "absent_rows": self.rows.filter(~pl.col("present"), pl.col("step") <= self.last).height,
            "future_rows": self.rows.filter("present", pl.col("step") > self.last).height,
        }

    def roles(self) -> dict[str, str]:
        """How each covariate was read."""
        schema = {**self.rows.schema, **self.series.schema}
        return {
            role: ", ".join(f"{name} ({'category' if schema[slot(name)] == pl.String else 'number'})" for name in names)
            for role in ("known", "past", "static")
            if (names := getattr(self.columns, role))
        }

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the values, whatever the order of the source's rows and columns."""
        digest = hashlib.sha256()
        for column in (*self.ids, *self.series, *self.rows.drop("level")):
            if column.dtype.is_numeric() or column.dtype == pl.Boolean:
                digest.update(column.cast(pl.Float64).to_numpy().tobytes())
            else:
                digest.update(column.cast(pl.String).fill_null("\0").str.join("\n").item().encode())
        return digest.hexdigest()[:16]


def build_dataset(frame: pl.DataFrame, columns: Columns, grid: Grid | None = None) -> Dataset:
    """Check `frame` and lay it on `grid`, by default the one that its times show."""
    table = read_columns(frame, columns)
    times = read_times(frame[columns.time], grid.timezone if grid else columns.timezone)
    grid = grid or find_grid(times, columns.frequency, columns.timezone)
    ids, numbers = _number_series(frame, columns.id)
    active = table[columns.active] if columns.active else pl.repeat(True, frame.height, eager=True)
    rows = pl.DataFrame(
        {"series": numbers, "step": grid.steps(times), "target": table[columns.target], "active": active}
        | {slot(name): table[name] for name in (*columns.known, *columns.past, *columns.static)}
    ).sort("series", "step")

    last = rows.select(pl.col("step").filter(pl.col("target").is_not_null()).max()).item()
    if last is None:
        raise InputError(f"the target column {columns.target!r} has no values")
    static = [slot(name) for name in columns.static]
    series = rows.group_by("series", maintain_order=True).agg(
        pl.col(static).drop_nulls().first(), first=pl.col("step").first(), end=pl.col("step").last()
    )
    sparse = Dataset(columns, grid, ids, series, rows, last)
    check_keys(sparse, rows.select(static))
    if columns.missing == "zero":
        series = series.with_columns(pl.col("end").clip(lower_bound=last))
    check_absent_rows(sparse, int((series["end"] - series["first"] + 1).sum()))
    return Dataset(columns, grid, ids, series.drop("end"), _fill(rows.drop(static), series, columns, last), last)


def _number_series(frame: pl.DataFrame, names: list[str]) -> tuple[pl.DataFrame, pl.Series]:
    if not names:
        return pl.DataFrame(), pl.zeros(frame.height, pl.Int64, eager=True)
    keys = frame[names]
    ids = keys.unique().sort(names)
    numbers = keys.join(ids.with_row_index("run_id"), on=names, how="left", maintain_order="left")["run_id"]
    return ids, numbers.cast(pl.Int64)  # run_id is a name that no id column may have


def _fill(rows: pl.DataFrame, series: pl.DataFrame, columns: Columns, last: int) -> pl.DataFrame:
    """Give every step a row. Covariates carry forward, so that they do not tell which rows were absent."""
    known = [slot(name) for name in columns.known]
    carried = [*known, *map(slot, columns.past), "active"]
    rows = rows.with_columns(present=True, complete=pl.all_horizontal(True, *(pl.col(n).is_not_null() for n in known)))
    lengths = (series["end"] - series["first"] + 1).to_numpy()
    if lengths.sum() > rows.height:
        shift = series["first"].to_numpy() - (lengths.cumsum() - lengths)
        steps = np.arange(lengths.sum()) + shift.repeat(lengths)
        full = pl.DataFrame({"series": np.arange(series.height).repeat(lengths), "step": steps})
        rows = full.join(rows, on=["series", "step"], how="left", maintain_order="left")
    rows = rows.with_columns(
        pl.col([name for name in carried if rows[name].null_count()]).forward_fill().over("series"),
        pl.col("present", "complete").fill_null(False),
    )
    target = pl.col("target")
    if columns.missing == "zero":
        target = pl.when(~pl.col("present") & (pl.col("step") <= last)).then(0.0).otherwise(target)
    rows = rows.with_columns(target=pl.when(pl.col("active").fill_null(True)).then(target)).drop("active")
    total, count = pl.col("target").fill_null(0).cum_sum(), pl.col("target").cum_count()
    return rows.with_columns(level=total.over("series") / count.over("series"))
