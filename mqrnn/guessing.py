"""Guesses the role of each column of a table, and says on what evidence."""

import itertools
import re
from dataclasses import dataclass

import polars as pl

from mqrnn.dates import is_time
from mqrnn.errors import InputError

TIME = r"date|time|timestamp|datetime|day|week|month|quarter|year|period|ds|ts|datum|fecha"
HOUR = r"hour|hr|he|time|stunde|uhrzeit|hora|heure"
ID = r"id|no|nr|number|code|key|sku|item|store|shop|product|dept|site|zone|meter|series|location|region|branch"
TARGET = [
    "y|target",
    "sales|units|qty|quantity|demand|sold|volume|orders|menge|absatz",
    "load|consumption|mw|kwh|mwh|value|count|amount",
]
MAX_ID_COLUMNS, MAX_CANDIDATES = 4, 9


@dataclass(frozen=True)
class Guess:
    value: object
    evidence: str
    question: str | None = None  # what the user should confirm or settle
    usable: bool = True  # otherwise the line is commented out, and `check` refuses the data until it is settled


def named(name: str, words: str) -> bool:
    parts = re.findall(r"[A-Z]+(?![a-z])|[A-Za-z][a-z]*", name)
    return len(parts) <= 4 and any(re.fullmatch(words, part, re.IGNORECASE) for part in parts)


def find_time(table: pl.DataFrame) -> str | None:
    def score(column: pl.Series) -> tuple[bool, bool, int]:
        if isinstance(column.dtype, pl.Date | pl.Datetime):
            return True, True, column.n_unique()
        if not (column.dtype == pl.String or column.dtype.is_integer()):
            return False, False, 0
        text = column.drop_nulls().unique(maintain_order=True).head(60).cast(pl.String)
        spelt = not text.str.contains(r"^[\d.,]{1,6}$").all()  # 2024 may be a year or an amount, and 12.2024 too
        fits = len(text) > 1 and sum(map(is_time, text)) > len(text) / 2
        return fits and (spelt or named(column.name, TIME)), spelt, column.n_unique()

    best = max(table, key=score)
    return best.name if score(best)[0] else None


def find_parts(table: pl.DataFrame) -> dict[str, str]:
    """The columns of a date that is split into a year and more, each with the mark that goes before it."""

    def first(words: str, most: int) -> str | None:
        fits = (each for each in table if named(each.name, words) and 1 < each.n_unique() <= most)
        return next(
            (each.name for each in fits if each.cast(pl.String).str.contains(r"^(\d{1,2}|\pL{3,9})$").all()), None
        )

    years = [each.name for each in table if named(each.name, "year|jahr|yr") and each.dtype.is_integer()]
    month, day, week = first("month|monat|mo", 12), first("day|tag", 31), first("week|kw|wk", 53)
    if day and not table[day].dtype.is_integer():  # the name of a weekday
        day = None
    parts = (
        [(month, "-"), (day, "-")]
        if month and (day or not week)
        else [(week, "-W") if week else (first("quarter|qtr", 4), "-Q")]
    )
    found = {name: mark for name, mark in parts if name}
    return {years[0]: ""} | found if years and found else {}


def find_hour(table: pl.DataFrame, time: str) -> str | None:
    def is_hours(column: pl.Series) -> bool:
        text = column.drop_nulls().unique().cast(pl.String)
        return len(text) > 3 and text.str.contains(r"(?i)^([01]?\d|2[0-5])(:\d\d)*( ?[ap]m)?$").all()

    return next((each.name for each in table.drop(time) if named(each.name, HOUR) and is_hours(each)), None)


def find_ids(table: pl.DataFrame, times: list[str]) -> tuple[list[str], bool]:
    """The columns that tell rows of one time apart with the fewest series, and whether they do so wholly."""

    def is_unique(names: list[str]) -> bool:  # but for a clock change or a slip
        return table[[*names, *times]].n_unique() >= 0.995 * table.height

    def may_be(column: pl.Series) -> bool:
        kind = column.dtype == pl.String or (
            column.dtype.is_integer() and not any(named(column.name, each) for each in TARGET)
        )
        return kind and not column.null_count() and 1 < column.n_unique() <= table.height / 3

    candidates = [column.name for column in table.drop(times) if may_be(column)]
    likely = [
        name for name in candidates if named(name, ID) or name.lower().endswith("id") or table[name].dtype == pl.String
    ]
    if is_unique([]) and table[times].n_unique() == table.height > 0 and not likely:
        return [], True
    candidates = list(dict.fromkeys(likely + candidates))[:MAX_CANDIDATES]
    for size in range(MAX_ID_COLUMNS + 1):
        fitting = [list(names) for names in itertools.combinations(candidates, size) if is_unique(list(names))]
        fitting = [names for names in fitting if not names or table[names].n_unique() <= table.height / 3]
        if fitting and (size or table[times].dtypes[0] == pl.Date or _is_even(table[times[0]])):
            return min(
                fitting, key=lambda names: (not {*names} <= {*likely}, table[names].n_unique() if names else 0)
            ), True
        if fitting:
            break
    return [name for name in likely if table[name].n_unique() <= table.height / 20][:2], False


def _is_even(times: pl.Series) -> bool:
    gaps = times.unique().sort().diff().drop_nulls()
    return (gaps.dt.total_days() >= 28).all() or bool((gaps == gaps.mode()[0]).sum() > 0.3 * len(gaps))


def find_target(table: pl.DataFrame, numbers: list[str], time: str) -> Guess | None:
    """None where the columns look like series side by side."""
    numbers = [name for name in numbers if table[name].n_unique() > 1] or numbers
    if not numbers:
        raise InputError(
            "no column holds numbers to forecast; if one should, look for words or mixed decimal marks in it"
        )
    if len(numbers) == 1:
        return Guess(numbers[0], "the only column of numbers")
    ends = {name: table[time].filter(table[name].is_not_null()).max() for name in numbers}
    stopped = [name for name in numbers if ends[name] != table[time].max()]
    for words in TARGET:
        fitting = [name for name in stopped or numbers if named(name, words)]
        if 0 < len(fitting) <= 2:
            sure = len(fitting) == 1
            return Guess(fitting[0], "its name", None if sure else f"Is the target {fitting[0]!r} or {fitting[1]!r}?")
    return Guess(stopped[0], "the only column of numbers that future rows leave empty") if len(stopped) == 1 else None


def find_roles(table: pl.DataFrame, names: list[str], ids: list[str], future: pl.Series) -> dict[str, list[str]]:
    roles: dict[str, list[str]] = {"known": [], "past": [], "static": [], "unused": []}
    series = table[ids].n_unique() if ids else 1
    for column in table[names] if names else []:
        distinct = column.drop_nulls().n_unique()
        readable = column.dtype.is_numeric() or column.dtype in (pl.String, pl.Boolean)
        if distinct < 2 or not readable or (column.dtype == pl.String and distinct > max(series, table.height / 10)):
            role = "unused"
        elif ids and table[[*ids, column.name]].drop_nulls().n_unique() <= series:
            role = "static"
        else:
            role = "known" if future.any() and column.filter(future).is_not_null().sum() > future.sum() / 2 else "past"
        roles[role].append(column.name)
    return roles
