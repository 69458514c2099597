"""Inputs that follow from the time alone: cycles of the calendar, and holidays with the days around them."""

from collections import defaultdict
from datetime import date
from functools import cache, lru_cache

import numpy as np
import polars as pl
from numpy.typing import NDArray

from mqrnn.errors import InputError
from mqrnn.grid import Grid
from mqrnn.relations import relation
from mqrnn.seasons import DAY

CYCLE_DAYS = {"day": 1, "week": 7, "month": 30.5, "year": 365.25}
HOLIDAY_REACH_DAYS = 7
HOLIDAY_GAIN = 3.0  # a rare input must be loud to be learnt in the few steps that draw it
DAY_OFF = "(day off)"


def choose_cycles(grid: Grid, steps: int) -> list[str]:
    """The cycles that span several steps, and that the history has seen repeat."""
    step_days = grid.seconds / DAY
    step_days = 1 if grid.frequency == "1bd" else step_days
    seen = [name for name, days in CYCLE_DAYS.items() if 3 * step_days < days and 1.5 * days <= steps * step_days]
    return [name for name in seen if name != "month" or step_days == 1]  # paydays show in daily data alone


def count_slow_features(cycles: list[str]) -> int:
    """How many of the features place a step in its month or year. They come last."""
    names = _cycle_features(pl.Series([], dtype=pl.Datetime)).columns
    return sum(name.partition("_")[0] in {"month", "year"} & set(cycles) for name in names)


def days_off(place: str | None, first: date, last: date) -> list[date]:
    days = _holidays(place, range(first.year, last.year + 1))[DAY_OFF] if place else []
    return sorted(day for day in days if first <= day <= last)


def choose_holidays(place: str | None, grid: Grid, first: int, last: int) -> list[str]:
    """The names of the holidays that the history has seen."""
    if place is None:
        return []
    start, end = grid.times(pl.Series([first, last])).dt.date()
    found = _holidays(place, range(start.year, end.year + 1))
    return sorted(name for name, days in found.items() if any(start <= day <= end for day in days))


def is_day_off(place: str | None, grid: Grid, step: int) -> bool:
    """Whether a step of a day or less lies on a public holiday."""
    day = grid.day_of(step)
    return grid.seconds < 7 * DAY and bool(days_off(place, day, day))


@lru_cache(maxsize=4)
def calendar_features(
    grid: Grid, steps: range, cycles: tuple[str, ...], place: str | None, names: tuple[str, ...]
) -> NDArray[np.float32]:
    """[steps, features]"""
    times = grid.times(pl.int_range(steps.start, steps.stop, eager=True))
    if grid.ending and grid.tick == "second":  # the hour that ends at midnight belongs to the day before
        times = grid.times(pl.int_range(steps.start - 1, steps.stop - 1, eager=True))
    local = times.cast(pl.Datetime) if times.dtype == pl.Date else times.dt.replace_time_zone(None)
    columns = []
    if place is not None:
        years = local.dt.year()
        found = _holidays(place, range(years[0] - 1, years[-1] + 2))
        for name in names:
            columns += _around(found[name], local.dt.date(), grid)
    columns += [column.to_numpy() for column in _cycle_features(local) if column.name.partition("_")[0] in cycles]
    return np.array(columns, dtype=np.float32).reshape(len(columns), len(steps)).T.copy()


def _cycle_features(local: pl.Series) -> pl.DataFrame:
    return relation("calendar", steps=local.to_frame("ts").with_row_index("step"))


def _around(days: list[date], dates: pl.Series, grid: Grid) -> list[NDArray[np.float64]]:
    """Whether a step holds one of `days`, whether it comes just before or after one, and how near they are."""
    span = max(1.0, grid.seconds / DAY)
    start = dates.dt.epoch("d").to_numpy()
    end = start + span
    if grid.tick == "month":  # a month is the same month whichever of its days dates it
        first = dates.dt.month_start()
        start, end = (bound.dt.epoch("d").to_numpy() for bound in (first, first.dt.offset_by(f"{grid.size}mo")))
    marks = np.array([-np.inf, *sorted({(day - date(1970, 1, 1)).days for day in days}), np.inf])
    before, through = np.searchsorted(marks, start), np.searchsorted(marks, end)
    gaps = [marks[through] - end, start - marks[before - 1] - 1]
    reach = HOLIDAY_REACH_DAYS * (1 if span == 1 else 2)
    near = [(1 - gap / reach).clip(min=0) for gap in gaps]
    return [HOLIDAY_GAIN * column for column in (through > before, *near, *(gap < min(span, 7) for gap in gaps))]


@cache
def _holidays(place: str, years: range) -> dict[str, list[date]]:
    import holidays  # which is slow to load, and often not wanted

    country, _, region = place.upper().partition("-")
    try:
        kind = holidays.country_holidays(country, subdiv=region or None)
    except NotImplementedError as error:
        raise InputError(f"holidays = {place!r}: {error}; write a code such as DE, US or DE-BY") from None
    # Names are model inputs, so they must not follow the machine's locale.
    language = "en_US" if "en_US" in kind.supported_languages else kind.default_language
    found: dict[str, list[date]] = defaultdict(list)
    for category in {holidays.PUBLIC, holidays.UNOFFICIAL} & set(kind.supported_categories):
        calendar = holidays.country_holidays(country, region or None, years, language=language, categories=[category])
        for day in calendar:
            for name in [*calendar.get_list(day), *[DAY_OFF] * (category == holidays.PUBLIC)]:
                found[name].append(day)
    return found
