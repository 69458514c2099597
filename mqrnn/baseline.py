"""Seasonal naive: last season's value, with Gaussian intervals that widen with each season ahead."""

from statistics import NormalDist

import polars as pl

from mqrnn.dataset import Dataset
from mqrnn.results import quantile_column


def seasonal_naive(
    data: Dataset, origin: int, cells: pl.DataFrame, season: int, quantiles: list[float]
) -> pl.DataFrame:
    """The quantile columns for `cells`, which has a series and a step in each row."""
    target, phase = pl.col("target"), (pl.col("step") % season).alias("phase")
    history = data.rows.select("series", "step", "target").filter(pl.col("step") <= origin)

    def typical_change(lag: int) -> pl.Expr:
        return (target.diff(lag) ** 2).mean().sqrt()

    by_phase = history.drop_nulls().group_by("series", phase).agg(value=target.last())
    by_series = history.group_by("series").agg(
        latest=target.drop_nulls().last(), sigma=pl.coalesce(typical_change(season), typical_change(1))
    )
    # A series with no history gets the middle of the others.
    value = pl.coalesce("value", "latest", pl.lit(by_series["latest"].median()))
    seasons_ahead = (pl.col("step") - origin - 1) // season + 1
    sigma = pl.coalesce("sigma", pl.lit(by_series["sigma"].median()), 0.0) * seasons_ahead.sqrt()
    return (
        cells.with_columns(phase)
        .join(by_phase, on=["series", "phase"], how="left", maintain_order="left")
        .join(by_series, on="series", how="left", maintain_order="left")
        .select((value + NormalDist().inv_cdf(level) * sigma).alias(quantile_column(level)) for level in quantiles)
    )
