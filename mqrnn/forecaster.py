"""The Python interface: Polars or pandas frames in, and the same kind out."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import polars as pl

from mqrnn import config, explanation, ranks
from mqrnn.checks import check_names
from mqrnn.dataset import Dataset, Request, Time, build_dataset
from mqrnn.errors import InputError
from mqrnn.fitting import train_model
from mqrnn.model import Model
from mqrnn.prediction import Job, predict
from mqrnn.status import require_known_inputs
from mqrnn.validation import check_rollups, split_keywords, validate

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

Frame = TypeVar("Frame", pl.DataFrame, "pd.DataFrame")
AnyFrame: TypeAlias = "pl.DataFrame | pd.DataFrame"


class Forecaster(Model):
    """Every method takes a `frame` with the columns that the model was fitted on: the history, and future rows with
    the known inputs. `origin` is by default the last step that has a target. `reissued` is as for `fit`.
    """

    def forecast(self, frame: Frame, origin: Time | None = None, reissued: "AnyFrame | None" = None) -> Frame:
        """One row per series and horizon."""
        return self._predict("forecasts", frame, origin, reissued)

    def totals(
        self,
        frame: Frame,
        spans: list[int] | None = None,
        origin: Time | None = None,
        reissued: "AnyFrame | None" = None,
    ) -> Frame:
        """Quantiles of each series' sum over the first steps of the horizon, by default all of them."""
        return self._predict("totals", frame, origin, reissued, totals=spans or self.task.totals or [self.task.horizon])

    def rollups(
        self,
        frame: Frame,
        by: str | list[str] | None = None,
        origin: Time | None = None,
        reissued: "AnyFrame | None" = None,
    ) -> Frame:
        """Quantiles of the sum over the series that agree on the id or static columns `by`."""
        rollups: object = (self.task.rollups or [[]]) if by is None else [by]
        return self._predict("rollups", frame, origin, reissued, rollups=rollups, totals=self.task.totals)

    def what_if(self, frame: Frame, sql: str, origin: Time | None = None, reissued: "AnyFrame | None" = None) -> Frame:
        """The forecasts of the series whose inputs `sql` changes, such as "update future set price = 0.9 * price"."""
        return self._predict("scenarios", frame, origin, reissued, {"what_if": sql})

    def effects(self, frame: Frame, origin: Time | None = None, reissued: "AnyFrame | None" = None) -> Frame:
        """By how much each known input moves each mean, against its series' usual value."""
        data, step = self._read(frame, origin, reissued)
        return _like(frame, explanation.effects(self, data, next(iter(data)).ids, step))

    def importance(self, frame: Frame, origin: Time | None = None, reissued: "AnyFrame | None" = None) -> Frame:
        """The share by which the loss from `origin` on, or over the last horizon, rises when an input is shuffled."""
        data: Dataset = _dataset(frame, self.columns, Request(self.grid), reissued)
        newest: int = max(data.first, data.last - self.plan.reach)
        start: int = newest if origin is None else data.origin(origin)
        origins: list[int] = list(range(start, max(start, newest) + 1, self.task.horizon))
        return _like(frame, explanation.importance(self, data, origins))

    def plot(
        self,
        frame: AnyFrame,
        series: dict[str, Any] | None = None,
        origin: Time | None = None,
        reissued: "AnyFrame | None" = None,
    ) -> "Figure":
        """A fan chart of the series with these ids, by default the one with the largest forecast."""
        from mqrnn.charts import fan_chart

        data, step = self._read(frame, origin, reissued)
        rows, ids = predict(Job(replace(self, task=self._task()), data, [step]))["forecasts"].collect(), self.columns.id
        check_names(list(series or {}), ids)
        rows = rows.filter(
            True, *(pl.col(name).cast(pl.String) == str(value) for name, value in (series or {}).items())
        )
        if rows.is_empty():
            raise InputError(f"no series has the ids {series}")
        if ids:
            rows = rows.join(rows.group_by(ids).agg(pl.col("mean").abs().sum()).top_k(1, by="mean"), on=ids, how="semi")
        return fan_chart(data.select(rows[ids].head(1)), [rows.sort("horizon")], self.task)

    def _task(self, **keys: Any) -> config.Forecast:
        task = validate(config.Forecast, dict(self.task) | {"totals": [], "rollups": []} | keys)
        check_rollups(self.columns, task)
        return task

    def _read(self, frame: AnyFrame, origin: Time | None, reissued: "AnyFrame | None") -> tuple[Dataset, int]:
        data = _dataset(frame, self.columns, Request(self.grid, origin), reissued)
        step = data.origin(origin)
        require_known_inputs(data, step, self.task)
        return data, step

    def _predict(
        self,
        table: str,
        frame: Frame,
        origin: Time | None,
        reissued: "AnyFrame | None",
        scenarios: dict[str, str] | None = None,
        **keys: Any,
    ) -> Frame:
        model, (data, step) = replace(self, task=self._task(**keys)), self._read(frame, origin, reissued)
        return _like(frame, predict(Job(model, data, [step], None, scenarios or {}))[table].collect())


def fit(frame: AnyFrame, reissued: "AnyFrame | None" = None, **keys: Any) -> Forecaster:
    """Train on a table with one row per series and step.

    The keywords are the keys of forecast.toml's [data], [forecast] and [model] sections. `time`, `target` and `horizon`
    are required. `reissued` holds versions of known inputs, each with the time it was `available_at`.
    """
    columns, task, options = split_keywords(keys)
    data = _dataset(frame, columns, Request(), reissued)
    ranks.join()
    return Forecaster(**vars(train_model(data, data.last, task, options)))


def load(path: str | Path) -> Forecaster:
    """Read a model that `Forecaster.save` wrote."""
    return Forecaster.load(path)


def _dataset(frame: AnyFrame, columns: config.Columns, request: Request, reissued: "AnyFrame | None") -> Dataset:
    versions = None if reissued is None else _as_polars(reissued, [*columns.names, "available_at"])
    return build_dataset(_as_polars(frame, columns.names), columns, request, versions)


def _as_polars(frame: AnyFrame, wanted: list[str]) -> pl.DataFrame:
    if isinstance(frame, pl.DataFrame):
        return frame
    import pandas as pd

    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"expected a Polars or pandas DataFrame, not {type(frame).__name__}")
    table = frame.reset_index([name for name in frame.index.names if name in wanted and name not in frame])
    # Other columns may hold anything, so only their names come along, for the message about a misspelt one.
    others = [pl.lit(None).alias(str(name)) for name in table.columns if name not in wanted]
    table = table[[name for name in wanted if name in table]]
    periods = {
        name: table[name].dt.to_timestamp()
        for name in wanted
        if name in table and isinstance(table[name].dtype, pd.PeriodDtype)
    }
    return pl.from_pandas(table.assign(**periods)).with_columns(others)


def _like(frame: Frame, table: pl.DataFrame) -> Frame:
    return table if isinstance(frame, pl.DataFrame) else table.to_pandas()
