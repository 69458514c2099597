"""The keys of forecast.toml. The Python API takes the same keys as keyword arguments."""

import difflib
import re
import tomllib
from datetime import date, datetime
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar
from zoneinfo import available_timezones

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator, model_validator

from mqrnn.errors import InputError

MAX_HORIZON = 10_000
FREQUENCY = re.compile(r"([1-9]\d*)(s|m|h|d|w|mo|q|y)")
RESULT_COLUMN = re.compile(
    r"origin|ts|horizon|mean|status|in_sample|model_version|run_id|actual|quantile|value|p\d+(_\d+)?", re.IGNORECASE
)


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str) else list(value) if isinstance(value, tuple) else value


Names = Annotated[list[str], BeforeValidator(_as_list)]
Count = Annotated[int, Field(ge=1)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)


class Columns(Section):
    """What each column of the table means."""

    id: Names = []
    time: str
    target: str
    frequency: str | None = None
    timezone: str | None = None
    missing: Literal["zero", "unknown"] | None = None
    active: str | None = None
    known: Names = []
    past: Names = []
    static: Names = []
    holidays: str | None = None

    @property
    def names(self) -> list[str]:
        """Every column that is read, once."""
        active = [self.active] if self.active else []
        return list(dict.fromkeys([*self.id, self.time, self.target, *active, *self.known, *self.past, *self.static]))

    @field_validator("frequency")
    @classmethod
    def _is_duration(cls, value: str | None) -> str | None:
        if value is not None and not FREQUENCY.fullmatch(value):
            raise ValueError(f"{value!r} is not a frequency; write one such as 15m, 1h, 1d, 1w, 1mo, 1q or 1y")
        return value

    @field_validator("timezone")
    @classmethod
    def _is_zone(cls, value: str | None) -> str | None:
        if value is not None and value not in available_timezones():
            raise ValueError(f"{value!r} is not a time zone; write one such as Europe/Berlin")
        return value

    @model_validator(mode="after")
    def _has_one_role_a_column(self) -> Self:
        roles = [*self.id, self.time, self.target, *self.known, *self.past]
        roles += [name for name in self.static if name not in self.id]
        for name in roles:
            if roles.count(name) > 1:
                raise ValueError(f"column {name!r} is listed twice; give it one role")
        for name in self.id:
            if RESULT_COLUMN.fullmatch(name):
                raise ValueError(f"id column {name!r} has the name of a result column; rename it")
        return self


class Data(Columns):
    source: str | dict[str, str]
    query: str | None = None


class Forecast(Section):
    horizon: Annotated[int, Field(ge=1, le=MAX_HORIZON)]
    lead: Annotated[int, Field(ge=0, le=MAX_HORIZON)] = 0
    quantiles: Annotated[list[Annotated[float, Field(ge=0.001, le=0.999)]], BeforeValidator(_as_list)] = Field(
        default=[0.1, 0.5, 0.9], min_length=1
    )
    integer: bool | None = None
    nonnegative: bool | None = None

    @property
    def reach(self) -> int:
        """Steps from the origin to the last one forecast."""
        return self.lead + self.horizon

    @field_validator("quantiles")
    @classmethod
    def _in_order(cls, value: list[float]) -> list[float]:
        return sorted({round(level, 6) for level in value})


class Model(Section):
    """A key left out is chosen from the data: see plan.py."""

    encoder: Literal["wavenet", "lstm"] = "wavenet"
    seed: Annotated[int, Field(ge=0)] = 0
    device: Literal["cpu", "cuda"] | None = None
    budget: str | None = None
    steps: Count | None = None
    members: Count | None = None
    width: Annotated[int, Field(ge=2)] | None = None
    context: Count | None = None
    lags: Count | None = None
    seasons: Annotated[list[Annotated[int, Field(ge=2)]] | None, BeforeValidator(_as_list)] = None
    calibrate: bool = True

    @property
    def budget_seconds(self) -> float | None:
        return float(self.budget[:-1]) * {"s": 1, "m": 60, "h": 3600}[self.budget[-1]] if self.budget else None

    def shared_by(self, fits: int) -> Self:
        """These options with an equal share of the budget."""
        return self.model_copy(update={"budget": f"{self.budget_seconds / fits:f}s"}) if self.budget_seconds else self

    @field_validator("budget")
    @classmethod
    def _is_duration(cls, value: str | None) -> str | None:
        if value is not None and not (re.fullmatch(r"\d+(\.\d+)?[smh]", value) and float(value[:-1]) > 0):
            raise ValueError(f"{value!r} is not a duration; write one such as 30s, 10m or 2h")
        return value


class Backtest(Section):
    windows: Count | None = None
    origins: Annotated[list[datetime | date | str], Field(min_length=1)] | None = None
    step: Count | None = None
    refit: bool = False

    @model_validator(mode="after")
    def _places_origins_one_way(self) -> Self:
        if self.origins and (self.windows or self.step):
            raise ValueError("give either origins, or windows and step")
        return self


class Store(Section):
    path: str = "warehouse"


class Schedule(Section):
    train: str | None = None
    forecast: str | None = None


class Config(Section):
    name: Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]*$")]
    data: Data
    forecast: Forecast
    model: Model = Model()
    backtest: Backtest = Backtest()
    warehouse: Store = Store()
    schedule: Schedule = Schedule()


class Project(Config):
    """A config and where it lies, since its paths start from there."""

    file: Path

    @property
    def folder(self) -> Path:
        return self.file.parent

    @property
    def state(self) -> Path:
        """Where the embedded MLflow and Prefect keep their stores."""
        return self.folder / ".mqrnn"


SECTIONS: dict[str, type[Section]] = {
    "data": Data,
    "forecast": Forecast,
    "model": Model,
    "backtest": Backtest,
    "warehouse": Store,
    "schedule": Schedule,
}
S = TypeVar("S", bound=Section)


def read_project(path: str | Path) -> Project:
    file = Path(path).resolve()
    try:
        config = validate(Config, tomllib.loads(file.read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None
    return Project(file=file, **dict(config))


def split_keywords(keywords: dict[str, Any]) -> tuple[Columns, Forecast, Model]:
    """Sort the keyword arguments of `fit` into their sections."""

    def section(kind: type[S]) -> S:
        return validate(kind, {key: value for key, value in keywords.items() if key in kind.model_fields})

    allowed = [*Columns.model_fields, *Forecast.model_fields, *Model.model_fields]
    for key in keywords:
        if key not in allowed:
            raise InputError(f"unknown key {key}{suggestion(key, allowed)}")
    return section(Columns), section(Forecast), section(Model)


def validate(kind: type[S], values: dict[str, Any]) -> S:
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        # A misspelt key is also a missing one, and the spelling is the cause.
        first = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
    path = [str(part) for part in first["loc"][: 2 if kind is Config else 1]]
    key = ".".join(path)
    if first["type"] == "extra_forbidden":
        homes = [name for name, section in SECTIONS.items() if path[-1] in section.model_fields]
        siblings = list(SECTIONS.get(path[0], kind).model_fields)
        hint = f"; it belongs under [{homes[0]}]" if homes else suggestion(path[-1], siblings)
        raise InputError(f"unknown key {key}{hint}")
    if first["type"] == "missing":
        raise InputError(f"the key {key} is required")
    if first["type"] == "value_error":
        raise InputError(f"{key}: {first['ctx']['error']}".removeprefix(": "))
    # A table may hold a URL with a password, so only plain values are quoted back.
    found = "" if isinstance(first["input"], dict) else f", not {first['input']!r}"
    raise InputError(f"{key}: {first['msg'].replace('Input should', 'should')}{found}")


def suggestion(name: str, choices: list[str]) -> str:
    lowered = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(name.lower(), lowered, n=1)
    return f"; did you mean {lowered[close[0]]!r}?" if close else f"; the choices are {', '.join(choices)}"
