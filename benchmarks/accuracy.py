"""Backtest a suite's tasks with mqrnn's defaults, and score them with the suite's own score.py.

Each fit has one core, as the peers' had. Tables go to standard output, and each run's line to standard error.
"""

import argparse
import json
import math
import multiprocessing
import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import polars as pl
import suite as suites

from mqrnn import config
from mqrnn.backtest import run_backtest
from mqrnn.display import render
from mqrnn.extraction import load_dataset

ROLLING_ORIGINS = 10


def run_task(arguments: argparse.Namespace, name: str, seed: int) -> dict:
    budget = {"budget": arguments.budget} if arguments.budget else {}
    project = suites.project(
        arguments.suite, name, {"seed": seed, "device": arguments.device, "encoder": arguments.encoder, **budget}
    )
    task, data, settings = suites.tasks(arguments.suite)[name], load_dataset(project), project.backtest
    if arguments.rolling:
        # The origins spread over at most a quarter of a typical history, and no target reaches the scored windows.
        end = data.origin(task["origins"][0])
        step = max(1, min(task["horizon"], int(end - data.shards[0].series["first"].median()) // 4 // ROLLING_ORIGINS))
        count = ROLLING_ORIGINS * (10 if data.counts["series"] == 1 else 1)  # one series gives few cells an origin
        origins = [end - task["horizon"] - step * back for back in reversed(range(count))]
        settings = config.Backtest(origins=[data.grid.time(origin) for origin in origins])
    start = time.process_time()
    backtest = run_backtest(data, project.forecast, project.model, settings)
    seconds = time.process_time() - start

    with tempfile.TemporaryDirectory() as folder:  # the suite again, with these origins
        (Path(folder) / "data").symlink_to(arguments.suite.resolve() / "data")
        keys = "\n".join(f"{key} = {json.dumps(value)}" for key, value in task.items() if key != "origins")
        origins = ", ".join(origin.isoformat() for origin in settings.origins)
        (Path(folder) / "tasks.toml").write_text(f"[{name}]\n{keys}\norigins = [{origins}]")
        scores = suites.scorer(arguments.suite).score(name, backtest.forecasts, Path(folder))
    own = backtest.scores("mqrnn")["loss"]
    # score.py leaves out series that launch after the first origin, and competitions have a loss of their own.
    comparable = not task.get("competition") and "cold_start" not in backtest.forecasts["status"]
    if comparable and not math.isclose(own, scores["loss"], rel_tol=1e-9):
        raise AssertionError(f"{name}: our SQL gives {own}, and score.py {scores['loss']}")
    if arguments.out:
        backtest.forecasts.write_parquet(arguments.out / f"{name}-{seed}.parquet")
    row = {"task": name, "seed": seed, **scores, "seasonal_naive": backtest.scores("seasonal_naive")["loss"]}
    print(json.dumps(row | {"seconds": seconds} | backtest.model.choices()), file=sys.stderr, flush=True)
    return row | {"seconds": seconds}


def report(runs: pl.DataFrame, peers: pl.DataFrame | None) -> None:
    loss = pl.col("loss")
    table = runs.group_by("task", maintain_order=True).agg(
        loss.mean(), loss.std().alias("seed_sd"), pl.col("calibration_gap", "seasonal_naive", "seconds").mean()
    )
    if peers is not None:
        best = peers.sort("loss").group_by("task").first().select("task", best_peer="peer", peer_loss="loss")
        table = table.join(best, on="task", maintain_order="left").with_columns(ratio=loss / pl.col("peer_loss"))
    print(render(table.with_columns(pl.col(pl.Float64).round_sig_figs(4))))
    print(f"\nMean calibration gap: {table['calibration_gap'].mean():.4f}")
    if peers is not None:
        by_seed = runs.join(best, on="task").group_by("seed").agg(ratio=(loss / pl.col("peer_loss")).log().mean().exp())
        spread = ", ".join(f"{ratio:.3f}" for ratio in by_seed.sort("seed")["ratio"])
        print(f"Geometric mean ratio to the best peer: {math.exp(table['ratio'].log().mean()):.3f} (by seed: {spread})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", type=Path)
    parser.add_argument("--tasks", nargs="+", help="default: all but the competitions")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--rolling", action="store_true", help="score rolling origins before the suite's own")
    parser.add_argument("--budget", help="[model] budget")
    parser.add_argument("--encoder", default="wavenet")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="fits at a time")
    parser.add_argument("--out", type=Path, help="a folder to keep the forecasts in")
    arguments = parser.parse_args()
    if arguments.out:
        arguments.out.mkdir(parents=True, exist_ok=True)

    general = [name for name, task in suites.tasks(arguments.suite).items() if not task.get("competition")]
    jobs = [(name, seed) for seed in range(arguments.seeds) for name in arguments.tasks or general]
    os.environ["OMP_NUM_THREADS"] = os.environ["POLARS_MAX_THREADS"] = "1"
    with ProcessPoolExecutor(arguments.jobs, multiprocessing.get_context("spawn")) as pool:
        runs = pl.DataFrame(list(pool.map(partial(run_task, arguments), *zip(*jobs, strict=True))))
    peers = arguments.suite / "peers.csv"
    report(runs, pl.read_csv(peers) if peers.exists() and not arguments.rolling else None)


if __name__ == "__main__":
    main()
