"""Scores the published forecasts as their actuals arrive, and tells a clear decline from noise."""

from dataclasses import dataclass

import polars as pl

from mqrnn.dataset import Dataset
from mqrnn.relations import attach, fetch, literal, quote, statement
from mqrnn.tables import Table
from mqrnn.warehouse import Warehouse

REVISED_STEPS = 7  # are scored again, since the newest actuals get corrected
DECLINE, NOISE, MIN_CELLS = 1.2, 3.0, 20  # a decline is a loss of DECLINE + NOISE / √cells times the promised one


@dataclass(frozen=True)
class Health:
    cells: int
    loss: float  # summed over the cells, as is
    promised: float  # the backtest's weighted loss times their actuals

    @property
    def declined(self) -> bool:
        return self.cells >= MIN_CELLS and self.loss > (DECLINE + NOISE / self.cells**0.5) * self.promised


def score_forecasts(warehouse: Warehouse, data: Dataset) -> dict[str, Table]:
    """The actuals that are new since the last scoring, and the scores of the forecasts for them."""
    grid, actuals = data.grid, Table()
    if not warehouse.exists or (start := _first_unscored(warehouse, data)) > data.last:
        return {}
    for shard in data:
        rows = shard.rows.filter(pl.col("step") >= start).drop_nulls("target")
        cells = [*shard.keyed(rows["series"].to_numpy()), grid.times(rows["step"]).alias("ts")]
        actuals.add(pl.DataFrame(cells).with_columns(actual=rows["target"]), data.scratch if data.shards[1:] else None)
    with warehouse.connect(data.scratch.path().parent) as connection:
        attach(connection, "arrived", actuals)
        connection.execute(rf"""
            create temporary view scored as
            select run_id as model, horizon, in_sample, actual, columns('^p\d+(_\d+)?$')
            from forecasts join arrived using ({", ".join(map(quote, [*data.columns.id, "ts"]))})
            where ts >= {literal(str(grid.time(start)))}
        """)
        connection.execute(f"create temporary view metrics as\n{statement('backtest_metrics')}")
        scores = fetch(connection, statement("forecast_accuracy"))
    steps = grid.containing(scores["origin"]) + scores["lead_steps"] + scores["horizon"]
    return {"actuals": actuals, "forecast_accuracy": Table([scores.with_columns(ts=grid.times(steps))])}


def _first_unscored(warehouse: Warehouse, data: Dataset) -> int:
    """The earliest step of a live forecast that no later run has scored for good."""
    runs = warehouse.query(
        "select run_id, run_id in (select run_id from stored.standing where not in_sample) as live, lead_steps, "
        "horizon_steps, origin from stored.runs order by finished_at desc"
    )
    start, settled = data.last + 1, -(2**62)
    for run_id, live, lead, horizon, origin in runs.with_columns(origin=data.grid.containing(runs["origin"])).rows():
        if live and settled < origin + lead + horizon:
            start = min(start, max(settled, origin + lead) + 1)
        if warehouse.file("actuals", run_id).exists():
            settled = max(settled, origin - data.columns.delay - REVISED_STEPS)
    return max(start, data.since)


def recent_accuracy(warehouse: Warehouse, origins: int = 20) -> pl.DataFrame:
    return warehouse.query(
        "select origin::text as origin, model_version, max(horizon) as horizons, "
        "sum(quantile_loss) / nullif(sum(abs_actual), 0) as loss, "
        "sum(backtest_loss * abs_actual) / nullif(sum(abs_actual), 0) as backtest_loss "
        f"from forecast_accuracy group by all order by 1 desc limit {origins}"
    )


def health(warehouse: Warehouse, data: Dataset, version: int) -> Health:
    """Of one model version's forecasts for the newest horizon, or week, of steps."""
    since = data.grid.time(data.last - max(warehouse.project.forecast.horizon, data.grid.week))
    cells, loss, promised = warehouse.query(
        "select sum(cells)::bigint, sum(loss), sum(promised) from (select max(n) as cells, sum(quantile_loss) as loss, "
        "sum(backtest_loss * abs_actual) as promised from forecast_accuracy "
        f"where model_version = {version} and ts > {literal(str(since))} and backtest_loss is not null group by ts)"
    ).row(0)
    return Health(cells or 0, loss or 0.0, promised or 0.0)
