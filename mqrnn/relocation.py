"""Mends the absolute paths in a project's MLflow store and views, after its folder was moved or copied."""

import os
import sqlite3
from contextlib import closing, suppress
from urllib.parse import unquote

from mqrnn.config import Project
from mqrnn.warehouse import Warehouse

STORE, ARTIFACTS = "mlflow.db", "mlruns"
LOCATIONS = {
    "experiments": "artifact_location",
    "runs": "artifact_uri",
    "logged_models": "artifact_location",
    "model_versions": "storage_location",
}


def follow_move(project: Project) -> None:
    Warehouse(project).follow_move()
    store, here = project.folder / STORE, (project.folder / ARTIFACTS).as_uri()
    if not store.exists() or not os.access(store, os.W_OK):
        return
    # MLflow has no call that moves an experiment, and loading it would cost a light command seconds.
    with suppress(sqlite3.DatabaseError), closing(sqlite3.connect(store, timeout=60)) as connection, connection:
        for (location,) in connection.execute("select artifact_location from experiments").fetchall():
            there, _, name = location.rpartition("/")
            moved = unquote(there) != unquote(here) and (project.folder / ARTIFACTS / name).is_dir()
            for table, column in LOCATIONS.items() if moved and there.endswith(f"/{ARTIFACTS}") else ():
                connection.execute(
                    f"update {table} set {column} = ?1 || substr({column}, length(?2) + 1) "
                    f"where substr({column} || '/', 1, length(?2) + 1) = ?2 || '/'",
                    (f"{here}/{name}", location),
                )
