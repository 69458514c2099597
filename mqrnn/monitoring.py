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
    if not warehouse.exists:
        return {}
    grid, task = data.grid, warehouse.project.forecast
    with warehouse.connect(data.scratch.path().parent) as connection:
        progress = fetch(
            connection,
            "select standing.origin, max(ts) as ts from stored.standing left join forecast_accuracy "
            "on standing.run_id = forecast_run_id where not in_sample group by all",
        )
        if progress.is_empty():
            return {}
        origins, through = (grid.containing(_on_grid(progress[name], data)) for name in ("origin", "ts"))
        starts = (through - REVISED_STEPS + 1).fill_null(origins + task.lead + 1).clip(origins + task.lead + 1)
        # A forecast is done with once its last horizon has been scored.
        open_ = through.fill_null(origins) < origins + task.lead + task.horizon
        start = max(int(starts.filter(open_).to_numpy().min(initial=data.last + 1)), data.since)
        actuals = Table()
        for shard in data if start <= data.last else []:
            rows = shard.rows.filter(pl.col("step") >= start).drop_nulls("target")
            columns = [
                *shard.keyed(rows["series"].to_numpy()),
                grid.times(rows["step"]).alias("ts"),
                rows["target"].alias("actual"),
            ]
            actuals.add(pl.DataFrame(columns), data.scratch if len(data.shards) > 1 else None)
        if not actuals.parts:
            return {}
        attach(connection, "arrived", actuals)
        connection.execute(
            f"create temporary view scored as select run_id as model, horizon, in_sample, actual, columns('^p\\d+(_\\d+)?$') "
            f"from forecasts join arrived using ({', '.join(map(quote, [*data.columns.id, 'ts']))}) "
            f"where ts >= {literal(str(grid.time(start)))};"
            f"create temporary view metrics as\n{statement('backtest_metrics')}"
        )
        scores = fetch(connection, statement("forecast_accuracy"))
    scores = scores.with_columns(_on_grid(scores["origin"], data))
    steps = grid.containing(scores["origin"]) + task.lead + scores["horizon"]
    return {"actuals": actuals, "forecast_accuracy": Table([scores.with_columns(ts=grid.times(steps))])}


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


def _on_grid(times: pl.Series, data: Dataset) -> pl.Series:
    zone = getattr(times.dtype, "time_zone", None) and data.grid.timezone
    return times.dt.convert_time_zone(zone) if zone else times
