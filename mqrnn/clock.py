"""Puts a table's times on the clock of its time zone, through the hours that clock changes skip and repeat."""

from datetime import timedelta

import polars as pl

from mqrnn.config import Columns
from mqrnn.dates import parse_hours, parse_times
from mqrnn.errors import InputError


def read_times(column: pl.Series, time_format: str | None = None) -> pl.Series:
    """Dates, or microsecond timestamps."""
    if column.dtype.is_integer() or column.dtype in (pl.String, pl.Categorical, pl.Enum):
        column = parse_times(column, time_format)
    if not isinstance(column.dtype, pl.Date | pl.Datetime):
        raise InputError(f"the time column {column.name!r} holds {column.dtype} values; it needs dates or timestamps")
    return column if column.dtype == pl.Date else column.dt.cast_time_unit("us")


def read_stamps(frame: pl.DataFrame, columns: Columns) -> pl.Series:
    """The time column, with the hour column added to it."""
    times = read_times(frame[columns.time], columns.time_format)
    if columns.hour is None:
        return times
    hours, midnights = parse_hours(frame[columns.hour]), times.dt.date().cast(pl.Datetime("us"))
    has_25 = (hours > timedelta(hours=24)).any()
    if columns.timezone is None:
        if has_25:
            raise InputError(f"{columns.hour!r} has a 25th hour, which a change of clocks causes; set timezone")
        return midnights + hours
    # Markets number a day's hours from 1 to 23, 24 or 25. Hours on the clock show in a short day that runs to 24,
    # or in a long one that is over after 24.
    start, end = (on_clock(each, columns.timezone) for each in (midnights, midnights + timedelta(1)))
    long_day_over = (end - start > timedelta(1)) & (midnights < midnights.max())
    on_the_clock = columns.stamps == "start" or (start + hours > end).any() or long_day_over.any()
    return start + hours if has_25 or not on_the_clock else midnights + hours


def on_clock(
    times: pl.Series, timezone: str | None, series: pl.Series | None = None, ending: timedelta | None = None
) -> pl.Series:
    """Read `times` in `timezone`. Where one of `series` has a repeated hour twice, the table's order tells them apart.

    `ending` is the length of a step that is stamped with its end.
    """
    if timezone is None or times.dtype == pl.Date:
        return times
    if getattr(times.dtype, "time_zone", None):
        return times.dt.convert_time_zone(timezone)
    # An end is written either on the clock that its step began on, or on the one that it ended on.
    readings = [_localise(times - shift, timezone, series) + shift for shift in [timedelta(0), *filter(None, [ending])]]
    whole = [each for each in readings if not each.null_count()]
    if not whole:
        raise InputError(
            f"{times.name!r} has {times.filter(readings[0].is_null())[0]}, which the clocks of {timezone} skip. "
            'Set stamps = "end" if times mark the ends of their steps, or a timezone without clock changes'
        )
    if len(whole) == 1 or series is None:
        return whole[-1]
    return max(reversed(whole), key=lambda each: pl.DataFrame({"series": series, "time": each}).n_unique())


def _localise(times: pl.Series, timezone: str, series: pl.Series | None) -> pl.Series:
    local = times.dt.replace_time_zone(timezone, ambiguous="null", non_existent="null")
    rows = local.is_null().arg_true()
    if rows.is_empty():
        return local
    unclear = pl.DataFrame({"time": times.gather(rows), "series": 0 if series is None else series.gather(rows)})
    moves = times.diff().dt.total_seconds()
    key = pl.struct("time", "series")
    earlier = key.is_last_distinct() if (moves < 0).sum() > (moves > 0).sum() else key.is_first_distinct()
    which = pl.when(earlier).then(pl.lit("earliest")).otherwise(pl.lit("latest"))
    settled = unclear.select(pl.col("time").dt.replace_time_zone(timezone, ambiguous=which, non_existent="null"))
    return local.scatter(rows, settled.to_series())
