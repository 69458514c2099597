"""Time a fit of NHITS at its defaults on one core, for each general task of a suite.

Every step costs the same, so two short fits give the time of the default 1,000 steps.
Run it in an environment of its own, with `pip install neuralforecast polars pyarrow`:

    python benchmarks/nhits.py SUITE [TASK ...]
"""

import logging
import sys
import time
import tomllib
from pathlib import Path

import polars as pl
import torch
from neuralforecast import NeuralForecast
from neuralforecast.losses.pytorch import MQLoss
from neuralforecast.models import NHITS


def fit_seconds(task: dict, rows: pl.DataFrame, steps: int) -> float:
    known, past, static = (task.get(role, []) for role in ("known", "past", "static"))
    categories = [name for name in (*known, *past, *static) if rows[name].dtype == pl.String]
    rows = (
        rows.filter(pl.col("ts") <= task["origins"][0])
        .with_columns(pl.col(categories).rank("dense"))
        .sort("series_id", "ts")
        .upsample("ts", every=task["frequency"], group_by="series_id")
        .fill_null(strategy="forward")
        .with_columns(pl.col("y", *known, *past, *static).cast(pl.Float32))
        .rename({"series_id": "unique_id", "ts": "ds"})
    )
    horizon, history = task["horizon"], rows.group_by("unique_id").len()["len"].median()
    wanted = 168 if task["frequency"] == "1h" else max(2 * horizon, task["season"] + horizon)
    model = NHITS(
        h=horizon,
        max_steps=steps,
        input_size=min(wanted, int(history) // 2),
        loss=MQLoss(quantiles=[decile / 10 for decile in range(1, 10)]),
        scaler_type="robust",
        futr_exog_list=known,
        hist_exog_list=past,
        stat_exog_list=static,
        enable_progress_bar=False,
        enable_model_summary=False,
        logger=False,
    )
    attributes = rows.select("unique_id", *static).unique("unique_id") if static else None
    start = time.process_time()
    NeuralForecast([model], freq=task["frequency"]).fit(rows.drop(static), static_df=attributes)
    return time.process_time() - start


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    torch.set_num_threads(1)
    suite = Path(sys.argv[1])
    tasks = tomllib.loads((suite / "tasks.toml").read_text())
    for name in sys.argv[2:] or [name for name, task in tasks.items() if not task.get("competition")]:
        rows = pl.read_parquet(suite / "data" / f"{name}.parquet")
        _, short, long = (fit_seconds(tasks[name], rows, steps) for steps in (1, 10, 70))  # the first warms up
        print(f"{name}: {short + (long - short) * 990 / 60:.0f} s", flush=True)
