"""The time grid: it numbers a table's times as whole steps, and turns steps back into times."""

from dataclasses import dataclass
from datetime import date, datetime

import polars as pl

from mqrnn.config import FREQUENCY
from mqrnn.errors import InputError

DAY = 86_400
# Each unit in the ticks that count it: seconds below a day, days below a month, else months.
UNITS = {
    "y": ("month", 12),
    "q": ("month", 3),
    "mo": ("month", 1),
    "w": ("day", 7),
    "d": ("day", 1),
    "h": ("second", 3600),
    "m": ("second", 60),
    "s": ("second", 1),
}
TICK_SECONDS = {"month": 365.25 * DAY / 12, "day": DAY, "second": 1}


@dataclass(frozen=True)
class Grid:
    """Step n lies at tick `phase + n * size`, counted from 1970, so every table on a grid agrees on its steps."""

    tick: str
    size: int
    phase: int
    day: int  # of the month, for monthly ticks; 31 stands for each month's last
    timezone: str | None

    @property
    def frequency(self) -> str:
        return _frequency(self.tick, self.size)

    @property
    def seconds(self) -> float:
        """The mean length of a step."""
        return self.size * TICK_SECONDS[self.tick]

    def steps(self, times: pl.Series) -> pl.Series:
        """Number `times`, which `read_times` has read. Refuse one that lies between steps."""
        if self.tick == "second" and times.dtype == pl.Date:
            times = read_times(times.cast(pl.Datetime), self.timezone)
        local = times if self.tick == "second" else times.dt.date()
        steps = (_ticks(local, self.tick) - self.phase) // self.size
        distinct = local.unique().sort()
        expected = self.times((_ticks(distinct, self.tick) - self.phase) // self.size)
        if expected.dtype != distinct.dtype:
            raise InputError(f"{times.name!r} has a time zone, but the model was trained on times without one")
        if (stray := distinct != expected).any():
            raise InputError(
                f"{times.name!r} has {distinct.filter(stray)[0]}, which is not on the {self.frequency} grid "
                f"(the step before is {expected.filter(stray)[0]}); correct the time or the frequency"
            )
        return steps

    def times(self, steps: pl.Series) -> pl.Series:
        ticks = steps.cast(pl.Int64) * self.size + self.phase
        if self.tick == "second":
            utc = (ticks * 1_000_000).cast(pl.Datetime("us"))
            return utc.dt.replace_time_zone("UTC").dt.convert_time_zone(self.timezone) if self.timezone else utc
        if self.tick == "day":
            return ticks.cast(pl.Date)
        first = pl.date(pl.lit(ticks // 12 + 1970), pl.lit(ticks % 12 + 1), 1)
        return pl.select(pl.min_horizontal(first + pl.duration(days=self.day - 1), first.dt.month_end())).to_series()

    def step(self, time: str | date | datetime) -> int:
        return int(self.steps(read_times(pl.Series("origin", [time]), self.timezone))[0])

    def time(self, step: int) -> date | datetime:
        time: date | datetime = self.times(pl.Series([step]))[0]
        return time


def read_times(column: pl.Series, timezone: str | None) -> pl.Series:
    """Return dates, or microsecond timestamps that are in `timezone` if there is one."""
    if column.null_count():
        raise InputError(f"the time column {column.name!r} is empty in row {column.is_null().arg_true()[0] + 1}")
    if column.dtype == pl.String:
        column = _parse_iso(column)
    if column.dtype == pl.Date:
        return column
    if not isinstance(column.dtype, pl.Datetime):
        raise InputError(f"the time column {column.name!r} holds {column.dtype} values; it needs dates or timestamps")
    times = column.dt.cast_time_unit("us")
    if timezone is None:
        return times
    if column.dtype.time_zone:
        return times.dt.convert_time_zone(timezone)
    local = times.dt.replace_time_zone(timezone, ambiguous="null", non_existent="null")
    if local.null_count():
        raise InputError(
            f"{column.name!r} has {times.filter(local.is_null())[0]}, which the clocks of {timezone} skip or repeat; "
            "give the times with their UTC offsets"
        )
    return local


def find_grid(times: pl.Series, frequency: str | None, timezone: str | None) -> Grid:
    """The grid that most of `times` lie on. A stated frequency must be the one that they show."""
    recorded = getattr(times.dtype, "time_zone", None)
    distinct = times.unique().sort()
    if len(distinct) < 2:
        raise InputError(f"{times.name!r} holds a single time, too little to learn from")
    tick, gaps = _gaps(distinct)
    size = _commonest(gaps)
    if frequency and (parts := FREQUENCY.fullmatch(frequency)):
        shown, seconds, regular = _frequency(tick, size), size * TICK_SECONDS[tick], (gaps % size == 0).all()
        tick, size = UNITS[parts[2]][0], UNITS[parts[2]][1] * int(parts[1])
        if tick == "second" and size % DAY == 0:
            tick, size = "day", size // DAY
        # Sparse data has long gaps too, but not ones that are all multiples of a coarser step.
        if regular and seconds > size * TICK_SECONDS[tick]:
            raise InputError(f"frequency is {frequency}, but the times in {times.name!r} are {shown} apart")
    if tick != "second" and timezone is None and recorded == "UTC" and (distinct.dt.hour() != 0).any():
        raise InputError(f"{times.name!r} holds instants, whose dates depend on the place; set timezone")
    local = distinct.cast(pl.Datetime) if distinct.dtype == pl.Date else distinct
    phase = _commonest(_ticks(local if tick == "second" else local.dt.date(), tick) % size)
    day = 31 if _at_month_ends(distinct) else _commonest(distinct.dt.day())
    return Grid(tick, size, phase, day if tick == "month" else 1, timezone or recorded)


def _gaps(distinct: pl.Series) -> tuple[str, pl.Series]:
    """The coarsest tick that tells the sorted times apart, and the gaps between them in it."""
    dates = distinct.dt.date()
    if dates.n_unique() < len(dates):
        tick = "second"
    else:
        tick = "month" if dates.dt.day().n_unique() == 1 or _at_month_ends(dates) else "day"
    return tick, _ticks(distinct if tick == "second" else dates, tick).diff().drop_nulls().clip(1)


def _ticks(times: pl.Series, tick: str) -> pl.Series:
    if tick == "month":
        return (times.dt.year().cast(pl.Int64) - 1970) * 12 + times.dt.month() - 1
    return times.dt.epoch("s" if tick == "second" else "d").cast(pl.Int64)


def _frequency(tick: str, size: int) -> str:
    return next(f"{size // n}{unit}" for unit, (kind, n) in UNITS.items() if kind == tick and size % n == 0)


def _commonest(values: pl.Series) -> int:
    return int(values.mode().sort()[0])


def _at_month_ends(times: pl.Series) -> bool:
    return (times.dt.day() == times.dt.days_in_month()).all()


def _parse_iso(column: pl.Series) -> pl.Series:
    """Only year-first text is read, since 01/02/2024 can be either of two days."""
    text = column.unique(maintain_order=True)
    parsed = []
    for value in text:
        try:
            parsed.append(datetime.fromisoformat(value.strip()))
        except ValueError:
            raise InputError(
                f"{column.name!r} has {value!r}, which is not a time such as 2024-03-31 or 2024-03-31 13:00; "
                "other forms can be read with strptime in a query"
            ) from None
    if len({time.tzinfo is None for time in parsed}) > 1:
        raise InputError(f"{column.name!r} mixes times with and without a UTC offset")
    return column.replace_strict(text, pl.Series(parsed))
