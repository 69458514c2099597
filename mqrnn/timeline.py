"""What a table's distinct times say: how they are spelt, their grid, and which steps they cover whole."""

import logging
from dataclasses import dataclass
from datetime import timedelta
from typing import Self

import polars as pl

from mqrnn.clock import on_clock, read_stamps
from mqrnn.config import Columns
from mqrnn.errors import InputError
from mqrnn.grid import Grid, find_grid

MAX_STEPS = 20_000_000
ALWAYS = range(-(2**62), 2**62)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Timeline:
    columns: Columns
    grid: Grid
    spellings: pl.DataFrame | None  # the time and hour columns, and the `ts` that they spell
    ending: timedelta | None  # the length of the table's own steps, where they are stamped with their ends
    whole: range  # leaves out a first and a last step that the rows to add up do not fill

    @classmethod
    def survey(cls, distinct: pl.DataFrame, columns: Columns, grid: Grid | None) -> Self:
        times = read_stamps(distinct, columns)
        spelt = columns.hour or not distinct[columns.time].dtype.is_temporal()
        ending: timedelta | None = None
        if columns.stamps == "end" and times.dtype != pl.Date:
            ending = min(times.unique().sort().diff().drop_nulls().mode(), default=None)
        zoned = on_clock(times, grid.timezone if grid else columns.timezone, ending=ending)
        grid = grid or find_grid(zoned, columns)
        spellings = distinct.with_columns(times.alias("\0ts")) if spelt else None
        timeline = cls(columns, grid, spellings, ending, ALWAYS)
        steps = timeline._number(zoned)
        _check_span(steps.unique().sort(), grid, columns.time)
        return cls(columns, grid, spellings, ending, _whole(zoned, steps, grid) if columns.aggregate else ALWAYS)

    def steps(self, frame: pl.DataFrame, series: pl.Series) -> pl.Series:
        times = frame[self.columns.time]
        if self.spellings is not None:
            keys = self.columns.times
            times = frame[keys].join(self.spellings, on=keys, how="left", maintain_order="left")["\0ts"]
        times = times.alias(self.columns.time)
        times = times if times.dtype == pl.Date else times.dt.cast_time_unit("us")
        return self._number(on_clock(times, self.grid.timezone, series, self.ending), checked=True)

    def _number(self, times: pl.Series, checked: bool = False) -> pl.Series:
        if self.columns.aggregate and self.ending and not self.grid.ending:
            times = times - self.ending
        return self.grid.containing(times) if checked or self.columns.aggregate else self.grid.steps(times)


def _check_span(steps: pl.Series, grid: Grid, name: str) -> None:
    """Refuse a few times that lie far from all others, before the steps between them are given rows."""
    gaps, span = steps.diff().fill_null(0), steps[-1] - steps[0]
    after = int(gaps.arg_max() or 0)
    widest, next_widest = gaps[after], int(gaps.top_k(2).to_numpy().min())
    few, rest = max(2, len(steps) // 100), span - widest
    if len(steps) > 4 and widest > max(10 * next_widest, 30):
        stray = None
        if len(steps) - after <= few and widest > min(rest, 300):
            stray = after
        elif after <= few and widest > rest:
            stray = after - 1
        if stray is not None:
            raise InputError(
                f"{name!r} has {grid.time(steps[stray])}, which is {widest:,} steps from the other times; "
                "correct it if it is mistyped, or leave it out with a query"
            )
    if span >= MAX_STEPS:
        raise InputError(
            f"{name!r} runs from {grid.time(steps[0])} to {grid.time(steps[-1])}, which is {span:,} steps of "
            f"{grid.frequency} and past the limit of {MAX_STEPS:,}; look for a mistyped time, or set aggregate"
        )


def _whole(times: pl.Series, steps: pl.Series, grid: Grid) -> range:
    """An outer step is partial where its rows stop much further from its edge than those of the inner steps do."""
    edges = pl.DataFrame({"step": steps, "time": times.dt.epoch("s")}).group_by("step")
    bounds = edges.agg(start=pl.col("time").min(), stop=pl.col("time").max()).sort("step")
    if bounds.height < 4 or bounds.height == times.n_unique() or grid.ending:
        return ALWAYS
    first, last = bounds["step"][0], bounds["step"][-1]
    slack = [
        bounds["start"] - grid.times(bounds["step"]).dt.epoch("s"),
        (grid.times(bounds["step"] + 1).dt.epoch("s") - bounds["stop"]).reverse(),
    ]
    partial = [each[0] > (each[1:].quantile(0.9) or 0) + grid.seconds / 50 for each in slack]
    for step in (step for step, cut in zip((first, last), partial, strict=True) if cut):
        log.warning("The rows cover only part of the step %s, so its total counts as unknown", grid.time(step))
    return range(first + 1 if partial[0] else ALWAYS.start, last if partial[1] else ALWAYS.stop)
