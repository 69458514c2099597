"""Small seeded tables and projects."""

from datetime import date, timedelta

import numpy as np
import polars as pl

QUICK = {"steps": 8, "members": 2, "width": 16}
SHOP = {
    "id": ["store", "item"],
    "time": "date",
    "target": "units",
    "known": ["price", "promo"],
    "past": ["visits", "weather"],
    "static": ["brand", "size"],
    "horizon": 5,
}
PLAIN = {"id": "id", "time": "ts", "target": "y", "horizon": 5}
START, DAYS = date(2024, 1, 1), 140
LAST = START + timedelta(DAYS - 1)
NUMBERS = ["p10", "p50", "p90", "mean"]
CONFIG = """
name = "shop"

[data]
source = "sales.parquet"
id = ["store", "item"]
time = "date"
target = "units"
known = ["price", "promo"]
past = ["visits", "weather"]
static = ["brand", "size"]

[forecast]
horizon = 5

[model]
steps = 60
members = 2
width = 16
"""


def small_shop(seed=0, items=6):
    """Every kind of input, with a horizon of future rows. The brand sets the level, and a promotion doubles it."""
    random, length = np.random.default_rng(seed), DAYS + SHOP["horizon"]
    frames = []
    for store in (1, 2):
        for item in range(items):
            promo = random.random(length) < 0.2
            level = (10 if item % 2 else 100) * (1 + 0.3 * np.sin(2 * np.pi * np.arange(length) / 7)) * (1 + promo)
            columns = {
                "store": store,
                "item": f"item {item}",
                "date": pl.date_range(START, START + timedelta(length - 1), eager=True),
                "units": level * random.lognormal(0, 0.1, length),
                "price": 2.5 - promo * random.random(length),
                "promo": promo,
                "visits": random.poisson(50, length),
                "weather": random.choice(["sun", "rain"], length),
                "brand": "small" if item % 2 else "big",
                "size": float(item // 2),
            }
            frames.append(pl.DataFrame(columns))
    return pl.concat(frames).with_columns(pl.when(pl.col("date") <= LAST).then(pl.col("units", "visits", "weather")))


def until_day(rows, day, horizon=5):
    """The shop as it was known on `day`."""
    return rows.filter(pl.col("date") <= day + timedelta(horizon)).with_columns(
        pl.when(pl.col("date") <= day).then("units")
    )


def table(series, start=START, every="1d"):
    """{id: values} as rows. A (values, offset) pair starts that many steps late."""
    frames = []
    for name, values in series.items():
        values, offset = values if isinstance(values, tuple) else (values, 0)
        count, unit = int(every.rstrip("dwmohqy")), every.lstrip("0123456789")
        steps = pl.format("{}" + unit, pl.int_range(offset, offset + len(values)) * count)
        rows = pl.select(id=pl.lit(name), ts=pl.lit(start).dt.offset_by(steps))
        frames.append(rows.with_columns(y=pl.Series(list(values), dtype=pl.Float64)))
    return pl.concat(frames)


def write_project(folder, frame=None, config=CONFIG):
    folder.mkdir(parents=True, exist_ok=True)
    (small_shop() if frame is None else frame).write_parquet(folder / "sales.parquet")
    (folder / "forecast.toml").write_text(config)
    return folder / "forecast.toml"
