"""MLflow's registry of a project's models. @champion is in service, and @challenger is the newest that was refused."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import requires
from pathlib import Path

import polars as pl

from mqrnn import config
from mqrnn.backtest import Backtest
from mqrnn.errors import InputError
from mqrnn.layout import Earlier
from mqrnn.model import INPUT_KEYS, TASK_KEYS, Model
from mqrnn.results import Run
from mqrnn.tracking import MODEL_FILE, Tracker, unless
from mqrnn.views import digest

import mlflow  # isort: skip  # after tracking.py has turned its telemetry off

CHAMPION, CHALLENGER, PREVIOUS = "champion", "challenger", "previous"
EARLIER_FILE = "earlier.parquet"


@dataclass(frozen=True)
class Version:
    number: int
    model: Model
    options: config.Model
    earlier: Earlier | None = None
    kept_for: str | None = None  # a digest of other inputs, in whose place this version was kept in service


class Registry:
    def __init__(self, tracker: Tracker) -> None:
        self.tracker, self.client = tracker, tracker.client
        self.project, self.name = tracker.project, tracker.project.name

    def register(self, run: Run, model: Model, earlier: Earlier | None, scores: Backtest) -> Version:
        self.tracker.log_training(run, model, "fit")
        with tempfile.TemporaryDirectory() as folder:
            artifacts = {"model": f"{folder}/{MODEL_FILE}"}
            model.save(artifacts["model"])
            if earlier:
                artifacts["earlier"] = f"{folder}/{EARLIER_FILE}"
                earlier.rows.write_parquet(artifacts["earlier"], metadata={"since": str(earlier.since)})
            logged = mlflow.pyfunc.log_model(
                name="model",
                python_model=str(Path(__file__).with_name("pyfunc.py")),
                artifacts=artifacts,
                pip_requirements=[each for each in requires("mqrnn") or [] if "extra ==" not in each],
            )
        with unless("RESOURCE_ALREADY_EXISTS"):
            self.client.create_registered_model(self.name)
        tags = {
            "trained_through": model.grid.time(model.trained_through),
            "backtest_loss": scores.scores("mqrnn")["loss"],
            "baseline_loss": scores.scores("seasonal_naive")["loss"],
            "data_fingerprint": run.data_fingerprint,
            "options": self.project.model.model_dump_json(),
        }
        created = self.client.create_model_version(
            self.name,
            logged.model_uri,
            run.mlflow_run_id,
            {k: v for k, v in tags.items() if v is not None},
            model_id=logged.model_id,
        )
        return self.load(int(created.version))  # so that what is judged and served is what was stored

    def aliases(self) -> dict[str, int]:
        with unless("RESOURCE_DOES_NOT_EXIST"):
            return {alias: int(number) for alias, number in self.client.get_registered_model(self.name).aliases.items()}
        return {}

    def versions(self) -> pl.DataFrame:
        aliases, rows = self.aliases(), []
        for version in self.client.search_model_versions(f"name = '{self.name}'"):
            number, tags = int(version.version), version.tags
            losses = [round(float(tags[key]), 4) if key in tags else None for key in ("backtest_loss", "baseline_loss")]
            names = ", ".join(alias for alias in aliases if aliases[alias] == number)
            rows.append((number, names, tags.get("trained_through"), *losses, tags.get("verdict", "")))
        columns = ["version", "alias", "trained_through", "backtest_loss", "baseline_loss", "verdict"]
        return pl.DataFrame(rows, columns, orient="row").sort("version")

    def load(self, number: int) -> Version:
        tags = self.client.get_model_version(self.name, str(number)).tags
        with tempfile.TemporaryDirectory() as folder:
            try:
                path = Path(
                    mlflow.artifacts.download_artifacts(f"models:/{self.name}/{number}", dst_path=folder), "artifacts"
                )
                # A model that was trained on a GPU also forecasts where there is none.
                model = Model.load(path / MODEL_FILE, "cpu" if self.project.model.device == "cpu" else None)
                earlier = None
                if (file := path / EARLIER_FILE).exists():
                    earlier = Earlier(int(pl.read_parquet_metadata(file)["since"]), pl.read_parquet(file))
            except (InputError, OSError, pl.exceptions.PolarsError) as error:
                cause = str(error).replace(f"{folder}/artifacts/", "")
                raise InputError(
                    f"version {number} of {self.name!r} cannot be loaded ({cause}); promote another, or run: "
                    f"mqrnn train {self.project.file}"
                ) from None
        return Version(
            number, model, config.Model(**json.loads(tags.get("options", "{}"))), earlier, tags.get("kept_for")
        )

    def champion(self) -> Version:
        """The version in service, if it fits the config."""
        aliases, file = self.aliases(), self.project.file
        if CHAMPION not in aliases:
            advice = f"start with: mqrnn train {file}"
            if number := aliases.get(CHALLENGER):
                verdict = self.client.get_model_version(self.name, str(number)).tags["verdict"]
                advice = f"version {number} was {verdict}. To use it anyway: mqrnn promote {file} {number}"
            raise InputError(f"{self.name!r} has no champion yet; {advice}")
        version = self.load(aliases[CHAMPION])
        self._require_fit(version, TASK_KEYS + INPUT_KEYS * (version.kept_for != self._inputs()))
        return version

    def promote(self, name: str) -> int:
        """Put the version with this number or alias in service, whatever its backtest said."""
        number = int(name) if name.isdecimal() else self.aliases().get(name.lstrip("@"))
        if number is None or number not in self.versions()["version"].to_list():
            raise InputError(f"{self.name!r} has no version {name}; list them with: mqrnn models {self.project.file}")
        self._require_fit(self.load(number), TASK_KEYS)
        with self.promoting(number, "promoted by hand"):
            self._tag(number, kept_for=self._inputs())
        return number

    def refuse(self, number: int, reason: str, champion: Version | None) -> None:
        self._tag(number, verdict=f"refused: {reason}")
        self.client.set_registered_model_alias(self.name, CHALLENGER, str(number))
        if champion:
            self._tag(champion.number, kept_for=self._inputs())

    @contextmanager
    def promoting(self, number: int, verdict: str = "promoted") -> Iterator[None]:
        """Make a version the champion, and put the former one back if the block raises."""
        before = self.aliases()
        self._set_alias(CHAMPION, number)
        try:
            yield
        except BaseException:
            self._set_alias(CHAMPION, before.get(CHAMPION))
            raise
        self._tag(number, verdict=verdict)
        if before.get(CHAMPION, number) != number:
            self._set_alias(PREVIOUS, before[CHAMPION])
        if before.get(CHALLENGER, number + 1) <= number:
            self._set_alias(CHALLENGER, None)

    def _require_fit(self, version: Version, keys: tuple[str, ...]) -> None:
        if difference := version.model.difference(self.project.data, self.project.forecast, keys):
            raise InputError(
                f"version {version.number} was trained with {difference}; retrain with: mqrnn train {self.project.file}"
            )

    def _inputs(self) -> str:
        return digest(*(getattr(self.project.data, key) for key in INPUT_KEYS))

    def _tag(self, number: int, **tags: str) -> None:
        for key, value in tags.items():
            self.client.set_model_version_tag(self.name, str(number), key, value)

    def _set_alias(self, alias: str, number: int | None) -> None:
        if number is None:
            self.client.delete_registered_model_alias(self.name, alias)
        else:
            self.client.set_registered_model_alias(self.name, alias, str(number))
