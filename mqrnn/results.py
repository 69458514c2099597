"""The columns of the result tables, and the record of a run."""

import uuid
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from typing import Literal

import polars as pl

Kind = Literal["backtest", "train", "forecast"]


def quantile_column(level: float) -> str:
    """0.1 is p10, and 0.025 is p2_5."""
    return f"p{round(level * 100, 4):g}".replace(".", "_")


def forecast_schema(ids: pl.Schema, time: pl.DataType, quantiles: list[float]) -> pl.Schema:
    numbers = dict.fromkeys([*map(quantile_column, quantiles), "mean"], pl.Float64())
    keys = {**ids, "origin": time, "ts": time, "horizon": pl.Int32()}
    return pl.Schema(keys | numbers | {"status": pl.String(), "in_sample": pl.Boolean()})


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
    tables: dict[str, pl.DataFrame] = field(default_factory=dict)
    run_id: str = field(default_factory=lambda: f"{datetime.now(UTC):%Y%m%dT%H%M%S}-{uuid.uuid4().hex[:8]}")
