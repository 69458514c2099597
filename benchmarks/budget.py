"""Backtest the demo's shop under each budget, beside its true quantiles and the true lift of a promotion.

python benchmarks/budget.py 10s 30s default
"""

import sys
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path

import polars as pl

from mqrnn import config, demo, shop
from mqrnn.backtest import run_backtest
from mqrnn.extraction import load_dataset
from mqrnn.prediction import Job, predict
from mqrnn.results import Run
from mqrnn.warehouse import Warehouse

WEEK = "date between '2026-03-16' and '2026-03-22'"
PROMOTION = f"update future set promo = true, price = 0.8 * price where not promo and {WEEK}"


def lift_error(model, data) -> float:
    """The estimated extra units of a week at 20% off, against those that the shop's own formula gives."""
    rows = predict(Job(model, data, [data.last], None, {"sale": PROMOTION}))["scenarios"].collect()
    rows = rows.join(shop.generate_shop(), left_on=["store", "item", "ts"], right_on=demo.KEY).filter(
        pl.col("horizon") <= 7, ~pl.col("promo")
    )
    elasticity = pl.col("category").replace_strict({name: traits[0] for name, traits in shop.CATEGORIES.items()})
    true = pl.col("true_mean") * (pl.lit(shop.PROMOTION_LIFT).exp() * 0.8**-elasticity - 1)
    return rows.select(pl.col("lift").sum() / true.sum() - 1).item()


with tempfile.TemporaryDirectory() as folder:
    project = demo.write_project(Path(folder))
    data = load_dataset(project)
    for budget in sys.argv[1:]:
        options, start = config.Model(budget=None if budget == "default" else budget), time.monotonic()
        result = run_backtest(data, project.forecast, options, project.backtest)
        seconds = time.monotonic() - start
        run = Run("backtest", data.label(data.last), data.fingerprint, datetime.now(UTC), tables=result.tables(data))
        Warehouse(project).publish(data, [run])
        losses = dict(demo.losses(project).rows())
        print(
            f"{budget}: {seconds:.0f} s, {losses['mqrnn'] / losses['true quantiles']:.3f} of the truth's loss, "
            f"lift {lift_error(result.model, data):+.1%} from the true one",
            flush=True,
        )
