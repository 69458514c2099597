"""Synthetic towns whose load follows the temperature, with every version of their weather forecast."""

from datetime import date, timedelta

import numpy as np
import polars as pl

TOWNS, DAYS, HORIZON, FIRST_DAY = 20, 900, 7, date(2023, 1, 1)
ERROR_A_DAY = 0.4  # degrees, for each day that a weather forecast looks ahead


def generate_towns() -> tuple[pl.DataFrame, pl.DataFrame]:
    """One row per town and day with the final temperature, and one per town, day and issue of its forecast."""
    random = np.random.default_rng(0)
    days = pl.date_range(FIRST_DAY, FIRST_DAY + timedelta(DAYS - 1), eager=True)
    cells = pl.DataFrame({"town": range(TOWNS)}).join(days.to_frame("date"), how="cross")
    weather = np.concatenate([np.convolve(random.normal(0, 2, DAYS), np.ones(4), "same") for _ in range(TOWNS)])
    rows = cells.with_columns(temperature=weather, load=100 - 2 * weather + random.normal(0, 1, len(weather)))
    versions = pl.concat(
        cells.with_columns(
            available_at=pl.col("date") - timedelta(ahead),
            temperature=weather + random.normal(0, ERROR_A_DAY * ahead, len(weather)),
        )
        for ahead in range(HORIZON + 1)
    )
    return rows, versions
