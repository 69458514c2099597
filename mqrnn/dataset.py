"""A user's table, checked and laid on its time grid, in shards that hold whole series."""

import hashlib
import logging
import shutil
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import date, datetime
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import polars as pl

from mqrnn import arrivals
from mqrnn.calendars import is_day_off
from mqrnn.checks import check_absent_rows, check_filled, check_names
from mqrnn.config import Columns
from mqrnn.errors import InputError, LateDataError
from mqrnn.files import Scratch
from mqrnn.grid import Grid
from mqrnn.layout import ENDED, Earlier, lay_out
from mqrnn.reissued import Reissued, read_reissued
from mqrnn.shards import Shard, StoredShard, fill, join_shards, places, slot
from mqrnn.timeline import Timeline

Time = str | date | datetime

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Request:
    """What a run asks of the data. By default: all of it, through its newest whole step."""

    grid: Grid | None = None  # by default the one that the times show
    origin: Time | None = None  # counts as whole, however few rows it has
    slot: datetime | None = None  # the steps that had ended by this instant count, and no later ones
    punctual: bool = False  # whether all of those must have arrived
    earlier: Earlier | None = None  # stands for the rows before its `since`


@dataclass(frozen=True)
class Dataset:
    """Here and below an origin is the last step whose target is known. Users see it `delay` steps later."""

    columns: Columns
    grid: Grid
    shards: list[Shard | StoredShard]
    first: int
    since: int  # the first step that was read, which is later where rows stand for the earlier ones
    last: int  # the last step that has a target
    counts: dict[str, float]
    schema: pl.Schema  # of the id and static columns
    categories: list[str]  # the covariates that are not numbers
    reissued: Reissued | None
    scratch: Scratch = field(repr=False)

    def __iter__(self) -> Iterator[Shard]:
        return (shard.load() for shard in self.shards)

    def origin(self, time: Time | None) -> int:
        """The step that is known at `time`, by default the last one observed."""
        step = self.last if time is None else self.grid.step(time) - self.columns.delay
        if not self.first <= step <= self.last:
            bounds = f"{self.label(self.first)} to {self.label(self.last)}"
            raise InputError(f"the origin {time} is outside the target's history, {bounds}")
        return step

    def label(self, origin: int) -> date | datetime:
        return self.grid.time(origin + self.columns.delay)

    def select(self, ids: pl.DataFrame) -> Shard:
        """The series that have these ids."""

        def numbers(shard: Shard) -> pl.Series:
            wanted = ids.select(pl.col(name).cast(dtype) for name, dtype in shard.ids.schema.items())
            return places(wanted, shard.ids).drop_nulls().unique().sort()

        if not self.columns.id:
            return self.shards[0].load()
        found = [(each, numbers(each.load(rows=False)).to_numpy()) for each in self.shards]
        return join_shards(
            [each.load().take(series) for each, series in [pair for pair in found if len(pair[1])] or found[:1]]
        )

    def summary(self) -> dict[str, Any]:
        times = {"first": self.grid.time(self.first).isoformat(), "last": self.grid.time(self.last).isoformat()}
        return {**self.counts, **times, "frequency": self.grid.frequency}

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the values, whatever the order of the source's rows and columns."""
        digest = hashlib.sha256()

        def add(*tables: pl.DataFrame) -> None:
            for column in (column for table in tables for column in table):
                if not (column.dtype.is_numeric() or column.dtype == pl.Boolean):
                    values = column.cast(pl.String).drop_nulls().unique().sort()
                    digest.update(values.str.join("\0").item().encode())
                    column = column.cast(pl.String).cast(pl.Enum(values)).to_physical()
                digest.update(column.cast(pl.Float64).to_numpy().tobytes())

        for shard in self:
            add(shard.ids, shard.series, shard.rows.drop("series", "step", "level", "latest", "complete", "active"))
        if self.reissued:
            add(self.reissued.ids, self.reissued.rows)
        return digest.hexdigest()[:16]


def build_dataset(
    parts: pl.DataFrame | list[Path],
    columns: Columns,
    request: Request = Request(),
    versions: pl.DataFrame | None = None,
    scratch: Scratch | None = None,
) -> Dataset:
    """From a table, or folders of Parquet files that each hold whole series. `versions` are the reissued inputs."""
    scratch, since = scratch or Scratch(), request.earlier.since if request.earlier else None
    reissued = [name for name in columns.known if versions is not None and name in versions]
    tables = (
        [parts.lazy()]
        if isinstance(parts, pl.DataFrame)
        else [pl.scan_parquet(sorted(p.iterdir()), glob=False) for p in parts]
    )
    tables = [table.with_columns(pl.lit(None, pl.Float64).alias(name) for name in reissued) for table in tables]
    check_names(columns.names, tables[0].collect_schema().names())
    tables = [table.select(*columns.names, *[ENDED] * (since is not None)) for table in tables]
    timeline = _survey(
        [each if since is None else each.filter(pl.col(ENDED).is_null()) for each in tables], columns, request
    )

    def keep(shard: Shard) -> Shard | StoredShard:
        return shard if len(tables) == 1 else shard.store(scratch.path())

    sparse, tallies, total = [], [], 0.0
    for table in tables:
        shard = lay_out(table.collect(), timeline, since)
        tallies.append(arrivals.count_rows(shard))
        total += shard.rows.select(pl.col("target").filter(pl.col("active").fill_null(True)).sum()).item()
        sparse.append(keep(shard))
    for folder in [] if isinstance(parts, pl.DataFrame) else parts:
        shutil.rmtree(folder)
    last = _last_step(pl.concat(tallies).group_by("step").sum().sort("step"), timeline, request)
    grid, late = timeline.grid, {}
    if columns.missing == "zero" and not is_day_off(columns.holidays, grid, last):
        late = arrivals.find_late(lambda: (each.load() for each in sparse), columns.id, grid, last)

    shards, firsts, counts = [], [], Counter[str]()
    for each in sparse:
        shard = arrivals.mark_late(each.load(), late)
        check_absent_rows(shard, last)
        shard = fill(shard, range(timeline.whole.start, last + 1), reissued)
        present, future = pl.col("present"), pl.col("step") > last
        found = shard.rows.select(
            series=shard.series.height,
            rows=present.sum(),
            observed=pl.col("target").count(),
            absent_rows=(~present & ~future).sum(),
            future_rows=(present & future).sum(),
        )
        counts.update(found.row(0, named=True))
        firsts.append(int(shard.spans[1].min()))
        shards.append(keep(shard))
        if isinstance(each, StoredShard):
            shutil.rmtree(each.folder)
    types = {**shard.rows.schema, **shard.series.schema}
    return Dataset(
        columns=columns,
        grid=grid,
        shards=shards,
        first=min(firsts),
        since=min(firsts) if since is None else since,
        last=last,
        counts={**counts, "target_sum": total},
        schema=shard.attributes(columns.attributes).schema,
        categories=[name for name in columns.covariates if types[slot(name)] == pl.String],
        reissued=None if versions is None else read_reissued(versions, timeline),
        scratch=scratch,
    )


def _survey(tables: list[pl.LazyFrame], columns: Columns, request: Request) -> Timeline:
    distinct = pl.concat(table.select(columns.times).unique(maintain_order=True).collect() for table in tables)
    if distinct.is_empty():
        raise (LateDataError if request.punctual else InputError)("the data has no rows")
    if distinct.null_count().sum_horizontal().item():
        for table in tables:
            check_filled(table.collect(), columns)
    return Timeline.survey(distinct.unique(maintain_order=True), columns, request.grid)


def _last_step(counts: pl.DataFrame, timeline: Timeline, request: Request) -> int:
    """The newest step that counts, given how many rows have a target at each."""
    columns, grid, step = timeline.columns, timeline.grid, pl.col("step")
    due = None if request.slot is None else grid.last_ended(request.slot) - columns.delay
    counts = counts.filter(step < (timeline.whole.stop if due is None else min(timeline.whole.stop, due + 1)))
    if counts.is_empty():
        raise InputError(f"the target column {columns.target!r} has no values" + (f" by {request.slot}" if due else ""))
    day_off, newest = partial(is_day_off, columns.holidays, grid), int(counts["step"][-1])
    last = arrivals.newest_whole(counts, grid, day_off)
    arrivals.note_placeholders(counts, grid)
    if due is not None and request.punctual:
        for each in range(last + 1, due + 1):
            if not (arrivals.is_usually_empty(counts, grid, each) or day_off(each)):
                raise LateDataError(
                    f"the run for {request.slot:%Y-%m-%d %H:%M %Z} needs {columns.target!r} through {grid.time(due)}, "
                    f"but its rows are whole only through {grid.time(last)}. If they always come late, set delay"
                )
        return due
    if request.origin is not None:
        last = max(last, min(grid.step(request.origin) - columns.delay, newest))
    if last < newest:
        log.warning(
            "The %d row(s) with a target after %s are far fewer than usual, so they wait for the rest",
            counts.filter(step > last)["rows"].sum(),
            grid.time(last),
        )
    return last
