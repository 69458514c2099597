"""The command line. Each command imports only what it needs, so that the light ones start fast."""

import argparse
import json
import logging
import os
import signal
import sys
from collections.abc import Callable
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

from mqrnn.config import read_project
from mqrnn.errors import ForecastError, InputError

FLOWS = {
    "backtest": "train up to the first origin, forecast every origin, and write the backtest tables",
    "train": "backtest, train on all the data, register the version, and promote it if it earns it",
    "forecast": "forecast with the champion, and publish",
    "run": "train, then forecast",
}


def main(argv: list[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    _configure_logging()
    # Both signals unwind the stack, which stops the servers and withdraws a run's unpublished files.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    try:
        arguments.action(arguments)
    except BrokenPipeError:  # the reader, such as head, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (InputError, ForecastError, PermissionError) as error:
        print(f"mqrnn: {error}", file=sys.stderr)
        return 1 if isinstance(error, ForecastError) else 2
    except KeyboardInterrupt:
        return 0 if arguments.command == "serve" else 130
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="mqrnn", description="Quantile forecasts, from a table to SQL views.")
    parser.add_argument("--version", action="version", version=f"mqrnn {version('mqrnn')}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add(name: str, action: Callable[[argparse.Namespace], None], summary: str) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=summary, description=summary)
        command.set_defaults(action=action)
        if name != "demo":
            command.add_argument("config", metavar="CONFIG", help="the project's forecast.toml")
        return command

    demo = add("demo", _demo, "write a sample project with synthetic data, run it, and show the results")
    demo.add_argument("folder", metavar="DIR", nargs="?", default="demo", type=Path, help="default: demo")
    check = add("check", _check, "read and validate the data, and print what was found")
    check.add_argument("--json", action="store_true", help="print JSON")
    flows = {name: add(name, _flow, summary) for name, summary in FLOWS.items()}
    flows["forecast"].add_argument("--origin", metavar="T", help="the last step to use; default: the last observed")
    sql = add("sql", _sql, "query the warehouse")
    sql.add_argument("query", metavar="QUERY", help='such as "select * from latest_forecasts"')
    add("serve", _serve, "run the schedules, with the Prefect and MLflow UIs on 127.0.0.1")
    return parser


def _configure_logging() -> None:
    os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "ERROR")
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    log = logging.getLogger("mqrnn")
    log.setLevel(logging.INFO)
    log.handlers, log.propagate = [logging.StreamHandler()], False


def _demo(arguments: argparse.Namespace) -> None:
    from mqrnn import demo

    project = demo.write_project(arguments.folder)
    import_module("mqrnn.flows.launch").run_flow(project, "run")
    print(demo.report(project, arguments.folder))


def _check(arguments: argparse.Namespace) -> None:
    from mqrnn.calendars import choose_holidays
    from mqrnn.sources import load_dataset
    from mqrnn.status import require_known_inputs
    from mqrnn.warehouse import Warehouse

    project = read_project(arguments.config)
    data = load_dataset(project)
    choose_holidays(project.data.holidays, data.grid, data.first, data.last)
    Warehouse(project).check(data)
    found = data.summary()
    if arguments.json:
        print(json.dumps(found))
    else:
        for name, value in (found | data.roles()).items():
            print(f"{name:<12} {value:,.12g}" if isinstance(value, int | float) else f"{name:<12} {value}")
    try:
        require_known_inputs(data, data.last, project.forecast)
    except InputError as error:
        print(f"This data can be backtested and trained on, but not yet forecast: {error}", file=sys.stderr)


def _flow(arguments: argparse.Namespace) -> None:
    parameters = {"origin": arguments.origin} if arguments.command == "forecast" else {}
    import_module("mqrnn.flows.launch").run_flow(read_project(arguments.config), arguments.command, **parameters)


def _sql(arguments: argparse.Namespace) -> None:
    from mqrnn.display import render
    from mqrnn.warehouse import Warehouse

    print(render(Warehouse(read_project(arguments.config)).query(arguments.query)))


def _serve(arguments: argparse.Namespace) -> None:
    import_module("mqrnn.flows.launch").serve(read_project(arguments.config))
