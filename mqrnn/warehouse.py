"""The record of results: immutable Parquet files, and DuckDB views over them.

A run's files count for nothing until its manifest appears in runs/, which one rename does.
"""

import json
from contextlib import AbstractContextManager, nullcontext, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import duckdb
import polars as pl
from filelock import BaseFileLock, FileLock

from mqrnn import views
from mqrnn.config import Project
from mqrnn.errors import InputError
from mqrnn.files import write_atomically
from mqrnn.relations import brief, fetch, literal
from mqrnn.results import Run, table_schemas

if TYPE_CHECKING:
    from mqrnn.dataset import Dataset

FORMAT = 1


class Warehouse:
    def __init__(self, project: Project) -> None:
        self.project = project
        self.folder = (project.folder / Path(project.warehouse.path).expanduser()).resolve()
        self.database, self.reports = self.folder / "warehouse.duckdb", self.folder / "reports"
        self._label = self.folder / "warehouse.json"

    @property
    def exists(self) -> bool:
        return "views" in (self._read_label() or {})

    def lock(self) -> BaseFileLock:
        return FileLock(self.folder / ".lock")

    def check(self, data: "Dataset") -> None:
        """Refuse results that do not belong beside those already here."""
        label = self._read_label()
        for key, value in self._identity(data).items():
            if label and label[key] != value:
                raise InputError(
                    f"the warehouse {self.folder} holds results with {key} = {label[key]!r}, not {value!r}; "
                    "give this project another warehouse.path"
                )

    def publish(
        self, data: "Dataset", runs: list[Run], alongside: AbstractContextManager[object] | None = None
    ) -> None:
        """Make `runs` visible all at once, or not at all. That instant is inside `alongside`, which can undo itself."""
        self.folder.mkdir(parents=True, exist_ok=True)
        time = data.grid.times(pl.Series([data.last])).dtype
        schemas = table_schemas(data.schema, data.columns.id, time, self.project.forecast)
        with self.lock():
            self.check(data)
            self._prepare(self._read_label() or {"format": FORMAT, **self._identity(data)}, schemas)
            files = {self.file(table, run.run_id): rows for run in runs for table, rows in _stamped(run).items()}
            manifest = self.file("runs", runs[0].run_id)
            try:
                for file, rows in files.items():
                    schema = schemas[file.parent.name]
                    write_atomically(file, rows.select(pl.col(name).cast(schema[name]) for name in schema).sink_parquet)
                with alongside or nullcontext():
                    records = [vars(run) | {"finished_at": datetime.now(UTC)} for run in runs]
                    columns = {name: [record[name] for record in records] for name in schemas["runs"]}
                    write_atomically(manifest, pl.DataFrame(columns).cast(schemas["runs"]).write_parquet)
            except BaseException:
                if not manifest.exists():
                    for file in files:
                        file.unlink(missing_ok=True)
                raise

    def connect(self, spill: Path | None = None) -> duckdb.DuckDBPyConnection:
        if not self.exists:
            raise InputError(f"there are no results in {self.folder} yet; start with: mqrnn run {self.project.file}")
        connection = views.open_views(self.folder, spill)
        return connection.execute(f"set timezone = {literal(self.project.data.timezone or 'UTC')}")

    def query(self, sql: str) -> pl.DataFrame:
        with self.connect() as connection:
            try:
                return fetch(connection, sql)
            except duckdb.Error as error:
                raise InputError(f"{brief(error)} (the views are {', '.join(sorted(views.VIEWS))})") from None

    def follow_move(self) -> None:
        """The stored views hold absolute paths, so they are written again where the folder has moved."""
        label = self._read_label()
        if label and "views" in label and not self._has_views(label):
            with suppress(PermissionError), self.lock():
                self._store_views(label)

    def file(self, table: str, run_id: str) -> Path:
        return self.folder / table / f"{run_id}.parquet"

    def _identity(self, data: "Dataset") -> dict[str, object]:
        return {"name": self.project.name, "id": data.columns.id, "frequency": data.grid.frequency}

    def _read_label(self) -> dict[str, Any] | None:
        if self.folder.is_file():
            raise InputError(f"warehouse.path must be a folder, but {self.folder} is a file")
        foreign = self.database.exists()  # looked at first, since another run writes the label before it
        if not self._label.exists():
            if foreign:
                raise InputError(f"{self.database} is not one of mqrnn's; choose another warehouse.path")
            return None
        label: dict[str, Any] = json.loads(self._label.read_text(encoding="utf-8"))
        if label["format"] > FORMAT:
            raise InputError(
                f"{self.folder} has warehouse format {label['format']}, from a newer mqrnn; upgrade to open it"
            )
        return label

    def _prepare(self, label: dict[str, Any], schemas: dict[str, pl.Schema]) -> None:
        if not self._label.exists():
            self._write_label(label)
        for table, schema in schemas.items():
            shape = self.folder / table / f"{views.SHAPES}{views.digest(str(schema))}.parquet"
            shape.parent.mkdir(exist_ok=True)
            if not shape.exists():
                write_atomically(shape, pl.DataFrame(schema=schema).write_parquet)
            for draft in shape.parent.glob(".*.tmp"):  # of a run that was killed
                draft.unlink()
        if not self._has_views(label):
            self._store_views(label)

    def _has_views(self, label: dict[str, Any]) -> bool:
        return label.get("views") == views.version(self.folder) and self.database.exists()

    def _store_views(self, label: dict[str, Any]) -> None:
        self._write_label(
            label | {"views": views.store_views(self.folder, self.database) and views.version(self.folder)}
        )

    def _write_label(self, label: dict[str, Any]) -> None:
        write_atomically(self._label, lambda path: path.write_text(json.dumps(label, indent=2), encoding="utf-8"))


def _stamped(run: Run) -> dict[str, pl.LazyFrame]:
    # A backtest's forecasts come from a model trained up to its first origin, which is never registered.
    version = pl.lit(run.model_version if run.kind == "forecast" else None, pl.Int32)
    return {
        name: rows.lazy().with_columns(model_version=version, run_id=pl.lit(run.run_id))
        for name, rows in run.tables.items()
    }
