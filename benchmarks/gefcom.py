"""GEFCom2014 through `mqrnn backtest`, with the configs in examples/, scored by the suite's score.py."""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import duckdb
import suite as suites

EXAMPLES = Path(__file__).parents[1] / "examples"


def score(suite: Path, track: str, seed: int, defaults: bool) -> float:
    rest, _, settings = (EXAMPLES / f"{track}.toml").read_text().partition("[model]")
    text = f"{rest}\n[model]\nseed = {seed}\n{'' if defaults else settings}"
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / f"{track}.parquet").symlink_to(suite.resolve() / "data" / f"{track}.parquet")
        (Path(folder) / "forecast.toml").write_text(text)
        subprocess.run([sys.executable, "-m", "mqrnn", "backtest", "forecast.toml"], cwd=folder, check=True)
        with duckdb.connect(Path(folder) / "warehouse" / "warehouse.duckdb", read_only=True) as warehouse:
            series = f"select any_value(series_id) from '{folder}/{track}.parquet'"
            forecasts = warehouse.sql(f"select *, ({series}) as series_id from backtest_forecasts").pl()
    return suites.scorer(suite).score(track, forecasts, suite)["loss"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", type=Path)
    parser.add_argument("track", choices=["gefcom_price", "gefcom_load"])
    parser.add_argument("--defaults", action="store_true", help="leave out the example's [model] section")
    parser.add_argument("--seeds", type=int, default=3)
    arguments, start = parser.parse_args(), time.monotonic()
    losses = [score(arguments.suite, arguments.track, seed, arguments.defaults) for seed in range(arguments.seeds)]
    print(
        f"{arguments.track}: {statistics.mean(losses):.3f} "
        f"({', '.join(f'{loss:.3f}' for loss in losses)}), {(time.monotonic() - start) / len(losses):.0f} s a seed"
    )
