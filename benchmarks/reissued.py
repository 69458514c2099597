"""How well a backtest foretells live accuracy, with and without the versions of a generated weather forecast."""

from datetime import timedelta

import polars as pl

import mqrnn
from mqrnn.results import pinball_loss
from mqrnn.towns import FIRST_DAY, HORIZON, generate_towns

KEYS = {
    "id": "town",
    "time": "date",
    "target": "load",
    "known": "temperature",
    "horizon": HORIZON,
    "steps": 400,
    "members": 2,
}

rows, versions = generate_towns()


def loss(model, days, reissued):
    forecasts = pl.concat(model.forecast(rows, FIRST_DAY + timedelta(day), reissued) for day in days)
    cells = forecasts.join(rows.select("town", ts="date", actual="load"), on=["town", "ts"])
    return cells.select(pinball_loss(model.task.quantiles).sum() / pl.col("actual").sum()).item()


for name, history in (("final values only", None), ("every version", versions)):
    model = mqrnn.fit(rows.filter(pl.col("date") < FIRST_DAY + timedelta(600)), history, **KEYS)
    # A live run can only ever have the version of its day.
    tested, live = loss(model, range(600, 740, HORIZON), history), loss(model, range(740, 890, HORIZON), versions)
    print(f"Trained on {name}: backtest {tested:.4f}, live {live:.4f}")
