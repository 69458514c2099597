"""The fixed costs of the commands on a small project, each the best of three, in seconds."""

import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import duckdb
import polars as pl

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from mqrnn.flows.servers import prefect_server
from samples import write_project

from mqrnn.extraction import load_dataset
from mqrnn.results import Run
from mqrnn.tables import Table
from mqrnn.validation import read_project
from mqrnn.warehouse import Warehouse

ONE_SERIES = "from latest_forecasts where store = 1 and item = 'item 3'"


def best(name, call):
    times = []
    for _ in range(3):
        start = time.monotonic()
        call()
        times.append(time.monotonic() - start)
    print(f"{name}: {min(times):.2f}", flush=True)


def python(*arguments):
    return lambda: subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)


with tempfile.TemporaryDirectory() as folder:
    config = write_project(Path(folder))
    project = read_project(config)
    python("-m", "mqrnn", "run", config)()
    for command in (["--help"], ["check", config], ["sql", config, ONE_SERIES]):
        best(command[0], python("-m", "mqrnn", *command))
    best("the flows' imports", python("-c", "import mqrnn.flows.pipeline"))
    best("forecast, with no server", python("-m", "mqrnn", "forecast", config))
    with prefect_server(project, scheduling=False) as wait:
        wait()
        best("forecast, with a server", python("-m", "mqrnn", "forecast", config))

    warehouse, data = Warehouse(project), load_dataset(project)
    rows = warehouse.query("from latest_forecasts")
    for day in range(1000):
        run = Run("forecast", rows["origin"][0] + timedelta(day), "", datetime.now(UTC))
        run.tables["forecasts"] = Table([rows.with_columns(pl.col("origin", "ts") + timedelta(day))])
        warehouse.publish(data, [run])
    with duckdb.connect(warehouse.database) as connection:
        best("one series' latest forecast after 1,000 runs", lambda: connection.sql(ONE_SERIES).fetchall())
    best("the same through mqrnn sql", python("-m", "mqrnn", "sql", config, ONE_SERIES))
