"""What each command does. Each imports only what it needs, so that the light ones start fast."""

import json
import os
import shlex
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

from mqrnn.config import Project, duration
from mqrnn.display import render
from mqrnn.errors import InputError
from mqrnn.relocation import follow_move
from mqrnn.validation import read_project
from mqrnn.warehouse import Warehouse

FLOWS = ("backtest", "train", "forecast", "run", "backfill", "monitor")


def dispatch(command: str, arguments: dict[str, Any]) -> None:
    if "config" in arguments:
        arguments["project"] = read_project(arguments.pop("config"))
        follow_move(arguments["project"])
    if command in FLOWS:
        _run_flow(command, **arguments)
    else:
        actions: list[Callable[..., None]]
        actions = [demo, init, check, explain, report, sql, models, promote, publish, prune, serve]
        {action.__name__: action for action in actions}[command](**arguments)


def demo(folder: Path) -> None:
    from mqrnn import demo

    project = demo.write_project(folder)
    _run_flow("run", project)
    print(demo.report(project, folder))


def init(source: str, table: str | None, output: Path, **reading: str | None) -> None:
    from mqrnn.starter import write_config

    questions = write_config(source, table, output, {key: value for key, value in reading.items() if value})
    print(output.read_text(encoding="utf-8"))
    if questions:
        print(f"Settle these in {output}:", *(f"  {question}" for question in questions), sep="\n")
    print(f"Next: mqrnn check {shlex.quote(str(output))}")


def check(project: Project, as_json: bool) -> None:
    from mqrnn import diagnosis
    from mqrnn.calendars import choose_holidays
    from mqrnn.extraction import load_dataset
    from mqrnn.scenarios import check_scenarios

    data = load_dataset(project)
    choose_holidays(project.data.holidays, data.grid, data.first, data.last)
    Warehouse(project).check(data)
    check_scenarios(data, project.scenarios)
    found, notes = diagnosis.describe(data), diagnosis.oddities(data, project.forecast)
    if as_json:
        print(json.dumps(found | {"notes": notes}))
        return
    for name, value in found.items():
        print(f"{name:<12} {value:,.12g}" if isinstance(value, int | float) else f"{name:<12} {value}")
    print("".join(f"\n{note}" for note in notes))


def explain(project: Project, series: list[str], origin: str | None) -> None:
    import polars as pl

    from mqrnn import explanation
    from mqrnn.dataset import Request
    from mqrnn.extraction import load_dataset
    from mqrnn.promotion import with_inputs_of
    from mqrnn.registry import Registry
    from mqrnn.tracking import open_tracker

    wanted, ids = dict(each.partition("=")[::2] for each in series), project.data.id
    if wanted.keys() != set(ids):
        raise InputError(
            f"name one series, as: {' '.join(f'{name}=…' for name in ids) or 'nothing, since there is only one'}"
        )
    with open_tracker(project) as tracker:
        model = Registry(tracker).champion().model
    if not model.columns.known:
        raise InputError("the champion has no known inputs to explain")
    data = load_dataset(with_inputs_of(project, model), Request(model.grid, origin))
    keys = pl.DataFrame([pl.Series(name, [wanted[name]]).cast(data.schema[name], strict=False) for name in ids])
    if not data.select(keys).series.height:
        raise InputError(f"no series has {', '.join(series)}")
    effects = explanation.effects(model, data, keys, data.origin(origin)).with_columns(
        pl.col("effect").round_sig_figs(3)
    )
    print(
        f"By how much each input moves the expected {project.data.target}, against its usual value for this series:\n"
    )
    print(
        render(effects.select(pl.col("ts").alias(project.data.time), "input", "effect").pivot("input", values="effect"))
    )


def report(project: Project) -> None:
    pages = list(Warehouse(project).reports.glob("*.html"))
    if not pages:
        raise InputError(f"there is no report yet; start with: mqrnn backtest {project.file}")
    print(max(pages))


def sql(project: Project, query: str) -> None:
    print(render(Warehouse(project).query(query)))


def models(project: Project) -> None:
    from mqrnn.registry import Registry
    from mqrnn.tracking import open_tracker

    with open_tracker(project) as tracker:
        print(render(Registry(tracker).versions()))


def promote(project: Project, version: str) -> None:
    from mqrnn.registry import Registry
    from mqrnn.tracking import open_tracker

    with open_tracker(project) as tracker:
        print(f"Version {Registry(tracker).promote(version)} is now models:/{project.name}@champion")


def publish(project: Project) -> None:
    from mqrnn.mirror import mirror

    print(f"Copied {mirror(Warehouse(project))} run(s) to the schema {project.name}")


def prune(project: Project, keep: str) -> None:
    from mqrnn import retention
    from mqrnn.mirror import mirror

    try:
        age = duration(keep)
    except ValueError as error:
        raise InputError(f"--keep: {error}") from None
    if project.warehouse.publish:  # no run goes before the target has it
        mirror(Warehouse(project))
    print(f"Deleted {retention.prune(Warehouse(project), age)} run(s)")


def serve(project: Project) -> None:
    import_module("mqrnn.flows.launch").serve(project)


def _run_flow(name: str, project: Project, **parameters: Any) -> None:
    launch = import_module("mqrnn.flows.launch")
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        launch.run_flow(project, name, **parameters)
        return
    from mqrnn import following, ranks

    ranks.join()
    if ranks.rank():
        following.follow(project)
    else:
        launch.run_flow(project, name, **parameters)
        ranks.agree(None)
