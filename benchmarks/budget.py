"""Backtest the demo's shop under each budget, and set its loss beside that of the true quantiles.

python benchmarks/budget.py 10s 30s default
"""

import sys
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path

from mqrnn import config, demo
from mqrnn.backtest import run_backtest
from mqrnn.extraction import load_dataset
from mqrnn.results import Run
from mqrnn.warehouse import Warehouse

with tempfile.TemporaryDirectory() as folder:
    project = demo.write_project(Path(folder))
    data = load_dataset(project)
    for budget in sys.argv[1:]:
        options, start = config.Model(budget=None if budget == "default" else budget), time.monotonic()
        result = run_backtest(data, project.forecast, options, project.backtest)
        seconds = time.monotonic() - start
        tables = {"backtest_forecasts": result.forecasts, "backtest_metrics": result.metrics}
        run = Run("backtest", data.grid.time(data.last), data.fingerprint, datetime.now(UTC), tables=tables)
        Warehouse(project).publish(data, [run])
        losses = dict(demo.losses(project).rows())
        print(f"{budget}: {seconds:.0f} s, {losses['mqrnn'] / losses['true quantiles']:.3f} of the truth's", flush=True)
