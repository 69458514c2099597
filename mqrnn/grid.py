"""The time grid: it numbers a table's times as whole steps, and turns steps back into times."""

from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta

import polars as pl

from mqrnn.clock import on_clock, read_times
from mqrnn.config import FREQUENCY, Columns
from mqrnn.errors import InputError
from mqrnn.seasons import DAY

# Each unit in the ticks that count it.
UNITS = {
    "y": ("month", 12),
    "q": ("month", 3),
    "mo": ("month", 1),
    "w": ("day", 7),
    "d": ("day", 1),
    "bd": ("weekday", 1),
    "h": ("second", 3600),
    "m": ("second", 60),
    "s": ("second", 1),
}
TICK_SECONDS = {"month": 365.25 * DAY / 12, "weekday": 7 * DAY / 5, "day": DAY, "second": 1}
MONDAY = 3  # days from the Monday before 1970 to its first day


@dataclass(frozen=True)
class Grid:
    """Step n lies at tick `phase + n * size`, counted from 1970, so every table on a grid agrees on its steps."""

    tick: str
    size: int
    phase: int
    day: int  # of the month, for monthly ticks; 31 stands for each month's last
    timezone: str | None
    ending: bool = False  # whether a step is stamped with its end

    @property
    def frequency(self) -> str:
        return _frequency(self.tick, self.size)

    @property
    def seconds(self) -> float:
        """The mean length of a step."""
        return self.size * TICK_SECONDS[self.tick]

    @property
    def week(self) -> int:
        """The steps after which opening hours repeat: a week's, or one where steps are longer."""
        return max(1, round(7 * DAY / self.seconds)) if self.seconds >= 60 else 1

    def containing(self, times: pl.Series) -> pl.Series:
        """The step in which each of `times` falls."""
        if self.tick == "second" and times.dtype == pl.Date:
            times = on_clock(times.cast(pl.Datetime), self.timezone)
        ticks = _ticks(times if self.tick == "second" else times.dt.date(), self.tick) - self.phase
        return -(-ticks // self.size) if self.ending else ticks // self.size

    def steps(self, times: pl.Series) -> pl.Series:
        """Number `times`. Refuse one that lies between steps."""
        if self.tick == "second" and times.dtype == pl.Date:
            times = on_clock(times.cast(pl.Datetime), self.timezone)
        distinct = (times if self.tick == "second" else times.dt.date()).unique().sort()
        expected = self.times(self.containing(distinct))
        if expected.dtype != distinct.dtype:
            raise InputError(f"{times.name!r} has a time zone, but the model was trained on times without one")
        if (stray := distinct != expected).any():
            raise InputError(
                f"{times.name!r} has {distinct.filter(stray)[0]}, which is not on the {self.frequency} grid "
                f"(a step near it is {expected.filter(stray)[0]}); correct the time or the frequency, or set "
                'aggregate = "sum" to add rows up to their steps'
            )
        return self.containing(times)

    def times(self, steps: pl.Series) -> pl.Series:
        ticks = steps.cast(pl.Int64) * self.size + self.phase
        if self.tick == "second":
            utc = (ticks * 1_000_000).cast(pl.Datetime("us"))
            return utc.dt.replace_time_zone("UTC").dt.convert_time_zone(self.timezone) if self.timezone else utc
        if self.tick != "month":
            return (ticks if self.tick == "day" else ticks // 5 * 7 + ticks % 5 - MONDAY).cast(pl.Date)
        first = pl.date(pl.lit(ticks // 12 + 1970), pl.lit(ticks % 12 + 1), 1)
        return pl.select(pl.min_horizontal(first + pl.duration(days=self.day - 1), first.dt.month_end())).to_series()

    def step(self, time: str | date | datetime) -> int:
        return int(self.steps(on_clock(read_times(pl.Series("origin", [time])), self.timezone))[0])

    def time(self, step: int) -> date | datetime:
        time: date | datetime = self.times(pl.Series([step]))[0]
        return time

    def day_of(self, step: int) -> date:
        time = self.time(step)
        return time.date() if isinstance(time, datetime) else time

    def last_ended(self, instant: datetime) -> int:
        return int(self.running(pl.Series([instant]))[0]) - 1

    def running(self, instants: pl.Series) -> pl.Series:
        """The step that is under way at each instant. All earlier ones are whole."""
        if getattr(instants.dtype, "time_zone", None):
            instants = instants.dt.convert_time_zone(self.timezone or "UTC")
        else:
            instants = instants.cast(pl.Datetime).dt.replace_time_zone(
                self.timezone, ambiguous="latest", non_existent="null"
            )
        return self.containing(instants + timedelta(seconds=1) if self.ending else instants)


def find_grid(times: pl.Series, columns: Columns) -> Grid:
    """The grid that most of `times` lie on. A stated frequency must be the one that they show, unless rows add up."""
    recorded = getattr(times.dtype, "time_zone", None)
    distinct, ending = times.unique().sort(), columns.stamps == "end"
    if len(distinct) < 2:
        raise InputError(f"{times.name!r} holds a single time, too little to learn from")
    tick, gaps = _gaps(distinct)
    size = _commonest(gaps)
    if columns.frequency and (parts := FREQUENCY.fullmatch(columns.frequency)):
        shown, seconds, regular = _frequency(tick, size), size * TICK_SECONDS[tick], (gaps % size == 0).all()
        weekdays = shown == "1bd"
        tick, size = UNITS[parts[2]][0], UNITS[parts[2]][1] * int(parts[1])
        if tick == "second" and size % DAY == 0:
            tick, size = "day", size // DAY
        if columns.aggregate and (seconds < size * TICK_SECONDS[tick] or not regular):
            distinct, ending = distinct.dt.truncate("1d" if tick == "weekday" else columns.frequency), False
        # Sparse data has long gaps too, but not ones that are all multiples of a coarser step.
        elif regular and seconds > size * TICK_SECONDS[tick] and not (weekdays and tick == "day"):
            raise InputError(f"frequency is {columns.frequency}, but the times in {times.name!r} are {shown} apart")
    if tick != "second" and columns.timezone is None and recorded == "UTC" and (times.dt.hour() != 0).any():
        raise InputError(f"{times.name!r} holds instants, whose dates depend on the place; set timezone")
    local = distinct.cast(pl.Datetime) if distinct.dtype == pl.Date else distinct
    phase = _commonest(_ticks(local if tick == "second" else local.dt.date(), tick) % size)
    grid = Grid(tick, size, phase, 1, columns.timezone or recorded, ending)
    if tick != "month":
        return grid
    return (
        replace(grid, day=31, ending=True)
        if _at_month_ends(distinct)
        else replace(grid, day=_commonest(distinct.dt.day()))
    )


def _gaps(distinct: pl.Series) -> tuple[str, pl.Series]:
    """The coarsest tick that tells the sorted times apart, and the gaps between them in it."""
    dates = distinct.dt.date()
    if dates.n_unique() < len(dates):
        tick = "second"
    elif dates.dt.day().n_unique() == 1 or _at_month_ends(dates):
        tick = "month"
    else:
        weekdays = len(dates) >= 10 and set(dates.dt.weekday()) == {1, 2, 3, 4, 5}
        tick = "weekday" if weekdays and _commonest(_ticks(dates, "day").diff().drop_nulls()) == 1 else "day"
    return tick, _ticks(distinct if tick == "second" else dates, tick).diff().drop_nulls().clip(1)


def _ticks(times: pl.Series, tick: str) -> pl.Series:
    if tick == "month":
        return (times.dt.year().cast(pl.Int64) - 1970) * 12 + times.dt.month() - 1
    ticks = times.dt.epoch("s" if tick == "second" else "d").cast(pl.Int64)
    # A weekend counts towards the Monday after it.
    return (ticks + MONDAY) // 7 * 5 + ((ticks + MONDAY) % 7).clip(upper_bound=5) if tick == "weekday" else ticks


def _frequency(tick: str, size: int) -> str:
    return next(f"{size // n}{unit}" for unit, (kind, n) in UNITS.items() if kind == tick and size % n == 0)


def _commonest(values: pl.Series) -> int:
    return int(values.mode().sort()[0])


def _at_month_ends(times: pl.Series) -> bool:
    return (times.dt.day() == times.dt.days_in_month()).all()
