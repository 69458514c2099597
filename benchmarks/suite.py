"""A suite folder (tasks.toml, data/, peers.csv, score.py), and its tasks as mqrnn projects."""

import importlib.util
import tomllib
from pathlib import Path
from types import ModuleType

from mqrnn.config import Project

DECILES = [decile / 10 for decile in range(1, 10)]


def scorer(suite: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location("score", suite / "score.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def tasks(suite: Path) -> dict[str, dict]:
    return tomllib.loads((suite / "tasks.toml").read_text())


def project(suite: Path, name: str, model: dict) -> Project:
    """The config that a user would write: the task's columns, horizon and origins, and nothing tuned."""
    task = tasks(suite)[name]
    roles = {key: task[key] for key in ("frequency", "known", "past", "static") if key in task}
    competition = task.get("competition", False)
    columns = {"id": "series_id", "time": "ts", "target": "y", "missing": "unknown"}
    quantiles = [percent / 100 for percent in range(1, 100)] if competition else DECILES
    return Project(
        file=suite.resolve() / "forecast.toml",
        name=name,
        data={"source": f"data/{name}.parquet", **columns, **roles},
        forecast={"horizon": task["horizon"], "quantiles": quantiles},
        model=model,
        backtest={"origins": task["origins"], "refit": competition},
    )
