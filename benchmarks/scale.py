"""`mqrnn run` on generated, unsorted Parquet of several shapes, each at a tenth of its size and in full.

It prints each stage's CPU seconds, and the peak memory of all the command's processes, mapped files aside.
Training is cut short, since its length is bounded whatever the size. Linux only.
"""

import argparse
import re
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

import duckdb
import psutil

SHAPES = {  # series, steps, horizon, days a step
    "weekly": (1_000_000, 104, 13, 7),
    "m5": (30_490, 1_941, 28, 1),
    "short": (3_000_000, 8, 2, 7),
    "long": (1, 1_000_000, 96, 1 / 96),
}
STAGES = {
    "Backtest": "start and read",
    "Weighted": "backtest",
    "Forecast from": "train and forecast",
    "Published": "publish",
    "Report": "report",
}


def write_project(folder: Path, shape: str, series: int, steps: int, totals: bool) -> None:
    horizon, days = SHAPES[shape][2:]
    stamp = f"(timestamp '2019-01-07' + to_minutes(step * {round(1440 * days)}::bigint))" + "::date" * (days >= 1)
    retail, rows = shape == "m5", series * (steps + horizon * (shape == "m5"))
    covariates = """, 1 + (hash(item, step // 70) % 40) / 10 as price,
        if(hash(step) % 12 = 0, 'event ' || hash(step) % 7, 'none') as event,
        'dept ' || item % 7 as dept, 'state ' || store % 3 as state"""
    duckdb.execute(f"""
        set enable_progress_bar = false;
        copy (
            with scattered as (select (range::hugeint * 2654435761 % {rows})::bigint as cell from range({rows})),
            cells as (
                select cell % {series} % 10 as store, cell % {series} // 10 as item, (cell // {series})::int as step
                from scattered
            )
            select 'store ' || store as store, item, {stamp} as date,
                floor((1 + hash(item) % 20) * (1.5 + sin(step * {days} / 58)) * random()) * if(step < {steps}, 1, null)
                as units
                {covariates * retail}
            from cells
        ) to '{folder}/sales.parquet'
    """)
    roles = 'known = ["price", "event"]\nstatic = ["store", "dept", "state"]' * retail
    sums = f'totals = [{horizon}]\nrollups = ["store"]' * totals
    data = f'source = "sales.parquet"\nid = ["store", "item"]\ntime = "date"\ntarget = "units"\n{roles}'
    model = "steps = 60\nmembers = 4\n[backtest]\nwindows = " + ("2" if retail else "1")
    (folder / "forecast.toml").write_text(
        f'name = "scale"\n[data]\n{data}\n[forecast]\nhorizon = {horizon}\n{sums}\n[model]\n{model}'
    )


def memory(process: psutil.Process) -> int:
    total = 0
    with suppress(psutil.Error, OSError):
        for each in [process, *process.children(recursive=True)]:
            total += sum(
                map(int, re.findall(r"Rss(?:Anon|Shmem):\s+(\d+)", Path(f"/proc/{each.pid}/status").read_text()))
            )
    return total * 1024


def measure(shape: str, share: float, totals: bool) -> None:
    series, steps = SHAPES[shape][:2]
    series, steps = (round(share * series), steps) if series > 1 else (1, round(share * steps))
    with tempfile.TemporaryDirectory() as folder:
        write_project(Path(folder), shape, series, steps, totals)
        run = psutil.Popen(
            [sys.executable, "-m", "mqrnn", "run", f"{folder}/forecast.toml"], stderr=subprocess.PIPE, text=True
        )
        peak, marks, stages = [0], [0.0], []

        def watch() -> None:
            while run.returncode is None:
                peak[0] = max(peak[0], memory(run))
                time.sleep(0.1)

        threading.Thread(target=watch, daemon=True).start()
        for line in run.stderr:
            seconds = sum(run.cpu_times()[:2])
            print(f"{seconds:6.0f} s {peak[0] / 2**30:.2f} GiB  {line}", end="", file=sys.stderr)
            if name := next((name for start, name in STAGES.items() if line.startswith(start)), None):
                marks.append(seconds)
                stages.append(f"{name} {marks[-1] - marks[-2]:.0f} s")
        if run.wait():
            raise SystemExit("the run failed")
        size = next(Path(folder).glob("warehouse/reports/*")).stat().st_size
    print(f"{series:,} series × {steps:,} steps: {', '.join(stages)}", end="; ")
    print(f"{peak[0] / 2**30:.2f} GiB; a report of {size / 1e6:.1f} MB", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("--shares", type=float, nargs="+", default=[0.1, 1])
    parser.add_argument("--totals", action="store_true", help="also forecast totals and a roll-up")
    arguments = parser.parse_args()
    for share in arguments.shares:
        measure(arguments.shape, share, arguments.totals)
