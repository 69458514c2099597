"""Time and peak memory at one size and at ten times that size, each in a process of its own.

The fit is cut to a few steps: its length is bounded whatever the size, and the rest is what grows with the rows.
"""

import multiprocessing
import resource
import time
from datetime import date

import numpy as np
import polars as pl

import mqrnn

WEEKS, HORIZON = 104, 13


def measure(series: int) -> None:
    weeks = pl.date_range(date(2020, 1, 6), date(2022, 12, 31), "1w", eager=True)[:WEEKS]
    frame = pl.DataFrame({"id": np.arange(series)}).join(weeks.to_frame("ts"), how="cross")
    frame = frame.with_columns(y=np.random.default_rng(0).gamma(5, 2, frame.height))
    fit, start = mqrnn.fit, time.monotonic()
    model = fit(frame, id="id", time="ts", target="y", horizon=HORIZON, steps=10, members=4)
    fitted = time.monotonic()
    model.forecast(frame)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"{series:,} series: fit {fitted - start:.1f} s, forecast {time.monotonic() - fitted:.1f} s, {peak:.1f} GB")


if __name__ == "__main__":
    for size in (10_000, 100_000):
        process = multiprocessing.get_context("spawn").Process(target=measure, args=(size,))
        process.start()
        process.join()
