"""All that a forecast needs, and its stored form."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import polars as pl
import torch
from torch import Tensor

from mqrnn import config
from mqrnn.encoding import Encoding
from mqrnn.errors import InputError
from mqrnn.grid import Grid
from mqrnn.network import Network
from mqrnn.plan import Inputs, Plan
from mqrnn.prior import Prior
from mqrnn.scaling import Scaling
from mqrnn.storage import read_model, write_model
from mqrnn.training import Trained

# What is forecast, and from what. The other keys of [data] and [forecast] may change under a trained model.
TASK_KEYS = ("id", "time", "target", "timezone", "stamps", "delay", "horizon", "lead")
INPUT_KEYS = ("known", "past", "static", "holidays")


@dataclass
class Model:
    columns: config.Columns
    task: config.Forecast
    grid: Grid
    encoding: Encoding
    trained: Trained
    sample: pl.DataFrame  # the id and static columns, as text, of the series whose held-out errors are kept
    trained_through: int  # a step

    @property
    def plan(self) -> Plan:
        return self.trained.network.plan

    @property
    def device(self) -> torch.device:
        return self.trained.prior.unit.device

    def choices(self) -> dict[str, Any]:
        """What the training chose, where the config did not say."""
        chosen = {key: getattr(self.plan, key) for key in ("context", "lags", "seasons", "width")}
        chosen |= {"members": self.trained.network.members, "steps": self.trained.steps}
        chosen |= {"calibrated": bool((self.trained.calibration != 1).any())}
        for key in ("integer", "nonnegative"):
            chosen[key] = getattr(self.plan, key) if getattr(self.task, key) is None else getattr(self.task, key)
        return chosen

    def difference(self, columns: config.Columns, task: config.Forecast, keys: tuple[str, ...]) -> str | None:
        """One of `keys` on which this model's training disagrees with the given config."""
        trained, wanted = dict(self.columns) | dict(self.task), dict(columns) | dict(task)
        if columns.frequency not in (None, self.columns.frequency, self.grid.frequency):
            return f"frequency = {self.grid.frequency!r}, not {columns.frequency!r}"
        changed = (f"{key} = {trained[key]!r}, not {wanted[key]!r}" for key in keys if trained[key] != wanted[key])
        return next(changed, None)

    def save(self, path: str | Path) -> None:
        trained = self.trained
        description = {
            "columns": self.columns.model_dump(include=set(config.Columns.model_fields)),
            "task": self.task.model_dump(),
            **{name: asdict(getattr(self, name)) for name in ("grid", "encoding", "plan")},
            "sample": self.sample.to_dict(as_series=False),
            "trained_through": self.trained_through,
            "members": trained.network.members,
            "steps": trained.steps,
            "curves": trained.curves,
        }
        tensors = {f"network.{name}": tensor for name, tensor in trained.network.state_dict().items()}
        tensors |= {f"prior.{name}": tensor for name, tensor in trained.prior.tensors().items()}
        tensors |= {name: getattr(trained, name) for name in ("calibration", "sample", "scores")}
        write_model(_in_folder(path), description, tensors)

    @classmethod
    def load(cls, path: str | Path, device_name: str | None = None) -> Self:
        saved, tensors = read_model(_in_folder(path))
        device = find_device(device_name)

        def under(prefix: str) -> dict[str, Tensor]:
            return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}

        with torch.random.fork_rng([]):
            network = Network(Plan(**saved["plan"] | {"inputs": Inputs(**saved["plan"]["inputs"])}), saved["members"])
        network.load_state_dict(under("network."))
        scalings = {name: Scaling(**scaling) for name, scaling in saved["encoding"]["scalings"].items()}
        trained = Trained(
            network.to(device).eval().requires_grad_(False),
            Prior(**under("prior.")).to(device),
            **{name: tensors[name] for name in ("calibration", "sample", "scores")},
            steps=saved["steps"],
            curves=[tuple(point) for point in saved["curves"]],
        )
        return cls(
            config.Columns(**saved["columns"]),
            config.Forecast(**saved["task"]),
            Grid(**saved["grid"]),
            Encoding(**saved["encoding"] | {"scalings": scalings}),
            trained,
            pl.DataFrame(saved["sample"], dict.fromkeys(saved["sample"], pl.String)),
            saved["trained_through"],
        )


def find_device(name: str | None) -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        raise InputError('device = "cuda", but torch finds no GPU here')
    return torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))


def _in_folder(path: str | Path) -> Path:
    """A folder stands for the model file in it."""
    return Path(path) / "model.safetensors" if Path(path).is_dir() else Path(path)
