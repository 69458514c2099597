"""The keys of forecast.toml. The Python API takes the same keys as keyword arguments."""

import codecs
import re
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from zoneinfo import available_timezones

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator

MAX_HORIZON, MAX_QUANTILES, MAX_COVARIATES = 10_000, 999, 500
FREQUENCY = re.compile(r"([1-9]\d{0,5})(s|m|h|bd|d|w|mo|q|y)")
RESULT_COLUMN = re.compile(
    r"origin|ts|horizon|mean|status|in_sample|model_version|run_id|actual|quantile|value|span|rollup_by|scenario"
    r"|base_mean|lift|extrapolated|input|effect|p\d+(_\d+)?",
    re.IGNORECASE,
)
DURATION_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}


def duration(text: str) -> timedelta:
    if not re.fullmatch(r"\d{1,6}(\.\d+)?[smhd]", text):
        raise ValueError(f"{text!r} is not a duration; write one such as 30s, 10m, 2h or 90d")
    return timedelta(seconds=float(text[:-1]) * DURATION_UNITS[text[-1]])


def _is_duration(text: str) -> str:
    duration(text)
    return text


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str | int | float) else list(value) if isinstance(value, tuple) else value


Listed = BeforeValidator(_as_list)
Names = Annotated[list[str], Listed]
Count = Annotated[int, Field(ge=1)]
Steps = Annotated[int, Field(ge=0, le=MAX_HORIZON)]
Duration = Annotated[str, AfterValidator(_is_duration)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, defer_build=True)


class Columns(Section):
    """What each column of the table means."""

    id: Names = []
    time: str
    hour: str | None = None
    target: str
    time_format: str | None = None
    frequency: str | None = None
    timezone: str | None = None
    stamps: Literal["start", "end"] = "start"
    aggregate: Literal["sum", "mean"] | None = None
    missing: Literal["zero", "unknown"] | None = None
    active: str | None = None
    delay: Steps = 0
    known: Names = []
    past: Names = []
    static: Names = []
    holidays: str | None = None

    @property
    def times(self) -> list[str]:
        return [self.time, *filter(None, [self.hour])]

    @property
    def attributes(self) -> list[str]:
        """The id and static columns, once each."""
        return list(dict.fromkeys(self.id + self.static))

    @property
    def covariates(self) -> list[str]:
        return [*self.known, *self.past, *self.static]

    @property
    def names(self) -> list[str]:
        """Every column that is read, once."""
        return list(dict.fromkeys([*self.id, *self.times, self.target, *filter(None, [self.active]), *self.covariates]))

    @field_validator("frequency")
    @classmethod
    def _is_frequency(cls, value: str | None) -> str | None:
        if value is not None and not FREQUENCY.fullmatch(value):
            raise ValueError(f"{value!r} is not a frequency; write one such as 15m, 1h, 1d, 1bd, 1w, 1mo, 1q or 1y")
        return value

    @field_validator("timezone")
    @classmethod
    def _is_zone(cls, value: str | None) -> str | None:
        if value is not None and value not in available_timezones():
            raise ValueError(f"{value!r} is not a time zone; write one such as Europe/Berlin")
        return value

    @model_validator(mode="after")
    def _has_one_role_a_column(self) -> Self:
        if len(self.covariates) > MAX_COVARIATES:
            raise ValueError(f"{len(self.covariates)} covariates are past the limit of {MAX_COVARIATES}")
        roles = [*self.id, *self.times, self.target, *self.known, *self.past]
        roles += [name for name in self.static if name not in self.id]
        for name in roles:
            if roles.count(name) > 1:
                raise ValueError(f"column {name!r} is listed twice; give it one role")
            if name == "*" or (name.startswith("^") and name.endswith("$")):
                raise ValueError(f"column {name!r} has a name that Polars reads as a pattern; rename it")
        for name in self.id:
            if RESULT_COLUMN.fullmatch(name):
                raise ValueError(f"id column {name!r} has the name of a result column; rename it")
        if self.aggregate and not self.frequency:
            raise ValueError("aggregate needs the frequency that rows add up to")
        return self


class Reading(Section):
    """How a text file or a workbook is read."""

    encoding: str = "utf-8"
    decimal: Literal[".", ","] | None = None
    sheet: str | None = None

    @field_validator("encoding")
    @classmethod
    def _is_encoding(cls, value: str) -> str:
        try:
            return codecs.lookup(value).name
        except LookupError:
            raise ValueError(f"{value!r} is not an encoding; write one such as cp1252 or utf-16") from None


class Database(Section):
    url: str = Field(repr=False)
    sql: str = Field(repr=False)


class Data(Columns, Reading):
    source: str | Database | dict[str, str | Database] = Field(union_mode="left_to_right")
    query: str | None = None
    wide: bool = False
    reissued: str | Database | None = None

    @property
    def sources(self) -> dict[str, str | Database]:
        return self.source if isinstance(self.source, dict) else {"source": self.source}


class Forecast(Section):
    horizon: Annotated[int, Field(ge=1, le=MAX_HORIZON)]
    lead: Steps = 0
    quantiles: Annotated[list[Annotated[float, Field(ge=0.001, le=0.999)]], Listed] = Field(
        default=[0.1, 0.5, 0.9], min_length=1, max_length=MAX_QUANTILES
    )
    integer: bool | None = None
    nonnegative: bool | None = None
    totals: Annotated[list[Count], Listed] = []
    rollups: Annotated[list[Names], Listed] = []

    @field_validator("quantiles", "totals")
    @classmethod
    def _in_order(cls, value: list[float]) -> list[float]:
        return sorted({round(each, 6) for each in value})

    @model_validator(mode="after")
    def _totals_lie_in_the_horizon(self) -> Self:
        if max(self.totals, default=0) > self.horizon:
            raise ValueError(f"totals has {max(self.totals)}, which is longer than the horizon of {self.horizon}")
        return self

    def ahead(self, columns: Columns) -> range:
        """The steps that are forecast, counted from the last one whose target is known."""
        return range(columns.delay + self.lead + 1, columns.delay + self.lead + self.horizon + 1)


class Model(Section):
    """A key left out is chosen from the data: see plan.py."""

    encoder: Literal["wavenet", "lag", "lstm", "gru", "narx"] = "wavenet"
    seed: Annotated[int, Field(ge=0)] = 0
    device: Literal["cpu", "cuda"] | None = None
    budget: Duration | None = None
    steps: Count | None = None
    members: Annotated[int, Field(ge=1, le=256)] | None = None
    width: Annotated[int, Field(ge=2, le=4096)] | None = None
    context: Annotated[int, Field(ge=1, le=100_000)] | None = None
    lags: Annotated[int, Field(ge=1, le=10_000)] | None = None
    seasons: Annotated[list[Annotated[int, Field(ge=2)]] | None, Listed] = None
    calibrate: bool = True

    def shared_by(self, fits: int) -> Self:
        """These options with an equal share of the budget."""
        if self.budget is None:
            return self
        return self.model_copy(update={"budget": f"{min(duration(self.budget).total_seconds() / fits, 999_999):f}s"})


class Backtest(Section):
    windows: Count | None = None
    origins: Annotated[list[datetime | date | str], Field(min_length=1)] | None = None
    step: Count | None = None
    refit: bool | Literal["warm"] = False

    @model_validator(mode="after")
    def _places_origins_one_way(self) -> Self:
        if self.origins and (self.windows or self.step):
            raise ValueError("give either origins, or windows and step")
        return self


class Store(Section):
    path: str = "warehouse"
    publish: str | None = Field(default=None, repr=False)


class Schedule(Section):
    train: str | None = None
    forecast: str | None = None
    monitor: str | None = None
    wait: Duration = "30m"
    retrain: bool = False


class Cluster(Section):
    ray: str | None = None

    @field_validator("ray")
    @classmethod
    def _is_address(cls, value: str | None) -> str | None:
        # Given "auto" or "local", prefect-ray would start a cluster that listens on every interface.
        if value is not None and not re.fullmatch(r".+:\d+", value):
            raise ValueError("should be the host and port of a running cluster, such as 127.0.0.1:6379")
        return value


class Config(Section):
    name: Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]*$", max_length=60)]
    data: Data
    forecast: Forecast
    model: Model = Field(default_factory=Model)
    backtest: Backtest = Field(default_factory=Backtest)
    scenarios: dict[str, str] = {}
    warehouse: Store = Field(default_factory=Store)
    schedule: Schedule = Field(default_factory=Schedule)
    cluster: Cluster = Field(default_factory=Cluster)


class Project(Config):
    """A config and where it lies, since its paths start from there."""

    file: Path

    @property
    def folder(self) -> Path:
        return self.file.parent

    @property
    def state(self) -> Path:
        """Where the embedded Prefect server, checkpoints and spilled data are kept."""
        return self.folder / ".mqrnn"

    def public(self) -> dict[str, Any]:
        """The keys that shape a forecast, without those whose text can hold a password."""
        hidden = {"query", "reissued"} | (set() if isinstance(self.data.source, str) else {"source"})
        sections = {name: getattr(self, name) for name in ("data", "forecast", "model", "backtest")}
        return {
            name: keys.model_dump(mode="json", exclude=hidden, exclude_none=True) for name, keys in sections.items()
        }
