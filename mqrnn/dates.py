"""Reads dates and times as people spell them. A column has one spelling, and one that fits two readings is refused."""

import itertools
import re
from collections import Counter
from datetime import datetime

import polars as pl

from mqrnn.errors import AmbiguousError, InputError

CLOCK = (
    r"(?i)(?:^|[ T_]|, )(?<hour>\d{1,2})(?::(?<minute>\d\d)(?::(?<second>\d\d(?:\.\d+)?))? ?(?<half>[ap]m)?"
    r"| ?(?<bare_half>[ap]m)) ?(?<zone>Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)?$"
)
WEEKDAY = r"(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? "
SERIAL = r"^[2-6]\d{4}(\.\d+)?$"  # a spreadsheet's count of days, from 1954 to 2091
MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
MONTH_NAME = re.compile(rf"({'|'.join(MONTHS)})[a-z]*")
# A date is matched with its separators turned into spaces. %q is a quarter.
SPELLINGS = [
    *["%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y", "%y %m %d"],
    *["%d %b %Y", "%b %d %Y", "%Y %b %d", "%d %b %y", "%b %d %y"],
    *["%Y %m", "%m %Y", "%Y m %m", "%b %Y", "%Y %b", "%b %y", "%Y"],
    *["%Y q %q", "q %q %Y", "%q q %Y", "q %q %y", "%G w %V", "w %V %G", "%G w %V %u"],
    *["%Y%m%d", "%d%m%Y", "%m%d%Y", "%Y%m"],
]
WEEK_NUMBER = "%G%V"  # 202405 is a month, unless other values show that it is a week
YEARS = range(1700, 2200)  # for dates without separators, where any eight digits could be a year and a day


def parse_times(column: pl.Series, time_format: str | None = None) -> pl.Series:
    """Text or whole numbers, without nulls, to dates or to timestamps. Those with UTC offsets come back in UTC."""
    name, column = column.name, column.cast(pl.String)
    distinct = column.unique(maintain_order=True)
    text = distinct.str.replace_all(r"\s+", " ").str.strip_chars()
    if time_format == "excel" or (time_format is None and text.str.contains(SERIAL).all()):
        return column.replace_strict(distinct, _from_serials(text, time_format))
    if time_format and re.search(r"%[HIsTR]", time_format):
        times = text.str.to_datetime(time_format, time_unit="us", strict=False)
        if times.null_count():
            raise InputError(f"{name!r} has {text.filter(times.is_null())[0]!r}, which does not fit {time_format!r}")
        return column.replace_strict(distinct, times)
    days = text.str.replace(CLOCK, "").str.replace(WEEKDAY, "")
    spelt = days.unique(maintain_order=True)
    times = days.replace_strict(spelt, pl.Series(_parse_days(name, spelt.to_list(), time_format), dtype=pl.Datetime))
    clock = text.str.extract_groups(CLOCK).struct.unnest()
    if clock["hour"].is_null().all():
        return column.replace_strict(distinct, times.dt.date())
    times += _since_midnight(clock, text)
    if clock["zone"].is_not_null().any():
        if clock["zone"].null_count():
            raise InputError(f"{name!r} mixes times with and without a UTC offset")
        offset = pl.col("zone").str.replace(r"^\D{1,3}$", "+00").str.replace(":", "").str.pad_end(5, "0").cast(int)
        minutes = offset.sign() * (offset.abs() // 100 * 60 + offset.abs() % 100)
        times = (times - clock.select(pl.duration(minutes=minutes)).to_series()).dt.replace_time_zone("UTC")
    return column.replace_strict(distinct, times)


def parse_hours(column: pl.Series) -> pl.Series:
    """A column of hours, such as 13 or 13:30, to durations since midnight."""
    text = column.cast(pl.String).str.strip_chars().str.replace(r"^(\d{1,2})(\.0)?$", "${1}:00")
    clock = text.str.extract_groups(CLOCK).struct.unnest()
    if (wrong := clock["hour"].is_null()).any():
        raise InputError(f"{column.name!r} has {column.filter(wrong)[0]!r}, which is not an hour such as 13 or 13:30")
    return _since_midnight(clock, text, last_hour=25)


def is_time(text: str) -> bool:
    day = _words(re.sub(CLOCK.replace("(?<", "(?P<"), "", re.sub(WEEKDAY, "", text.strip())))
    return any(_read_day(day, spelling) for spelling in (*SPELLINGS, WEEK_NUMBER))


def _from_serials(text: pl.Series, time_format: str | None) -> pl.Series:
    if time_format is None:
        raise AmbiguousError(
            f"{text[0]!r} in {text.name!r} may be a spreadsheet's day number", "time_format", ["excel"]
        )
    days = text.cast(pl.Float64, strict=False)
    if days.null_count():
        raise InputError(f"{text.name!r} has {text.filter(days.is_null())[0]!r}, which is no spreadsheet's day number")
    times = (((days - 25_569) * 86_400).round().cast(pl.Int64) * 1_000_000).cast(pl.Datetime("us"))
    return times.dt.date() if (days % 1 == 0).all() else times


def _since_midnight(clock: pl.DataFrame, text: pl.Series, last_hour: int = 24) -> pl.Series:
    hour, minute, second = (pl.col(part).cast(pl.Float64).fill_null(0) for part in ("hour", "minute", "second"))
    if (wrong := clock.select((hour > last_hour) | (minute > 59) | (second >= 60)).to_series()).any():
        raise InputError(f"{text.name!r} has {text.filter(wrong)[0]!r}, which is not a time of day")
    half = pl.coalesce("half", "bare_half").str.to_lowercase()
    hour = pl.when(half.is_null()).then(hour).otherwise(hour % 12 + 12 * (half == "pm"))
    micros = (1e6 * (3600 * hour + 60 * minute + second)).round().cast(pl.Int64)
    return clock.select(micros.cast(pl.Duration("us"))).to_series()


def _parse_days(name: str, texts: list[str], time_format: str | None) -> list[datetime]:
    words = [_words(text) for text in texts]
    spellings = SPELLINGS
    if time_format:
        spellings = [" ".join(re.findall(r"(?:%\w)+|[^\W\d_]+", time_format.replace("%B", "%b")))]
    readings = {each: list(itertools.takewhile(bool, (_read_day(day, each) for day in words))) for each in spellings}
    # Spellings that give the same days are one reading.
    whole = {tuple(filter(None, days)): each for each, days in reversed(readings.items()) if len(days) == len(texts)}
    if not whole and not time_format and all(_read_day(day, WEEK_NUMBER) for day in words):
        return _parse_days(name, texts, WEEK_NUMBER)
    if not whole:
        wrong = texts[max(map(len, readings.values()))]
        like = f"does not fit {time_format!r}" if time_format else f"is not a date spelt like {texts[0]!r}"
        if wrong == texts[0] and not time_format:
            like = "is not a date such as 2024-03-31; if it is one, give its strptime pattern as time_format"
        raise InputError(f"the time column {name!r} has {wrong!r}, which {like}")
    regular = [days for days in whole if _is_regular(days)]
    if len(whole) > 1 and not (len(regular) == 1 and len(texts) > 12):
        marks = re.findall(r"\W", texts[0])
        example = next(n for n in range(len(texts)) if len({days[n] for days in whole}) > 1)
        meanings = " or ".join(f"{days[example]:%d %B %Y}".lstrip("0") for days in reversed(whole))
        choices = [each.replace(" ", marks[0] if marks else " ") for each in reversed(whole.values())]
        raise AmbiguousError(f"{texts[example]!r} in {name!r} can be {meanings}", "time_format", choices)
    return list(next(iter(regular or whole)))


def _words(text: str) -> str:
    text = re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", text.lower())
    return " ".join(re.findall(r"\d+|[^\W\d_]+", MONTH_NAME.sub(r"\1", text)))


def _read_day(words: str, spelling: str) -> datetime | None:
    if " " not in spelling and spelling != "%Y":  # strptime would take 2024111 for a day, and 20241 for a month
        digits = 2 * spelling.count("%") + 2 * ("%Y" in spelling or "%G" in spelling)
        words = words.zfill(digits) if not spelling.startswith(("%Y", "%G")) and len(words) == digits - 1 else words
        if len(words) != digits:
            return None
    try:
        if "%V" in spelling and "%u" not in spelling:
            return datetime.strptime(f"{words} 1", f"{spelling} %u")
        day = datetime.strptime(words, spelling.replace("%q", "%m"))
        if " " not in spelling and day.year not in YEARS:
            return None
        return day.replace(month=3 * day.month - 2) if "%q" in spelling else day
    except (ValueError, re.error):
        return None


def _is_regular(days: tuple[datetime, ...]) -> bool:
    """Whether the days are evenly spaced, in days or in months, with no more than short gaps."""
    ordered = sorted(set(days))
    monthly = len({day.day for day in ordered}) == 1
    ticks = [day.year * 12 + day.month if monthly else day.toordinal() for day in ordered]
    gaps = Counter(later - earlier for earlier, later in itertools.pairwise(ticks))
    return bool(gaps) and max(gaps) <= 5 * gaps.most_common(1)[0][0]
