"""Opens a project's MLflow store, and logs its runs."""

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from mqrnn.backtest import Backtest
from mqrnn.config import Project
from mqrnn.databases import describe
from mqrnn.dataset import Dataset
from mqrnn.errors import InputError, ServiceError
from mqrnn.files import write_atomically
from mqrnn.model import Model
from mqrnn.privacy import stop_telemetry
from mqrnn.relocation import ARTIFACTS, STORE, follow_move
from mqrnn.results import Run

stop_telemetry()
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "3")  # its default of seven waits for four minutes

import mlflow  # noqa: E402
from mlflow.entities import Metric  # noqa: E402
from mlflow.exceptions import MlflowException  # noqa: E402
from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore  # noqa: E402

SQLITE = "sqlite:///"
MODEL_FILE = "model.safetensors"


def tracking_uri(project: Project) -> str:
    """The store named in the environment, else the one that plain MLflow finds from the project's folder."""
    uri = os.environ.get("MLFLOW_TRACKING_URI") or f"{SQLITE}{project.folder / STORE}"
    if uri.startswith(SQLITE):
        _create_store(Path(uri.removeprefix(SQLITE)).resolve())
    return uri


def _create_store(file: Path) -> None:
    """A store is built aside and moved into place, since a migration that is raced or cut short ruins it."""
    if file.exists():
        return
    file.parent.mkdir(parents=True, exist_ok=True)

    def build(draft: Path) -> None:
        store = SqlAlchemyStore(f"{SQLITE}{draft}", (file.parent / ARTIFACTS).as_uri())  # type: ignore[no-untyped-call]
        store.engine.dispose()

    with FileLock(file.with_name(f".{file.name}.lock")):
        if not file.exists():
            write_atomically(file, build)


@contextmanager
def open_tracker(project: Project) -> Iterator["Tracker"]:
    follow_move(project)
    # log_model works on MLflow's global store, and setting that also sets the variable that the next project reads.
    before, uri = os.environ.get("MLFLOW_TRACKING_URI"), tracking_uri(project)
    mlflow.set_tracking_uri(uri)
    try:
        yield Tracker(project, uri)
    except MlflowException as error:  # its messages quote the URI, with any password
        raise ServiceError(f"the MLflow store {describe(uri)} failed ({error.error_code})") from None
    finally:
        mlflow.set_tracking_uri(before)  # type: ignore[arg-type]  # None unsets it


class Tracker:
    def __init__(self, project: Project, uri: str) -> None:
        self.project = project
        try:
            self.client = mlflow.MlflowClient()
            self.client.get_experiment_by_name(project.name)
        except Exception as error:  # each kind of store fails in its own way, and some quote the URI's password
            kind = ServiceError if uri.startswith("http") else InputError
            raise kind(f"cannot open the MLflow store {describe(uri)} ({type(error).__name__})") from None
        self._folder = Path(uri.removeprefix(SQLITE)).resolve().parent if uri.startswith(SQLITE) else None

    @contextmanager
    def track(self, run: Run, data: Dataset) -> Iterator[None]:
        """Open the MLflow run of `run`, which ends as failed if the block raises."""
        tags = {"kind": run.kind, "data_fingerprint": run.data_fingerprint, "prefect_run_id": run.prefect_run_id}
        with mlflow.start_run(experiment_id=self._experiment(), run_name=run.run_id, tags=tags) as active:
            run.mlflow_run_id, config = active.info.run_id, self.project.public()
            mlflow.log_dict({"name": self.project.name, **config}, "config.json")
            sections = config | {"found": data.summary()}
            mlflow.log_params(
                {f"{name}.{key}": value for name, keys in sections.items() for key, value in keys.items()}
            )
            yield

    def log_backtest(self, run: Run, backtest: Backtest) -> None:
        points = []
        for model in backtest.metrics["model"].unique():
            points += [(f"backtest/{model}/{name}", value, 0) for name, value in backtest.scores(model).items()]
            by_horizon = backtest.loss_by_horizon(model).rows()
            points += [(f"backtest/{model}/loss_by_horizon", loss, horizon) for horizon, loss in by_horizon]
        self._log_points(run, points)
        self.log_training(run, backtest.model, "backtest_fit")
        with tempfile.TemporaryDirectory() as folder:
            backtest.model.save(Path(folder) / MODEL_FILE)
            self.client.log_artifact(run.mlflow_run_id, str(Path(folder) / MODEL_FILE), "backtest")

    def log_training(self, run: Run, model: Model, prefix: str) -> None:
        mlflow.log_params({f"{prefix}.{key}": value for key, value in model.choices().items()})
        self._log_points(run, [(f"{prefix}/{name}", loss, step) for name, step, loss in model.trained.curves])

    def log_report(self, run: Run, page: str) -> None:
        self.client.log_text(str(run.mlflow_run_id), page, "report.html")

    def _experiment(self) -> str:
        name = self.project.name
        if (experiment := self.client.get_experiment_by_name(name)) is None:
            with unless("RESOURCE_ALREADY_EXISTS"):
                self.client.create_experiment(
                    name, (self._folder / ARTIFACTS / name).as_uri() if self._folder else None
                )
            experiment = self.client.get_experiment_by_name(name)
        if experiment is None or experiment.lifecycle_stage != "active":
            raise InputError(f"the MLflow experiment {name!r} was deleted; restore it, or rename the project")
        return str(experiment.experiment_id)

    def _log_points(self, run: Run, points: list[tuple[str, float | None, int]]) -> None:
        now = int(time.time() * 1000)
        metrics = [Metric(name, value, now, step) for name, value, step in points if value is not None]
        self.client.log_batch(str(run.mlflow_run_id), metrics)


@contextmanager
def unless(code: str) -> Iterator[None]:
    """Pass over MLflow's error with this code."""
    try:
        yield
    except MlflowException as error:
        if error.error_code != code:
            raise
