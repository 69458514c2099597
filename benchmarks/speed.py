"""Times mqrnn and its peers in one run, on the same data and on one thread each, in CPU seconds.

Each peer's option names the Python of an environment that has it. A peer without one is left out.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from datetime import date
from functools import partial
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = os.environ["POLARS_MAX_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
import polars as pl
import suite as suites
import torch
from torch.utils.flop_counter import FlopCounterMode

import mqrnn
from mqrnn.backtest import run_backtest
from mqrnn.config import Columns
from mqrnn.dataset import build_dataset
from mqrnn.display import render
from mqrnn.fitting import train_model
from mqrnn.forks import Forks
from mqrnn.network import Network
from mqrnn.prediction import Job, predict
from mqrnn.stages import Stage

PEERS = {"nhits": "nhits", "gluonts": "gluonts_mqcnn", "chronos2": "chronos2"}  # and their names in peers.csv
LADDER = [(10, 1), (25, 1), (50, 1), (100, 1), (200, 1), (400, 1), (800, 1), (800, 2)]  # steps and members


def timed(call):
    start = time.process_time()
    result = call()
    return time.process_time() - start, result


def ask(python, *arguments):
    command = [python, Path(__file__).with_name("peers.py"), *arguments]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.splitlines()[-1])


def race(arguments, name):
    """For each kind of work, our seconds and the peer's."""
    project, peers = (
        suites.project(arguments.suite, name, {}),
        pl.read_csv(arguments.suite / "peers.csv").filter(task=name),
    )
    rows, origins = pl.read_parquet(project.folder / project.data.source), project.backtest.origins
    keys = project.data.model_dump(include=set(Columns.model_fields)) | project.forecast.model_dump()
    history = rows.filter(pl.col("ts") <= origins[0])
    theirs = {peer: ask(python, peer, arguments.suite, name) for peer in PEERS if (python := getattr(arguments, peer))}

    wanted = {peer: peers.filter(peer=PEERS[peer])["loss"].item() for peer in theirs if "scored" in theirs[peer]}
    for steps, members in LADDER if wanted else []:
        seconds, model = timed(lambda: mqrnn.fit(history, **keys, steps=steps, members=members))  # noqa: B023
        forecasts = pl.concat(model.forecast(rows, origin) for origin in origins)
        loss = suites.scorer(arguments.suite).score(name, forecasts, arguments.suite)["loss"]
        for peer in [peer for peer in wanted if loss <= wanted[peer]]:
            yield f"reach the loss of {peer}", seconds, theirs[peer]["scored"]
            del wanted[peer]
        if not wanted:
            break
    yield from ((f"reach the loss of {peer}", math.inf, theirs[peer]["scored"]) for peer in wanted)

    seconds, model = timed(lambda: mqrnn.fit(history, **keys))
    if "nhits" in theirs:
        yield "default fit, against nhits", seconds, theirs["nhits"]["defaults"]
    seconds = min(timed(lambda: model.forecast(rows, origins[0]))[0] for _ in range(3))
    if "chronos2" in theirs:
        yield "forecast, against chronos2", seconds, theirs["chronos2"]["forecast"]


def many(python):
    weeks = pl.date_range(date(2020, 1, 6), date(2022, 12, 31), "1w", eager=True)[:104]
    frame = pl.DataFrame({"unique_id": np.arange(100_000)}).join(weeks.to_frame("ds"), how="cross")
    frame = frame.with_columns(y=np.random.default_rng(0).gamma(5, 2, frame.height))
    model = mqrnn.fit(frame, id="unique_id", time="ds", target="y", horizon=13, quantiles=suites.DECILES, steps=10)
    with tempfile.NamedTemporaryFile() as file:
        frame.write_parquet(file.name)
        return timed(lambda: model.forecast(frame))[0], ask(python, "many", file.name)["forecast"]


def quantile_cost(suite):
    """A default backtest, and a forecast alone, for nine quantiles and for 99."""
    project = suites.project(suite, "hospital", {})
    data = build_dataset(pl.read_parquet(project.folder / project.data.source), project.data)
    for count in (9, 99):
        task = project.forecast.model_copy(update={"quantiles": [n / (count + 1) for n in range(1, count + 1)]})
        whole, backtest = timed(partial(run_backtest, data, task, project.model, project.backtest))
        alone, _ = timed(partial(predict, Job(backtest.model, data, [data.last])))
        print(f"With {count} quantiles a backtest takes {whole:.1f} s, and a forecast {alone:.2f} s", flush=True)


def matrix_share(suite):
    """The rate of a training step's matrix products, beside the core's on large matrices."""
    project = suites.project(suite, "m5", {"steps": 1, "members": 1})
    data = build_dataset(pl.read_parquet(project.folder / project.data.source), project.data)
    model = train_model(data, data.last, project.forecast, project.model)
    forks = Forks(model.encoding.training_panel(data, data.last)[0], model.plan, model.trained.prior)
    steps = Stage(Network(model.plan, 4), forks, None, lambda *_: None).train(31, None)
    with FlopCounterMode(display=False) as counter:
        next(steps)
    rate = 30 * counter.get_total_flops() / timed(lambda: list(steps))[0]
    for dtype in (torch.float32, torch.bfloat16):
        matrix = torch.randn(768, 768).to(dtype)
        peak = 2 * 768**3 / min(timed(lambda: matrix @ matrix)[0] for _ in range(3))  # noqa: B023
        print(f"A step runs at {rate / 1e9:.0f} GFLOP/s, {rate / peak:.0%} of the core's {peak / 1e9:.0f} in {dtype}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", type=Path)
    parser.add_argument("--nhits", help="with neuralforecast and pyarrow")
    parser.add_argument("--gluonts", help="with gluonts, mxnet, numpy 1.23, packaging and pyarrow")
    parser.add_argument("--chronos2", help="with chronos-forecasting and pyarrow")
    parser.add_argument("--tasks", nargs="*", help="default: all but the competitions")
    arguments = parser.parse_args()
    matrix_share(arguments.suite)
    quantile_cost(arguments.suite)
    rows = [("100,000 series, against nhits", "generated", *many(arguments.nhits))] if arguments.nhits else []
    general = [name for name, task in suites.tasks(arguments.suite).items() if not task.get("competition")]
    for name in general if arguments.tasks is None else arguments.tasks:
        for work, ours, theirs in race(arguments, name):
            rows.append((work, name, ours, theirs))
            print(*rows[-1], file=sys.stderr, flush=True)
    table = pl.DataFrame(rows, ["work", "task", "mqrnn", "peer"], orient="row").with_columns(
        faster=pl.col("peer") / pl.col("mqrnn")
    )
    print(render(table.sort("work", maintain_order=True).with_columns(pl.col(pl.Float64).round_sig_figs(3))))
    reached = pl.col("faster").filter(pl.col("faster") > 0)
    print(
        render(table.group_by("work").agg(faster=reached.log().mean().exp().round(1), tasks=reached.len()).sort("work"))
    )
