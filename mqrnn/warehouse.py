"""The record of results: immutable Parquet files, and DuckDB views over them.

A run's files count for nothing until its manifest appears in runs/, which one rename does.
"""

import glob
import hashlib
import json
from contextlib import AbstractContextManager, nullcontext
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import duckdb
import polars as pl
from filelock import FileLock

from mqrnn.config import Project
from mqrnn.dataset import Dataset
from mqrnn.errors import InputError
from mqrnn.files import write_atomically
from mqrnn.relations import brief, connect, fetch, literal, statement
from mqrnn.results import Run, forecast_schema

FORMAT = 1
VIEWS = ["runs", "forecasts", "latest_forecasts", "forecast_quantiles", "backtest_forecasts", "backtest_metrics"]
TABLES = ["runs", "forecasts", "backtest_forecasts", "backtest_metrics"]


class Warehouse:
    def __init__(self, project: Project) -> None:
        self.project = project
        self.folder = (project.folder / Path(project.warehouse.path).expanduser()).resolve()
        self.database = self.folder / "warehouse.duckdb"
        self._label = self.folder / "warehouse.json"

    def check(self, data: Dataset) -> None:
        """Refuse results that do not belong beside those already here."""
        label = self._read_label()
        for key, value in self._identity(data).items():
            if label and label[key] != value:
                raise InputError(
                    f"the warehouse {self.folder} holds results with {key} = {label[key]!r}, not {value!r}; "
                    "give this project another warehouse.path"
                )

    def publish(self, data: Dataset, runs: list[Run], alongside: AbstractContextManager[object] | None = None) -> None:
        """Make `runs` visible all at once, or not at all. That instant is inside `alongside`, which can undo itself."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self.folder / ".lock"):
            self.check(data)
            schemas = self._schemas(data)
            self._prepare(data, schemas)
            files = {self._file(table, run): frame for run in runs for table, frame in _stamped(run).items()}
            try:
                for file, frame in files.items():
                    write_atomically(file, frame.select(list(schemas[file.parent.name])).write_parquet)
                with alongside or nullcontext():
                    rows = [vars(run) | {"finished_at": datetime.now(UTC)} for run in runs]
                    manifest = pl.DataFrame({name: [row[name] for row in rows] for name in schemas["runs"]})
                    write_atomically(self._file("runs", runs[0]), manifest.cast(schemas["runs"]).write_parquet)
            except BaseException:
                if not self._file("runs", runs[0]).exists():
                    for file in files:
                        file.unlink(missing_ok=True)
                raise

    def query(self, sql: str) -> pl.DataFrame:
        """Run `sql` over the views. warehouse.duckdb is not opened, so no one who holds it is in the way."""
        if self._read_label() is None:
            raise InputError(f"there are no results in {self.folder} yet; start with: mqrnn run {self.project.file}")
        with connect() as connection:
            connection.execute(self._view_script())
            connection.execute(f"set timezone = {literal(self.project.data.timezone or 'UTC')}")
            try:
                return fetch(connection, sql)
            except duckdb.Error as error:
                raise InputError(f"{brief(error)} (the views are {', '.join(VIEWS)})") from None

    def _identity(self, data: Dataset) -> dict[str, object]:
        return {"name": self.project.name, "id": data.ids.columns, "frequency": data.grid.frequency}

    def _read_label(self) -> dict[str, Any] | None:
        if self.folder.is_file():
            raise InputError(f"warehouse.path must be a folder, but {self.folder} is a file")
        if not self._label.exists():
            if self.database.exists():
                raise InputError(f"{self.database} is not one of mqrnn's; choose another warehouse.path")
            return None
        label: dict[str, Any] = json.loads(self._label.read_text(encoding="utf-8"))
        if label["format"] > FORMAT:
            raise InputError(f"the warehouse {self.folder} was written by a newer mqrnn; upgrade to open it")
        return label

    def _schemas(self, data: Dataset) -> dict[str, pl.Schema]:
        time = data.grid.times(pl.Series([data.last])).dtype
        text, number, instant = pl.String(), pl.Float64(), pl.Datetime("us", "UTC")
        stamp = {"model_version": pl.Int32(), "run_id": text}
        forecasts = {**forecast_schema(data.ids.schema, time, self.project.forecast.quantiles), **stamp}
        measures = dict.fromkeys(
            ["quantile", "quantile_loss", "abs_actual", "weighted_quantile_loss", "coverage"], number
        )
        runs = {**stamp, "started_at": instant, "finished_at": instant, "origin": time, "in_sample": pl.Boolean()}
        runs |= dict.fromkeys(["kind", "mlflow_run_id", "prefect_run_id", "data_fingerprint"], text)
        return {
            "runs": pl.Schema(runs),
            "forecasts": pl.Schema(forecasts),
            "backtest_forecasts": pl.Schema(forecasts | {"actual": number}),
            "backtest_metrics": pl.Schema(
                {"run_id": text, "model": text, "horizon": pl.Int32(), **measures, "n": pl.Int64()}
            ),
        }

    def _prepare(self, data: Dataset, schemas: dict[str, pl.Schema]) -> None:
        """Create what is absent, and rebuild the views if their columns or the folder's place have changed."""
        label = self._read_label() or {"format": FORMAT, **self._identity(data)}
        self._write_label(label)
        shapes = set()
        for table, schema in schemas.items():
            # An empty file of each shape lets the views bind before, and whether or not, rows of that shape arrive.
            shape = self.folder / table / f"columns-{_digest(str(schema))}.parquet"
            shape.parent.mkdir(exist_ok=True)
            if not shape.exists():
                write_atomically(shape, pl.DataFrame(schema=schema).write_parquet)
            shapes |= {file.name for file in shape.parent.glob("columns-*.parquet")}
        views = _digest(self._view_script() + str(sorted(shapes)))
        if label.get("views") != views or not self.database.exists():
            write_atomically(self.database, self._build_views)
            self._write_label(label | {"views": views})

    def _write_label(self, label: dict[str, Any]) -> None:
        write_atomically(self._label, lambda path: path.write_text(json.dumps(label, indent=2), encoding="utf-8"))

    def _build_views(self, path: Path) -> None:
        with connect() as connection:
            # The oldest storage version, so that an analyst's older DuckDB opens the file.
            connection.execute(f"attach {literal(str(path))} as warehouse (storage_version 'v1.0.0'); use warehouse")
            connection.execute(self._view_script())

    def _view_script(self) -> str:
        script = ["create schema stored"]
        for table in TABLES:
            files = literal(f"{glob.escape(str(self.folder / table))}/*.parquet")
            options = "union_by_name = true, hive_partitioning = false"
            script.append(f"create view stored.{table} as select * from read_parquet({files}, {options})")
        script += [f"create view {view} as\n{statement(f'views/{view}')}" for view in VIEWS]
        return ";\n".join(script)

    def _file(self, table: str, run: Run) -> Path:
        return self.folder / table / f"{run.run_id}.parquet"


def _stamped(run: Run) -> dict[str, pl.DataFrame]:
    # A backtest's forecasts come from a model trained up to its first origin, which is never registered.
    version = pl.lit(run.model_version if run.kind == "forecast" else None, pl.Int32)
    return {
        name: rows.with_columns(model_version=version, run_id=pl.lit(run.run_id)) for name, rows in run.tables.items()
    }


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]
