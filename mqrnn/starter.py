"""Writes a first forecast.toml for a file or a database table, with the evidence for each line."""

import json
import os
import re
from pathlib import Path
from typing import Any

import duckdb
import polars as pl

from mqrnn import config, guessing
from mqrnn.cells import Cells
from mqrnn.clock import read_stamps
from mqrnn.databases import PASSWORD
from mqrnn.dates import is_time
from mqrnn.errors import AmbiguousError, InputError
from mqrnn.grid import Grid, find_grid
from mqrnn.guessing import Guess
from mqrnn.relations import brief, connect, fetch, literal, quote
from mqrnn.sheets import TEXT_FILES, WORKBOOKS
from mqrnn.sources import Sources, find_files
from mqrnn.validation import validate

MAX_ROWS = 5_000_000
HORIZONS = {"second": 24, "day": 28, "weekday": 20, "month": 12}
ZONES_BY_AUTUMN = {4: "Australia/Sydney", 10: "Europe/Berlin", 11: "America/New_York"}  # when the clocks go back
Lines = dict[str, Guess]


def write_config(source: str, table: str | None, file: Path, reading: dict[str, str]) -> list[str]:
    """Write `file`, and return the questions that it leaves to the user."""
    if file.exists():
        raise InputError(f"{file} exists; remove it, or name another file with --output")
    if any(not secret.startswith("${") for match in PASSWORD.findall(source) for secret in match if secret):
        raise InputError("keep the password out of the config: write ${PGPASSWORD} in its place, in single quotes")
    folder = file.resolve().parent
    place = source if "://" in source or source.startswith("${") else os.path.relpath(Path(source).expanduser(), folder)
    place = str(Path(source).expanduser().resolve()) if place.startswith("..") else place
    lines = {"source": Guess({"url": place, "sql": f"select * from {table}"} if table else place, "")}
    lines |= {key: Guess(value, "") for key, value in reading.items()}
    try:
        rows = _read(lines, folder)
    except duckdb.Error as error:
        raise InputError(f"cannot read {source}: {brief(error)}") from None
    horizon = _guess_periods(rows, lines) if sum(map(is_time, rows.columns)) > 2 else _guess_rows(rows, lines)

    name = re.sub(r"[^a-z0-9]+", "_", (table or Path(source).name.partition(".")[0]).lower()).strip("_")[:60]
    text = [f"# Written by `mqrnn init`. Lines marked ? need your word.\nname = {_toml(name or 'forecast')}\n\n[data]"]
    text += [_line(key, guess) for key, guess in lines.items()]
    text += [
        '# holidays = "US"  # a country or region, if holidays move the target',
        "\n[forecast]",
        _line("horizon", horizon),
    ]
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("\n".join([*text, "quantiles = [0.1, 0.5, 0.9]\n"]), encoding="utf-8")
    return [f"{key}: {guess.question}" for key, guess in (lines | {"horizon": horizon}).items() if guess.question]


def _read(lines: Lines, folder: Path) -> pl.DataFrame:
    data = validate(config.Data, {"time": "\0time", "target": "\0target"} | _values(lines))
    with connect() as connection:
        if isinstance(data.source, str) and data.source.lower().endswith(TEXT_FILES + WORKBOOKS):
            cells = Cells(connection, "source", find_files(folder, data.source), data, [])
            if cells.sheet.name:
                lines["sheet"] = Guess(cells.sheet.name, "the largest")
            time = guessing.find_time(fetch(connection, f"from {cells.table} limit 5000"))
            cells.drop_margins(time or cells.names[0], time is not None)
            try:
                decimal = data.decimal or cells.find_decimal([name for name in cells.names if name != time])
            except AmbiguousError as error:
                decimal, lines["decimal"] = error.choices[0], _ask(error)
            spelt = time and not cells.examples(time).str.contains(r"^\d{4}$").all()  # a year may be part of a date
            cells.create_view(data.model_copy(update={"time": time if spelt else "\0"}), decimal, None)
        else:
            Sources(connection, folder, data).attach("source", data.sources["source"], None)
        rows = fetch(connection, f"from source limit {MAX_ROWS}")
    if rows.is_empty():
        raise InputError("the data has no rows")
    rows = rows.drop([name for name in rows.columns if re.match(r"__index_level_|Unnamed: 0", name)])  # pandas' own
    return rows.with_columns(
        pl.col(pl.Categorical, pl.Enum).cast(pl.String), pl.col(pl.Float32, pl.Float64).fill_nan(None)
    )


def _guess_periods(rows: pl.DataFrame, lines: Lines) -> Guess:
    periods = [name for name in rows.columns if is_time(name)]
    labels = [
        name for name in rows.columns[: rows.columns.index(periods[0])] if rows[name].n_unique() > 1
    ] or rows.columns[:1]
    ids = next((labels[: n + 1] for n in range(len(labels)) if rows[labels[: n + 1]].n_unique() == rows.height), labels)
    lines["wide"] = Guess(True, f"{len(periods)} columns are named for periods")
    lines["id"] = Guess([name for name in ids if name not in periods], "these tell the rows apart")
    lines["time"], lines["target"] = Guess("period", "a name for the headers"), Guess("amount", "a name for the cells")
    if static := [name for name in labels if name not in ids]:
        lines["static"] = Guess(static, "the other labels")
    return _horizon(_guess_grid(_stamps(pl.DataFrame({"period": periods}), lines), lines), 0)


def _guess_rows(rows: pl.DataFrame, lines: Lines) -> Guess:
    time = guessing.find_time(rows)
    if (parts := guessing.find_parts(rows)) and (time is None or time in parts):
        joined = ", ".join(f"{literal(mark)}, {quote(name)}" for name, mark in parts.items()).removeprefix("'', ")
        lines["query"] = Guess(f"select *, concat({joined}) as period from source", "the date has several columns")
        period = pl.concat_str(pl.lit(mark) + pl.col(name).cast(pl.String) for name, mark in parts.items())
        rows, time = rows.with_columns(period=period).drop(list(parts)), "period"
    if time is None:
        raise InputError(
            f"none of the columns ({', '.join(rows.columns[:12])}) holds dates of a known spelling. Write the config "
            "by hand, with the dates' strptime pattern as time_format, or with a query that builds them"
        )
    lines["time"] = Guess(time, f"dates such as {rows[time].drop_nulls()[0]}")
    if hour := guessing.find_hour(rows, time):
        lines["hour"] = Guess(hour, "hours of the day")
        if rows[hour].cast(pl.String).str.starts_with("25").any():
            lines["timezone"] = Guess(
                "Europe/Berlin", "a day has 25 hours", "In which zone did the clocks go back?", False
            )
            lines["stamps"] = Guess("end", "hours count from 1")
    rows = rows.drop_nulls([time, *filter(None, [hour])])
    rows = rows.with_columns(_stamps(rows, lines).alias(time)).drop(filter(None, [hour]))
    ids, unique = guessing.find_ids(rows, [time])
    if ids:
        question = None if unique else "Which columns make one series?"
        lines["id"] = Guess(ids, f"{rows[ids].n_unique():,} series", question)
    others = [name for name in rows.columns if name not in (time, *ids)]
    numbers = [name for name in others if rows[name].dtype.is_numeric() and rows[name].count()]
    target = guessing.find_target(rows, numbers, time)
    if not unique:
        lines["aggregate"] = Guess(
            "sum", "a series has several rows at a time", "Are the rows transactions, to add up?"
        )
        lines["frequency"] = Guess("1d", "what they add up to", "Is a day the step to forecast?")
    grid = _guess_grid(rows[time], lines)
    if target is None and not ids and all(name in numbers or not rows[name].count() for name in others):
        lines["wide"] = Guess(True, f"{len(numbers)} columns of numbers", "Is each a series? If not, name the target.")
        lines["id"], lines["target"] = (
            Guess(["series"], "a name for the headers"),
            Guess("amount", "a name for the cells"),
        )
        _guess_gaps(rows, numbers[0], [], grid, lines)
        return _horizon(grid, 0)
    lines["target"] = target or Guess(
        numbers[-1], "the last column of numbers", f"Which of {', '.join(numbers)} is to be forecast?"
    )
    name = str(lines["target"].value)
    future = rows[time] > rows[time].filter(rows[name].is_not_null()).max()
    roles = guessing.find_roles(rows, [each for each in others if each != name], ids, future)
    if not unique:  # a transaction's price or receipt number says nothing of a step without sales
        roles = {"static": [each for each in roles["static"] if rows[each].dtype == pl.String], "known": [], "past": []}
    if unused := [each for each in others if each not in (name, *roles["known"], *roles["past"], *roles["static"])]:
        lines["source"] = Guess(lines["source"].value, f"not used: {', '.join(unused[:12])}")
    evidence = {
        "known": "future rows carry these",
        "past": "no future rows carry these; one that is planned ahead goes under known, with such rows",
        "static": "constant within a series",
    }
    for role in (role for role in evidence if roles[role]):
        lines[role] = Guess(roles[role] + ids * (role == "static" and len(ids) > 1), evidence[role])
    _guess_gaps(rows.filter(~future), name, ids, grid, lines)
    return _horizon(grid, rows[time].filter(future).n_unique())


def _stamps(rows: pl.DataFrame, lines: Lines) -> pl.Series:
    try:
        return read_stamps(rows, _columns(lines))
    except AmbiguousError as error:
        lines["time_format"] = _ask(error)
        return read_stamps(rows, _columns(lines))


def _guess_grid(times: pl.Series, lines: Lines) -> Grid:
    try:
        grid = find_grid(times, _columns(lines))
    except InputError as error:
        if "set timezone" not in str(error):
            raise
        lines["timezone"] = Guess(
            "UTC", "the times are instants", "In which time zone do the days begin?", usable=False
        )
        grid = find_grid(times, _columns(lines))
    lines.setdefault("frequency", Guess(grid.frequency, "the commonest gap between times"))
    if grid.tick == "second":
        first, last = times.sort()[[0, -1]]
        if (first.hour * 60 + first.minute) * 60 == grid.size and (last.hour, last.minute) == (0, 0):
            lines["stamps"] = Guess("end", "the first time is one step past midnight, and the last is midnight")
    return grid


def _guess_gaps(rows: pl.DataFrame, target: str, ids: list[str], grid: Grid, lines: Lines) -> None:
    time = str(lines["time"].value)
    cells = rows.select(*ids, grid.containing(rows[time]).alias(time))
    repeated = rows[time].filter(cells.is_duplicated()).unique().sort()
    if len(repeated) and "aggregate" not in lines:
        autumn = (
            grid.tick == "second"
            and (repeated.dt.month().is_in(list(ZONES_BY_AUTUMN)) & (repeated.dt.hour() < 4)).all()
        )
        if autumn and not grid.timezone:
            zone = ZONES_BY_AUTUMN[repeated[-1].month]
            lines["timezone"] = Guess(
                zone, f"{repeated[0]} comes twice", "Did the clocks go back then, and in which zone?", False
            )
        else:
            question = 'Correct the file, or should such rows be combined, by "mean" or "sum"?'
            lines["aggregate"] = Guess("mean", f"{repeated[0]} comes twice", question, usable=False)
    step = pl.col(time)
    absent = cells.group_by(ids or pl.lit(0).alias("\0")).agg(step.max() - step.min() + 1 - step.n_unique())[time].sum()
    if absent or "aggregate" in lines:
        evidence = f"{absent:,} rows are absent" if absent else "for steps without rows"
        if "aggregate" in lines and lines["aggregate"].usable:
            lines["missing"] = Guess("zero", "a step without transactions")
        elif (
            not grid.timezone
            and not {"timezone", "aggregate"} & lines.keys()
            and _skips_spring_hours(cells[time], grid)
        ):
            lines["timezone"] = Guess(
                "America/New_York",
                "an hour is absent in spring",
                "Did the clocks go forward, and in which zone?",
                False,
            )
        elif grid.tick == "second" and rows[target].is_between(0, 1).sum() < rows.height / 100:
            lines["missing"] = Guess("unknown", f"{evidence}, and the target is hardly ever near zero")
        else:
            likely = "unknown" if (rows[target] == 0).any() else "zero"
            lines["missing"] = Guess(likely, evidence, 'Does an absent row mean "zero" or "unknown"?', usable=False)


def _skips_spring_hours(steps: pl.Series, grid: Grid) -> bool:
    ordered = steps.unique().sort()
    before = grid.times(ordered.filter(ordered.diff(-1) < -1)).cast(pl.Datetime)
    return len(before) > 0 and ((before.dt.month() == 3) & (before.dt.weekday() == 7) & (before.dt.hour() < 3)).all()


def _horizon(grid: Grid, future: int) -> Guess:
    if future:
        return Guess(min(future, config.MAX_HORIZON), "the steps that future rows cover")
    usual = {"1w": 13, "1q": 8, "1y": 3}.get(grid.frequency, HORIZONS[grid.tick])
    return Guess(
        max(usual, 86_400 // grid.size) if grid.tick == "second" and grid.size >= 300 else usual,
        "",
        f"How many steps of {grid.frequency} do you plan for?",
    )


def _ask(error: AmbiguousError) -> Guess:
    return Guess(error.choices[0], error.cause, f"Is it {' or '.join(map(_toml, error.choices))}?", usable=False)


def _values(lines: Lines) -> dict[str, Any]:
    return {key: guess.value for key, guess in lines.items()}


def _columns(lines: Lines) -> config.Columns:
    keys = ("time", "hour", "time_format", "frequency", "aggregate", "timezone", "stamps")
    return validate(
        config.Columns, {key: value for key, value in _values(lines).items() if key in keys} | {"target": "\0"}
    )


def _line(key: str, guess: Guess) -> str:
    comment = " ".join(f"{guess.evidence}{' ? ' + guess.question if guess.question else ''}".split())
    return f"{'# ' * (not guess.usable)}{key} = {_toml(guess.value)}{'  # ' * bool(comment)}{comment}"


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return f"{{ {', '.join(f'{key} = {_toml(each)}' for key, each in value.items())} }}"
    return json.dumps(value, ensure_ascii=False)
