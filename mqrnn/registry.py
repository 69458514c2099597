"""MLflow: the log of each training run, and the registry whose @champion is the model in service."""

import os
import re
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import requires
from pathlib import Path

from filelock import FileLock

from mqrnn.backtest import Backtest
from mqrnn.config import Project
from mqrnn.dataset import Dataset
from mqrnn.errors import InputError
from mqrnn.files import write_atomically
from mqrnn.forecaster import Forecaster, load
from mqrnn.privacy import stop_telemetry
from mqrnn.results import Run

stop_telemetry()

import mlflow  # noqa: E402
from mlflow.entities import Metric  # noqa: E402
from mlflow.exceptions import MlflowException  # noqa: E402
from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore  # noqa: E402

CHAMPION = "champion"
BEAT_BASELINE = "beat_seasonal_naive"
SQLITE = "sqlite:///"
MODEL_FILE = "model.safetensors"


def tracking_uri(project: Project) -> str:
    """The store named in the environment, else the one that plain MLflow finds from the project's folder."""
    uri = os.environ.get("MLFLOW_TRACKING_URI") or f"{SQLITE}{project.folder / 'mlflow.db'}"
    if uri.startswith(SQLITE):
        _create_store(Path(uri.removeprefix(SQLITE)).resolve())
    return uri


def _create_store(file: Path) -> None:
    """A store is built aside and moved into place, since a migration that is raced or cut short ruins it."""
    if file.exists():
        return
    file.parent.mkdir(parents=True, exist_ok=True)

    def build(draft: Path) -> None:
        store = SqlAlchemyStore(f"{SQLITE}{draft}", (file.parent / "mlruns").as_uri())  # type: ignore[no-untyped-call]
        store.engine.dispose()

    with FileLock(file.with_name(f".{file.name}.lock")):
        if not file.exists():
            write_atomically(file, build)


@contextmanager
def open_registry(project: Project) -> Iterator["Registry"]:
    # log_model works on MLflow's global store, and setting that also sets the variable that the next project reads.
    before = os.environ.get("MLFLOW_TRACKING_URI")
    uri = tracking_uri(project)
    mlflow.set_tracking_uri(uri)
    try:
        yield Registry(project, uri)
    finally:
        mlflow.set_tracking_uri(before)  # type: ignore[arg-type]  # None unsets it


class Registry:
    def __init__(self, project: Project, uri: str) -> None:
        self.project = project
        try:
            self.client = mlflow.MlflowClient()
            self.champion_version()
        except Exception as error:  # each kind of store fails in its own way, and some quote the URI's password
            where = re.sub(r"//.*@", "//", uri).partition("?")[0]
            raise InputError(f"cannot open the MLflow store {where} ({type(error).__name__})") from None
        self._folder = Path(uri.removeprefix(SQLITE)).resolve().parent if uri.startswith(SQLITE) else None

    @contextmanager
    def track(self, run: Run, data: Dataset) -> Iterator[None]:
        """Open the MLflow run of `run`, which ends as failed if the block raises."""
        tags = {"kind": run.kind, "data_fingerprint": run.data_fingerprint, "prefect_run_id": run.prefect_run_id}
        with mlflow.start_run(experiment_id=self._experiment(), run_name=run.run_id, tags=tags) as active:
            run.mlflow_run_id = active.info.run_id
            # A query's text can hold a password.
            config = self.project.model_dump(mode="json", exclude={"file": True, "data": {"query"}}, exclude_none=True)
            mlflow.log_dict(config, "config.json")
            sections = {name: config[name] for name in ("data", "forecast", "model", "backtest")}
            sections["found"] = data.summary()
            mlflow.log_params(
                {f"{name}.{key}": value for name, keys in sections.items() for key, value in keys.items()}
            )
            yield

    def log_backtest(self, run: Run, backtest: Backtest) -> None:
        points = []
        for model in backtest.metrics["model"].unique():
            scores = backtest.scores(model)
            points += [(f"backtest/{model}/{name}", value, 0) for name, value in scores.items()]
            by_horizon = backtest.loss_by_horizon(model).rows()
            points += [(f"backtest/{model}/loss_by_horizon", loss, horizon) for horizon, loss in by_horizon]
        self._log_points(run, points)
        self._log_training(run, backtest.model, "backtest_fit")
        with _saved(backtest.model) as file:
            self.client.log_artifact(run.mlflow_run_id, str(file), "backtest")

    def register(self, run: Run, model: Forecaster, beat_baseline: bool) -> int:
        self._log_training(run, model, "fit")
        needs = [each for each in requires("mqrnn") or [] if "extra ==" not in each]
        with _saved(model) as file:
            logged = mlflow.pyfunc.log_model(
                name="model",
                python_model=str(Path(__file__).with_name("pyfunc.py")),
                artifacts={"model": str(file)},
                pip_requirements=needs,
            )
        try:
            self.client.create_registered_model(self.project.name)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
        version = self.client.create_model_version(
            self.project.name,
            logged.model_uri,
            run.mlflow_run_id,
            {BEAT_BASELINE: beat_baseline},
            model_id=logged.model_id,
        )
        return int(version.version)

    def champion_version(self) -> int | None:
        try:
            aliases = self.client.get_registered_model(self.project.name).aliases
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return None
        return int(aliases[CHAMPION]) if CHAMPION in aliases else None

    def beat_baseline(self, version: int) -> bool:
        return bool(self.client.get_model_version(self.project.name, str(version)).tags.get(BEAT_BASELINE) == "True")

    def load(self, version: int) -> Forecaster:
        with tempfile.TemporaryDirectory() as folder:
            path = mlflow.artifacts.download_artifacts(f"models:/{self.project.name}/{version}", dst_path=folder)
            return load(Path(path) / "artifacts" / MODEL_FILE)

    @contextmanager
    def promoting(self, version: int) -> Iterator[None]:
        """Make `version` the champion, and put the former one back if the block raises."""
        name, former = self.project.name, self.champion_version()
        self.client.set_registered_model_alias(name, CHAMPION, str(version))
        try:
            yield
        except BaseException:
            if former is None:
                self.client.delete_registered_model_alias(name, CHAMPION)
            else:
                self.client.set_registered_model_alias(name, CHAMPION, str(former))
            raise

    def _experiment(self) -> str:
        name = self.project.name
        try:
            location = (self._folder / "mlruns" / name).as_uri() if self._folder else None
            return self.client.create_experiment(name, location)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
        experiment = self.client.get_experiment_by_name(name)
        if experiment is None or experiment.lifecycle_stage != "active":
            raise InputError(f"the MLflow experiment {name!r} was deleted; restore it, or rename the project")
        return str(experiment.experiment_id)

    def _log_training(self, run: Run, model: Forecaster, prefix: str) -> None:
        mlflow.log_params({f"{prefix}.{key}": value for key, value in model.choices().items()})
        self._log_points(run, [(f"{prefix}/{name}", loss, step) for name, step, loss in model.curves])

    def _log_points(self, run: Run, points: list[tuple[str, float | None, int]]) -> None:
        now = int(time.time() * 1000)
        metrics = [Metric(name, value, now, step) for name, value, step in points if value is not None]
        self.client.log_batch(str(run.mlflow_run_id), metrics)


@contextmanager
def _saved(model: Forecaster) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder) / MODEL_FILE)
        yield Path(folder) / MODEL_FILE
