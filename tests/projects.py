"""Looks at a project from outside, as its users' tools do."""

import subprocess
import sys
import time

import duckdb

MQRNN = [sys.executable, "-m", "mqrnn"]


def command(*arguments, **options):
    return subprocess.run([*MQRNN, *map(str, arguments)], capture_output=True, text=True, **options)


def ask(config, sql):
    with duckdb.connect(config.parent / "warehouse" / "warehouse.duckdb", read_only=True) as connection:
        return connection.sql(sql).pl()


def client(config):
    import mlflow

    uri = f"sqlite:///{config.parent / 'mlflow.db'}"
    return mlflow.MlflowClient(uri, uri)


def aliases(config):
    return {name: int(number) for name, number in client(config).get_registered_model("shop").aliases.items()}


def until(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.2)
    return result
