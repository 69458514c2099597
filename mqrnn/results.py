"""The columns of the result tables, and the record of a run."""

import uuid
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from typing import Literal

import polars as pl

from mqrnn.config import Forecast
from mqrnn.tables import Table

Kind = Literal["backtest", "train", "forecast", "monitor"]


def quantile_column(level: float) -> str:
    """0.1 is p10, and 0.025 is p2_5."""
    return f"p{round(level * 100, 4):g}".replace(".", "_")


def pinball_loss(quantiles: list[float]) -> pl.Expr:
    """Twice a row's pinball loss against its `actual`, averaged over the quantiles."""
    errors = {level: pl.col("actual") - pl.col(quantile_column(level)) for level in quantiles}
    return 2 * pl.mean_horizontal(error * (level - (error < 0).cast(pl.Float64)) for level, error in errors.items())


def table_schemas(attributes: pl.Schema, ids: list[str], time: pl.DataType, task: Forecast) -> dict[str, pl.Schema]:
    """Each stored table's columns, given the types of the id and static columns."""
    text, number, count, instant = pl.String(), pl.Float64(), pl.Int32(), pl.Datetime("us", "UTC")

    def numbers(*names: str) -> dict[str, pl.DataType]:
        return dict.fromkeys(names, number)

    series = {name: attributes[name] for name in ids}
    cell = {**series, "origin": time, "ts": time, "horizon": count}
    quantiles = numbers(*map(quantile_column, task.quantiles), "mean")
    groups = {name: attributes[name] for rollup in task.rollups for name in rollup}
    stamp = {"model_version": count, "run_id": text}
    forecasts = {**cell, **quantiles, "status": text, "in_sample": pl.Boolean(), **stamp}
    totals = {**series, "origin": time, "span": count, **quantiles, **stamp}
    rollups = {
        "rollup_by": text,
        **groups,
        "origin": time,
        "ts": time,
        "horizon": count,
        "span": count,
        **quantiles,
        **stamp,
    }
    losses = numbers("quantile", "quantile_loss", "abs_actual", "weighted_quantile_loss", "coverage")
    metrics = {"horizon": count, **losses, "n": pl.Int64()}
    runs = {**stamp, "started_at": instant, "finished_at": instant, "origin": time, "in_sample": pl.Boolean()}
    runs |= {"lead_steps": count, "horizon_steps": count}
    segment = {"segment": text, "value": text, "series": pl.Int64()} | numbers("loss", "baseline_loss", "abs_actual")
    tables = {
        "runs": runs | dict.fromkeys(["kind", "mlflow_run_id", "prefect_run_id", "data_fingerprint"], text),
        "forecasts": forecasts,
        "forecast_totals": totals,
        "forecast_rollups": rollups,
        "forecast_scenarios": {
            "scenario": text,
            **cell,
            **quantiles,
            **numbers("base_mean", "lift"),
            "extrapolated": pl.Boolean(),
            **stamp,
        },
        "forecast_effects": {**cell, "input": text, "effect": number, **stamp},
        "forecast_accuracy": {
            "origin": time,
            "ts": time,
            **metrics,
            "backtest_loss": number,
            "forecast_run_id": text,
            "run_id": text,
        },
        "actuals": {**series, "ts": time, "actual": number, "run_id": text},
        "backtest_forecasts": forecasts | numbers("actual"),
        "backtest_totals": totals | numbers("actual"),
        "backtest_rollups": rollups | numbers("actual"),
        "backtest_metrics": {"run_id": text, "model": text, **metrics},
        "backtest_segments": {"run_id": text, **segment},
        "input_importance": {"run_id": text, "input": text, "role": text, **numbers("importance", "standard_error")},
    }
    return {name: pl.Schema(columns) for name, columns in tables.items()}


@dataclass
class Run:
    """What a run adds to the warehouse. The steps of a flow fill it in."""

    kind: Kind
    origin: date | datetime
    data_fingerprint: str
    started_at: datetime
    prefect_run_id: str | None = None
    mlflow_run_id: str | None = None
    model_version: int | None = None
    in_sample: bool = False
    lead_steps: int | None = None  # of a forecast, since the config may have changed when it is scored
    horizon_steps: int | None = None
    tables: dict[str, Table] = field(default_factory=dict)
    run_id: str = field(default_factory=lambda: f"{datetime.now(UTC):%Y%m%dT%H%M%S}-{uuid.uuid4().hex[:8]}")
