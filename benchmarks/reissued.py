"""How well a backtest foretells live accuracy, with and without the versions of a generated weather forecast."""

from datetime import date, timedelta

import numpy as np
import polars as pl

import mqrnn
from mqrnn.results import pinball_loss

TOWNS, DAYS, HORIZON, START = 20, 900, 7, date(2023, 1, 1)
KEYS = {
    "id": "town",
    "time": "date",
    "target": "load",
    "known": "temperature",
    "horizon": HORIZON,
    "steps": 400,
    "members": 2,
}

random = np.random.default_rng(0)
rows = pl.DataFrame({"town": range(TOWNS)}).join(
    pl.date_range(START, START + timedelta(DAYS - 1), eager=True).to_frame("date"), how="cross"
)
weather = np.stack([np.convolve(random.normal(0, 2, DAYS), np.ones(4), "same") for _ in range(TOWNS)]).flatten()
rows = rows.with_columns(temperature=weather, load=100 - 2 * weather + random.normal(0, 1, len(weather)))
# Each day's forecast reaches a week ahead, and errs by 0.4 degrees more for each day.
versions = pl.concat(
    rows.select(
        "town",
        "date",
        available_at=pl.col("date") - timedelta(ahead),
        temperature=weather + random.normal(0, 0.4 * ahead, len(weather)),
    )
    for ahead in range(HORIZON + 1)
)


def loss(model, days, reissued):
    forecasts = pl.concat(model.forecast(rows, START + timedelta(day), reissued) for day in days)
    cells = forecasts.join(rows.select("town", ts="date", actual="load"), on=["town", "ts"])
    return cells.select(pinball_loss(model.task.quantiles).sum() / pl.col("actual").sum()).item()


for name, history in (("final values only", None), ("every version", versions)):
    model = mqrnn.fit(rows.filter(pl.col("date") < START + timedelta(600)), history, **KEYS)
    # A live run can only ever have the version of its day.
    tested, live = loss(model, range(600, 740, HORIZON), history), loss(model, range(740, 890, HORIZON), versions)
    print(f"Trained on {name}: backtest {tested:.4f}, live {live:.4f}")
