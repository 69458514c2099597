"""The tasks that the flows chain."""

import logging
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from prefect import task
from prefect.artifacts import create_table_artifact
from prefect.cache_policies import NO_CACHE
from prefect.runtime import flow_run

from mqrnn.backtest import Backtest, run_backtest
from mqrnn.config import Project
from mqrnn.dataset import Dataset
from mqrnn.errors import InputError
from mqrnn.forecaster import Forecaster, train_forecaster
from mqrnn.grid import Grid
from mqrnn.registry import Registry
from mqrnn.results import Kind, Run
from mqrnn.sources import load_dataset
from mqrnn.status import require_known_inputs
from mqrnn.warehouse import Warehouse

log = logging.getLogger(__name__)
# Prefect would otherwise hash every frame that a task is given.
step = task(cache_policy=NO_CACHE, persist_result=False)


@dataclass(frozen=True)
class Version:
    number: int
    model: Forecaster


def begin(kind: Kind, data: Dataset, origin: int) -> Run:
    return Run(kind, data.grid.time(origin), data.fingerprint, datetime.now(UTC), prefect_run_id=flow_run.id)


@step
def load_data(project: Project, grid: Grid | None = None) -> Dataset:
    data = load_dataset(project, grid)
    Warehouse(project).check(data)
    return data


@step
def check_origin(project: Project, data: Dataset, time: str | None) -> int:
    origin = data.origin(time)
    require_known_inputs(data, origin, project.forecast)
    return origin


@step
def backtest(project: Project, data: Dataset, registry: Registry, run: Run) -> Backtest:
    options = project.model.shared_by(2 if run.kind == "train" else 1)
    result = run_backtest(data, project.forecast, options, project.backtest)
    run.tables |= {"backtest_forecasts": result.forecasts, "backtest_metrics": result.metrics}
    registry.log_backtest(run, result)
    scores = [{"model": model, **result.scores(model)} for model in ("mqrnn", "seasonal_naive")]
    create_table_artifact(scores, description="Backtest: weighted quantile loss, and each quantile's coverage")
    if scores[0]["loss"] is not None:
        log.info("Weighted quantile loss: %.4f, against %.4f for seasonal naive", *(row["loss"] for row in scores))
    return result


@step
def train(project: Project, data: Dataset, registry: Registry, run: Run, scores: Backtest) -> Version:
    model = train_forecaster(data, data.last, project.forecast, project.model.shared_by(2))  # with the backtest
    model.predict(data, data.last)  # a model whose forecasts are not finite stops here, unregistered
    run.model_version = registry.register(run, model, scores.beats_baseline)
    return Version(run.model_version, model)


@step
def choose_champion(
    project: Project, data: Dataset, registry: Registry, challenger: Version, scores: Backtest
) -> Version:
    """The challenger has seen newer data, so it wins unless it lost to the baseline and the champion did not."""
    if scores.beats_baseline:
        return challenger
    log.warning("Version %d lost to seasonal naive in its backtest", challenger.number)
    number = registry.champion_version()
    if number is None or not registry.beat_baseline(number):
        return challenger
    champion = registry.load(number)
    if champion.difference(project.data, project.forecast) or champion.grid != data.grid:
        return challenger
    log.warning("Version %d stays the champion", number)
    return Version(number, champion)


@step
def load_champion(project: Project, registry: Registry) -> Version:
    number = registry.champion_version()
    if number is None:
        raise InputError(f"{project.name!r} has no champion yet; start with: mqrnn train {project.file}")
    model = registry.load(number)
    if difference := model.difference(project.data, project.forecast):
        raise InputError(f"the champion was trained with {difference}; run: mqrnn train {project.file}")
    return Version(number, model)


@step
def forecast(project: Project, data: Dataset, version: Version, origin: int) -> Run:
    run = begin("forecast", data, origin)
    _, table = replace(version.model, task=project.forecast).predict(data, origin)
    counts = ", ".join(f"{count:,} {status}" for status, count in table["status"].value_counts(sort=True).rows())
    log.info("Forecast from %s with version %d; rows: %s", run.origin, version.number, counts)
    return replace(run, model_version=version.number, in_sample=table["in_sample"][0], tables={"forecasts": table})


@step
def publish(
    project: Project, data: Dataset, registry: Registry, runs: list[Run], promote: Version | None = None
) -> None:
    warehouse = Warehouse(project)
    warehouse.publish(data, runs, alongside=registry.promoting(promote.number) if promote else None)
    if promote:
        log.info("Version %d is now models:/%s@champion", promote.number, project.name)
    log.info("Published to %s", warehouse.database)
