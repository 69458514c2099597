"""Turns a config file or keyword arguments into their sections, or into one message about the first mistake."""

import tomllib
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from mqrnn import config
from mqrnn.errors import InputError, suggestion

SECTIONS: dict[str, type[config.Section]] = {
    "data": config.Data,
    "forecast": config.Forecast,
    "model": config.Model,
    "backtest": config.Backtest,
    "warehouse": config.Store,
    "schedule": config.Schedule,
    "cluster": config.Cluster,
}
S = TypeVar("S", bound=config.Section)


def read_project(path: str | Path) -> config.Project:
    file = Path(path).resolve()
    try:
        keys = validate(config.Config, tomllib.loads(file.read_text(encoding="utf-8-sig")))
        check_rollups(keys.data, keys.forecast)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None
    return config.Project.model_construct(file=file, **dict(keys))


def split_keywords(keywords: dict[str, Any]) -> tuple[config.Columns, config.Forecast, config.Model]:
    """Sort the keyword arguments of `fit` into their sections."""

    def section(kind: type[S]) -> S:
        return validate(kind, {key: value for key, value in keywords.items() if key in kind.model_fields})

    allowed = [*config.Columns.model_fields, *config.Forecast.model_fields, *config.Model.model_fields]
    for key in keywords:
        if key not in allowed:
            raise InputError(f"unknown key {key}{suggestion(key, allowed)}")
    columns, task = section(config.Columns), section(config.Forecast)
    check_rollups(columns, task)
    return columns, task, section(config.Model)


def check_rollups(columns: config.Columns, task: config.Forecast) -> None:
    for name in (name for rollup in task.rollups for name in rollup):
        if name not in (*columns.id, *columns.static):
            raise InputError(f"rollups has {name!r}, which is listed under neither id nor static")
        if config.RESULT_COLUMN.fullmatch(name):
            raise InputError(f"rollups has {name!r}, which is the name of a result column; rename it")


def validate(kind: type[S], values: dict[str, Any]) -> S:
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        # A misspelt key is also a missing one, and the spelling is the cause.
        first = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
    path = [str(part) for part in first["loc"][: 2 if kind is config.Config else 1]]
    key = ".".join(path)
    if key in ("data.source", "data.reissued") and len(first["loc"]) > 2:
        raise InputError(
            f'{key} should be a path, or a database such as {{ url = "postgresql://…", sql = "select …" }}'
        )
    if first["type"] == "extra_forbidden":
        homes = [name for name, section in SECTIONS.items() if path[-1] in section.model_fields]
        siblings = list(SECTIONS.get(path[0], kind).model_fields)
        hint = f"; it belongs under [{homes[0]}]" if homes else suggestion(path[-1], siblings)
        raise InputError(f"unknown key {key}{hint}")
    if first["type"] == "missing":
        raise InputError(f"the key {key} is required")
    if first["type"] == "value_error":
        raise InputError(f"{key}: {first['ctx']['error']}".removeprefix(": "))
    # A URL may hold a password, and a table a URL.
    found = repr(first["input"])
    found = "" if isinstance(first["input"], dict) or "://" in found or len(found) > 80 else f", not {found}"
    raise InputError(f"{key}: {first['msg'].replace('Input should', 'should')}{found}")
