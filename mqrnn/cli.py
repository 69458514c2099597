"""The command line: its arguments, its logging and its exit statuses."""

import argparse
import logging
import os
import signal
import sys
from datetime import datetime
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

from mqrnn.errors import ForecastError, InputError, ServiceError

COMMANDS = {
    "demo": "write a sample project with synthetic data, run it, and show the results",
    "init": "write a commented forecast.toml from a file's columns",
    "check": "read and validate the data, and print what the model will see and what is odd",
    "backtest": "train up to the first origin, forecast every origin, and write the backtest tables",
    "train": "backtest, train on all the data, register the version, and promote it if it earns it",
    "forecast": "forecast with the champion, and publish",
    "run": "train, then forecast",
    "backfill": "forecast a range of origins with the champion",
    "monitor": "score the published forecasts on the actuals that have arrived",
    "explain": "print the effect of each known input on one series' forecast",
    "report": "print the path of the newest report",
    "sql": "query the warehouse",
    "models": "list the model versions and their scores",
    "promote": "put a version in service, or roll back to one",
    "publish": "copy what is still missing to the database in warehouse.publish",
    "prune": "delete old runs from the warehouse",
    "serve": "run the schedules, with the Prefect and MLflow UIs on 127.0.0.1",
}


def main(argv: list[str] | None = None) -> int:
    arguments = vars(_parser().parse_args(argv))
    command = arguments.pop("command")
    _configure_logging()
    # Both signals unwind the stack, which stops the servers and withdraws a run's unpublished files.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    try:
        import_module("mqrnn.commands").dispatch(command, arguments)
    except BrokenPipeError:  # the reader, such as head, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (InputError, ForecastError, ServiceError, OSError) as error:
        print(f"mqrnn: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError | PermissionError) else 1
    except KeyboardInterrupt:
        return 0 if command == "serve" else 130
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="mqrnn", description="Quantile forecasts, from a table to SQL views.")
    parser.add_argument("--version", action="version", version=f"mqrnn {version('mqrnn')}")
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    add = {
        name: subparsers.add_parser(name, help=text, description=text).add_argument for name, text in COMMANDS.items()
    }
    for name in COMMANDS.keys() - {"demo", "init"}:
        add[name]("config", metavar="CONFIG", help="the project's forecast.toml")
    add["demo"]("folder", metavar="DIR", nargs="?", default="demo", type=Path, help="default: demo")
    add["init"]("source", metavar="FILE", help="CSV, TSV, xlsx or Parquet; or, with --table, a DuckDB file or a URL")
    add["init"]("--table", help="the table of a database")
    add["init"]("--encoding", help="of a text file that is not UTF-8, such as cp1252")
    add["init"]("--sheet", help="of a workbook")
    add["init"]("--output", "-o", type=Path, default="forecast.toml", help="default: forecast.toml")
    add["check"]("--json", dest="as_json", action="store_true", help="print JSON")
    for name in ("forecast", "explain"):
        add[name]("--origin", metavar="T", help="the last step to use; default: the last observed")
    for name in ("forecast", "run"):
        add[name]("--at", metavar="T", type=_instant, help="run as if scheduled for this time, or for 'now'")
    add["backfill"]("start", metavar="FROM", help="the first origin")
    add["backfill"]("end", metavar="TO", nargs="?", help="the last origin; default: the last observed step")
    add["backfill"]("--every", metavar="N", type=int, default=1, help="steps between origins; default: 1")
    add["explain"]("series", metavar="ID=VALUE", nargs="*", help="such as store=1 item=tea")
    add["sql"]("query", metavar="QUERY", help='such as "select * from latest_forecasts"')
    add["promote"](
        "version",
        metavar="VERSION",
        nargs="?",
        default="challenger",
        help="a number, previous, or (default) challenger",
    )
    add["prune"]("--keep", metavar="AGE", required=True, help="such as 90d")
    return parser


def _instant(text: str) -> datetime:
    return datetime.now().astimezone() if text == "now" else datetime.fromisoformat(text)


def _configure_logging() -> None:
    os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "ERROR")
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    log = logging.getLogger("mqrnn")
    log.setLevel(logging.INFO)
    log.handlers, log.propagate = [logging.StreamHandler()], False
