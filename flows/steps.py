"""The tasks that read data, forecast and publish."""

import logging
import math
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import polars as pl
from prefect import task
from prefect.artifacts import create_markdown_artifact, create_table_artifact
from prefect.cache_policies import NO_CACHE
from prefect.events import emit_event
from prefect.runtime import flow_run

from mqrnn import explanation, monitoring
from mqrnn.config import Project, duration
from mqrnn.dataset import Dataset, Request
from mqrnn.errors import InputError, LateDataError, ServiceError
from mqrnn.extraction import load_dataset
from mqrnn.mirror import mirror
from mqrnn.prediction import Job, predict
from mqrnn.promotion import with_inputs_of
from mqrnn.registry import Registry, Version
from mqrnn.report import write_report
from mqrnn.results import Kind, Run
from mqrnn.scenarios import check_scenarios
from mqrnn.status import require_known_inputs
from mqrnn.tables import Table
from mqrnn.tracking import Tracker
from mqrnn.warehouse import Warehouse

from .cluster import mapper

RETRY_SECONDS = 300
EXPLAINED_SERIES = 100
DECLINE_EVENT = "mqrnn.accuracy.declined"

log = logging.getLogger(__name__)
# Prefect would otherwise hash every frame that a task is given.
step = task(cache_policy=NO_CACHE, persist_result=False)


def begin(kind: Kind, data: Dataset, origin: int) -> Run:
    return Run(kind, data.label(origin), data.fingerprint, datetime.now(UTC), prefect_run_id=flow_run.id)


def slot() -> datetime | None:
    """When a schedule meant this run to start, however late it is. None for a run that was started by hand."""
    return flow_run.scheduled_start_time if "auto-scheduled" in flow_run.tags else None


def load_data(project: Project, request: Request) -> Dataset:
    """A run that must be on time waits for its data, and for a database that is down."""

    def may_mend(_task: Any, _run: Any, state: Any) -> bool:
        return isinstance(state.data, LateDataError | ServiceError)

    wait = duration(project.schedule.wait).total_seconds() * request.punctual
    retries = math.ceil(wait / RETRY_SECONDS)
    return read_data.with_options(
        retries=retries, retry_delay_seconds=wait / max(retries, 1), retry_condition_fn=may_mend
    )(project, request)


@step
def read_data(project: Project, request: Request) -> Dataset:
    data = load_dataset(project, request)
    Warehouse(project).check(data)
    return data


def load_data_for(project: Project, version: Version, origin: str | None = None, at: datetime | None = None) -> Dataset:
    """The columns that `version` reads. Unless the run is about the past, only as much history as it reads."""
    model = version.model
    step = model.trained_through
    if origin is not None:
        step = model.grid.step(origin) - model.columns.delay
    elif at is not None:
        step = model.grid.last_ended(at) - model.columns.delay
    same = all(getattr(model.columns, key) == getattr(project.data, key) for key in ("missing", "active", "aggregate"))
    request = Request(
        model.grid, origin, at, at is not None, version.earlier if same and step >= model.trained_through else None
    )
    data = load_data(with_inputs_of(project, model), request)
    if request.earlier and data.last < model.trained_through:  # the source now ends sooner than it did
        return load_data(with_inputs_of(project, model), replace(request, earlier=None))
    return data


@step
def check_origin(project: Project, data: Dataset, time: str | None) -> int:
    origin = data.origin(time)
    require_known_inputs(data, origin, project.forecast)
    check_scenarios(data, project.scenarios)
    return origin


def choose_range(data: Dataset, start: str, end: str | None, every: int) -> range:
    first, last = data.origin(start), data.origin(end)
    if first > last or every < 1:
        raise InputError(f"there is no origin from {start} to {end or data.label(last)}, every {every} step(s)")
    return range(first, last + 1, every)


@step
def forecast(project: Project, data: Dataset, version: Version, origin: int, explain: bool = True) -> Run:
    run, model, ids = begin("forecast", data, origin), replace(version.model, task=project.forecast), data.columns.id
    results = predict(Job(model, data, [origin], None, project.scenarios), mapper(project))
    run.tables = {name if name == "forecasts" else f"forecast_{name}": rows for name, rows in results.items()}
    rows = results["forecasts"].lazy()
    if explain and data.columns.known:
        largest = rows.group_by(ids or "origin").agg(pl.col("mean").abs().sum()).top_k(EXPLAINED_SERIES, by="mean")
        run.tables["forecast_effects"] = Table([explanation.effects(model, data, largest.collect(), origin)])
    counts = rows.group_by("status").len().sort("len", descending=True).collect().rows()
    summary = ", ".join(f"{count:,} {status}" for status, count in counts)
    log.info("Forecast from %s with version %d; rows: %s", run.origin, version.number, summary)
    run.lead_steps, run.horizon_steps = model.task.lead, model.task.horizon
    return replace(run, model_version=version.number, in_sample=origin < model.trained_through)


@step
def score_forecasts(project: Project, data: Dataset, run: Run) -> None:
    run.tables |= monitoring.score_forecasts(Warehouse(project), data)


@step
def publish(
    project: Project, data: Dataset, runs: list[Run], registry: Registry | None = None, promote: Version | None = None
) -> None:
    warehouse = Warehouse(project)
    warehouse.publish(data, runs, registry.promoting(promote.number) if registry and promote else None)
    if promote:
        log.info("Version %d is now models:/%s@champion", promote.number, project.name)
    log.info("Published to %s", warehouse.database)


@step
def report(project: Project, data: Dataset, tracker: Tracker, run: Run) -> None:
    page, verdict = write_report(Warehouse(project), data, run)
    tracker.log_report(run, page.read_text(encoding="utf-8"))
    create_markdown_artifact(f"{verdict}\n\nThe report is `{page}`, and `report.html` in MLflow.", description="Report")
    log.info("Report: %s", page)


@step
def copy_to_target(project: Project) -> None:
    if project.warehouse.publish:
        log.info("Copied %d run(s) to the schema %s", mirror(Warehouse(project)), project.name)


@step
def watch(project: Project, data: Dataset, version: Version) -> bool:
    """Post the recent accuracy, and tell whether the champion's has clearly declined."""
    warehouse = Warehouse(project)
    rows = monitoring.recent_accuracy(warehouse).to_dicts()
    key = "".join(each if each.isalnum() else "-" for each in f"{project.name}-accuracy".lower())
    create_table_artifact(rows, key, "Weighted quantile loss by origin, beside what the backtest promised")
    health = monitoring.health(warehouse, data, version.number)
    if health.promised:
        log.info(
            "Version %d's recent loss is %.2f times what its backtest promised",
            version.number,
            health.loss / health.promised,
        )
    if health.declined:
        log.warning("That is a clear decline, over %d actuals", health.cells)
        emit_event(
            DECLINE_EVENT,
            {"prefect.resource.id": f"mqrnn.{project.name}"},
            payload={"version": version.number, **vars(health)},
        )
    return health.declined
