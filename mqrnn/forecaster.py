"""A trained model, from tables in to tables out. Training, backtests and production all pass through here."""

import logging
import time
from dataclasses import asdict, dataclass
from datetime import date, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import polars as pl
import torch
from torch import Tensor

from mqrnn import config
from mqrnn.calibration import calibrate
from mqrnn.checks import check_names
from mqrnn.dataset import Dataset, build_dataset
from mqrnn.encoding import Encoding, Scaling
from mqrnn.errors import ForecastError, InputError
from mqrnn.grid import Grid
from mqrnn.inference import predict_ladders
from mqrnn.network import Network
from mqrnn.plan import Inputs, Plan, choose_plan
from mqrnn.prior import Prior
from mqrnn.progress import progress_bar
from mqrnn.quantiles import read_mean, read_quantiles
from mqrnn.results import quantile_column
from mqrnn.status import require_known_inputs, statuses
from mqrnn.storage import in_folder, read_model, write_model
from mqrnn.training import Effort, train_ensemble

if TYPE_CHECKING:
    import pandas as pd

Frame = TypeVar("Frame", pl.DataFrame, "pd.DataFrame")

log = logging.getLogger(__name__)


@dataclass
class Forecaster:
    columns: config.Columns
    task: config.Forecast
    grid: Grid
    encoding: Encoding
    plan: Plan
    prior: Prior
    network: Network
    calibration: Tensor
    trained_through: int  # a step
    steps: int
    curves: list[tuple[str, int, float]]  # name, training step, loss
    device: torch.device

    def forecast(self, frame: Frame, origin: str | date | datetime | None = None) -> Frame:
        """Forecast every series of `frame` from `origin`, by default the last step that has a target.

        `frame` has the columns that the model was fitted on: the history, and future rows with the known inputs.
        The result is the same kind of frame, with one row per series and horizon.
        """
        data = build_dataset(_as_polars(frame, self.columns), self.columns, self.grid)
        step = data.origin(origin)
        require_known_inputs(data, step, self.task)
        _, table = self.predict(data, step)
        return table if isinstance(frame, pl.DataFrame) else table.to_pandas()

    def predict(self, data: Dataset, origin: int) -> tuple[pl.DataFrame, pl.DataFrame]:
        """The series and step of each cell forecast from `origin`, and those cells' rows of the forecast table."""
        steps = range(origin - self.plan.history, origin + self.task.reach + 1)
        panel, series = self.encoding.panel(data, origin, steps)
        every = torch.arange(len(series))
        ladders = predict_ladders(
            self.network, panel.to(self.device), self.prior, every, torch.full_like(every, self.plan.history)
        )
        numbers = torch.cat([self._read(ladder) for ladder in ladders]).flatten(0, 1).numpy()

        horizon = pl.Series("horizon", np.tile(np.arange(1, self.task.horizon + 1, dtype=np.int32), len(series)))
        step = horizon.cast(pl.Int64) + origin + self.task.lead
        cells = pl.DataFrame({"series": series.to_numpy().repeat(self.task.horizon), "step": step})
        if len(broken := np.flatnonzero(~np.isfinite(numbers).all(1))):
            where = f"{data.label(cells['series'][int(broken[0])])} at {self.grid.time(step[int(broken[0])])}"
            raise ForecastError(f"{len(broken):,} forecasts are not finite, first for {where}; nothing was published")
        columns = [
            *(ids.gather(cells["series"]) for ids in data.ids),
            self.grid.times(pl.repeat(origin, len(step), eager=True)).alias("origin"),
            self.grid.times(step).alias("ts"),
            horizon,
            *pl.DataFrame(numbers, [*map(quantile_column, self.task.quantiles), "mean"], orient="row"),
            statuses(data, origin, self.task, cells),
        ]
        return cells, pl.DataFrame(columns).with_columns(in_sample=origin < self.trained_through)

    def choices(self) -> dict[str, Any]:
        """What the training chose, where the config did not say."""
        chosen = {key: getattr(self.plan, key) for key in ("context", "lags", "seasons", "width")}
        chosen |= {"members": self.network.members, "steps": self.steps}
        chosen |= {"calibrated": bool((self.calibration != 1).any())}
        for key in ("integer", "nonnegative"):
            chosen[key] = getattr(self.plan, key) if getattr(self.task, key) is None else getattr(self.task, key)
        return chosen

    def difference(self, columns: config.Columns, task: config.Forecast) -> str | None:
        """A key on which this model's training disagrees with the given config, and which needs a new one."""
        trained, wanted = dict(self.columns) | dict(self.task), dict(columns) | dict(task)
        for key in (*config.Columns.model_fields, "horizon", "lead"):
            if key != "missing" and trained[key] != wanted[key]:
                return f"{key} = {trained[key]!r}, not {wanted[key]!r}"
        return None

    def save(self, path: str | Path) -> None:
        description = {
            "columns": self.columns.model_dump(include=set(config.Columns.model_fields)),
            "task": self.task.model_dump(),
            **{name: asdict(getattr(self, name)) for name in ("grid", "encoding", "plan")},
            **{name: getattr(self, name) for name in ("trained_through", "steps", "curves")},
            "members": self.network.members,
        }
        tensors = {f"network.{name}": tensor for name, tensor in self.network.state_dict().items()}
        tensors |= {f"prior.{name}": tensor for name, tensor in self.prior.tensors().items()}
        write_model(in_folder(path), description, tensors | {"calibration": self.calibration})

    def _read(self, ladder: Tensor) -> Tensor:
        """[n, K, Q] to the wanted quantiles, then the mean."""
        ladder, chosen = calibrate(ladder, self.calibration), self.choices()
        if chosen["nonnegative"] and not self.plan.integer:  # a count's ladder is blurred by ±½, which its mean needs
            ladder = ladder.clamp(min=0)
        quantiles = read_quantiles(ladder, self.task.quantiles).cummax(-1).values  # against rounding error
        numbers = torch.cat([quantiles.round() if chosen["integer"] else quantiles, read_mean(ladder)[..., None]], -1)
        return (numbers.clamp(min=0) if chosen["nonnegative"] else numbers) + 0.0  # which turns −0 into 0


def fit(frame: "pl.DataFrame | pd.DataFrame", **keys: Any) -> Forecaster:
    """Train on a table with one row per series and step.

    The keywords are the keys of forecast.toml's [data], [forecast] and [model] sections.
    `time`, `target` and `horizon` are required.
    """
    columns, task, options = config.split_keywords(keys)
    data = build_dataset(_as_polars(frame, columns), columns)
    return train_forecaster(data, data.last, task, options)


def load(path: str | Path) -> Forecaster:
    """Read a model that `Forecaster.save` wrote."""
    saved, tensors = read_model(in_folder(path))
    device = _device(None)

    def under(prefix: str) -> dict[str, Tensor]:
        return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}

    plan = Plan(**saved["plan"] | {"inputs": Inputs(**saved["plan"]["inputs"])})
    with torch.random.fork_rng([]):
        network = Network(plan, saved["members"])
    network.load_state_dict(under("network."))
    scalings = {name: Scaling(**scaling) for name, scaling in saved["encoding"]["scalings"].items()}
    return Forecaster(
        columns=config.Columns(**saved["columns"]),
        task=config.Forecast(**saved["task"]),
        grid=Grid(**saved["grid"]),
        encoding=Encoding(**saved["encoding"] | {"scalings": scalings}),
        plan=plan,
        prior=Prior(**under("prior.")).to(device),
        network=network.to(device).eval().requires_grad_(False),
        calibration=tensors["calibration"],
        trained_through=saved["trained_through"],
        steps=saved["steps"],
        curves=[tuple(point) for point in saved["curves"]],
        device=device,
    )


def train_forecaster(data: Dataset, origin: int, task: config.Forecast, options: config.Model) -> Forecaster:
    """Train on what was known at `origin`."""
    started, device = time.monotonic(), _device(options.device)
    encoding = Encoding.learn(data, origin)
    panel, _ = encoding.panel(data, origin, range(data.first, origin + 1))
    overrides = options.model_dump(include={"encoder", "context", "lags", "seasons", "width"})
    plan = choose_plan(
        panel, encoding.inputs(data.columns, panel), data.grid.seconds, task.horizon, task.lead, **overrides
    )
    seconds = None if options.budget_seconds is None else options.budget_seconds - (time.monotonic() - started)
    with progress_bar() as report:
        effort = Effort(options.steps, options.members, seconds, options.calibrate, options.seed, report)
        trained = train_ensemble(panel.to(device), plan, effort)
    model = Forecaster(
        data.columns, task, data.grid, encoding, plan, trained_through=origin, device=device, **vars(trained)
    )
    chosen = ", ".join(f"{key} = {str(value).lower()}" for key, value in model.choices().items())
    log.info(
        "Trained through %s in %.0f s on %s: %s", data.grid.time(origin), time.monotonic() - started, device, chosen
    )
    return model


def _device(name: str | None) -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        raise InputError('device = "cuda", but torch finds no GPU here')
    return torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))


def _as_polars(frame: "pl.DataFrame | pd.DataFrame", columns: config.Columns) -> pl.DataFrame:
    if isinstance(frame, pl.DataFrame):
        return frame
    import pandas as pd

    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"expected a Polars or pandas DataFrame, not {type(frame).__name__}")
    frame = frame.reset_index([name for name in frame.index.names if name in columns.names and name not in frame])
    check_names(columns.names, list(map(str, frame.columns)))
    return pl.from_pandas(frame[columns.names])
