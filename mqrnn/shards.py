"""Some of a table's series, small enough for memory, with a row for every step of each."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from mqrnn.config import Columns
from mqrnn.grid import Grid

TABLES = ("ids", "series", "rows")
Integers = NDArray[np.int64]


def slot(column: str) -> str:
    """The name under which a covariate is kept, clear of our own columns and of Polars' patterns."""
    return f"input:{column}"


@dataclass(frozen=True)
class Shard:
    """Series are numbered in the order of their ids, and rows are in the order of series and step."""

    columns: Columns
    grid: Grid
    ids: pl.DataFrame  # one row a series; no columns where the table is a single series
    series: pl.DataFrame  # series, first and end (steps), late, and the static columns
    # series, step, target, active, present, complete, the known and past columns,
    # and the step and value of the newest target so far: latest and level
    rows: pl.DataFrame

    def label(self, series: int) -> str:
        return ", ".join(f"{name}={self.ids[name][series]!r}" for name in self.ids.columns) or "the series"

    def attributes(self, names: list[str]) -> pl.DataFrame:
        """Id and static columns, with one row a series."""
        return pl.DataFrame([self.ids[n] if n in self.ids else self.series[slot(n)].alias(n) for n in names])

    @cached_property
    def spans(self) -> tuple[Integers, Integers, Integers]:
        """Each series' first row, first step and last step."""
        first, end = self.series["first"].to_numpy(), self.series["end"].to_numpy()
        return (end - first + 1).cumsum() - (end - first + 1), first, end

    def at(self, column: pl.Series, series: Integers, steps: Integers | int, carry: bool = False) -> pl.Series:
        """A column of `rows` at these cells. Outside a series it is null, or with `carry` its last value after it."""
        offset, first, end = (bound[series] for bound in self.spans)
        values = column.gather(offset + np.clip(steps, first, end) - first)
        return pl.select(pl.when(pl.Series((steps >= first) & (carry | (steps <= end)))).then(values)).to_series()

    def take(self, series: Integers, steps: range | None = None) -> Self:
        """These series, which are in order, over `steps`. One that ends before those keeps its last row."""
        offset, first, end = (bound[series] for bound in self.spans)
        start, stop = (
            (first, end) if steps is None else (np.clip(steps.start, first, end), end.clip(max=steps.stop - 1))
        )
        lengths = stop - start + 1
        rows = self.rows
        if lengths.sum() < rows.height:
            rows = rows[ranges(offset + start - first, lengths)].with_columns(
                series=np.arange(len(series)).repeat(lengths)
            )
        table = self.series[series].with_columns(series=np.arange(len(series)), first=start, end=stop)
        return replace(self, ids=self.ids[series] if self.ids.width else self.ids, series=table, rows=rows)

    def padded(self, stop: int) -> Self:
        """With absent rows up to step `stop` for the series that end sooner. Their covariates carry forward."""
        offset, first, end = self.spans
        if (end >= stop).all():
            return self
        lengths = end.clip(min=stop) - first + 1
        series, steps = np.arange(len(first)).repeat(lengths), ranges(first, lengths)
        given = pl.Series(steps <= end[series])
        rows = self.rows[offset[series] + np.minimum(steps, end[series]) - first[series]].with_columns(
            pl.when(given).then("target"), pl.col("present", "complete") & given, step=steps
        )
        return replace(self, series=self.series.with_columns(pl.col("end").clip(lower_bound=stop)), rows=rows)

    def keyed(self, series: Integers) -> list[pl.Series]:
        """The id columns for rows that belong to these series."""
        return [column.gather(series) for column in self.ids]

    def begun(self, step: int) -> Integers:
        """The series that have a row by `step`."""
        return np.flatnonzero(self.spans[1] <= step)

    def store(self, folder: Path) -> "StoredShard":
        folder.mkdir()
        for name in TABLES:
            getattr(self, name).write_ipc(folder / name, compression="lz4")
        return StoredShard(self.columns, self.grid, folder)

    def load(self, rows: bool = True) -> Self:
        return self


@dataclass(frozen=True)
class StoredShard:
    columns: Columns
    grid: Grid
    folder: Path

    def load(self, rows: bool = True) -> Shard:
        tables = (
            pl.read_ipc((self.folder / name).read_bytes()) if rows or name != "rows" else pl.DataFrame()
            for name in TABLES
        )
        return Shard(self.columns, self.grid, *tables)


def ranges(starts: Integers, lengths: Integers) -> Integers:
    """Runs of consecutive numbers, end to end."""
    shifts: Integers = starts - (lengths.cumsum() - lengths)
    return np.arange(lengths.sum()) + shifts.repeat(lengths)


def places(keys: pl.DataFrame, distinct: pl.DataFrame) -> pl.Series:
    """The row of `distinct` that equals each row of `keys`, or null."""
    numbered = distinct.with_row_index("\0")
    return keys.join(numbered, on=keys.columns, how="left", nulls_equal=True, maintain_order="left")["\0"].cast(
        pl.Int64
    )


def carried(values: pl.Expr) -> pl.Expr:
    """forward_fill().over("series"), without the grouping."""
    owner = pl.when(values.is_not_null()).then("series").forward_fill()
    return pl.when(owner == pl.col("series")).then(values.forward_fill())


def join_shards(shards: list[Shard]) -> Shard:
    starts = np.cumsum([0, *(shard.series.height for shard in shards)])
    tables = (
        pl.concat(
            getattr(shard, name).with_columns(pl.col("series") + start)
            for shard, start in zip(shards, starts, strict=False)
        )
        for name in ("series", "rows")
    )
    return Shard(shards[0].columns, shards[0].grid, pl.concat(shard.ids for shard in shards), *tables)


def fill(shard: Shard, whole: range, reissued: list[str]) -> Shard:
    """Give every step a row, and keep only the targets of `whole` steps.

    Covariates carry forward, so that they do not tell which rows were absent.
    """
    columns, rows, series, last = shard.columns, shard.rows, shard.series, whole[-1]
    known = [slot(name) for name in columns.known if name not in reissued]
    rows = rows.with_columns(present=True, complete=pl.all_horizontal(True, *(pl.col(n).is_not_null() for n in known)))
    if columns.missing == "zero":
        series = series.with_columns(pl.col("end").clip(lower_bound=last))
    shard = replace(shard, series=series)
    offset, first, end = shard.spans
    if (lengths := end - first + 1).sum() > rows.height:
        source = np.full(lengths.sum(), np.nan)
        source[(offset - first)[rows["series"].to_numpy()] + rows["step"].to_numpy()] = np.arange(rows.height)
        rows = rows.select(pl.all().gather(pl.Series(source, nan_to_null=True).cast(pl.UInt32)))
        rows = rows.with_columns(series=np.arange(series.height).repeat(lengths), step=ranges(first, lengths))

    gaps = [name for name in (*known, *map(slot, columns.past), "active") if rows[name].null_count()]
    rows = rows.with_columns(
        *(carried(pl.col(name)).alias(name) for name in gaps), pl.col("present", "complete").fill_null(False)
    )
    target, step = pl.col("target"), pl.col("step")
    if columns.missing == "zero":
        arrived = step <= last - pl.lit(series["late"]).gather(pl.col("series"))
        target = pl.when(~pl.col("present") & arrived).then(0.0).otherwise(target)
    rows = rows.with_columns(
        target=pl.when(pl.col("active").fill_null(True), step.is_between(whole[0], last)).then(target)
    )
    target = pl.col("target")
    rows = rows.with_columns(level=carried(target), latest=carried(pl.when(target.is_not_null()).then(step)))
    return replace(shard, rows=rows.rechunk())
