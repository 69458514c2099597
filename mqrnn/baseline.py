"""Seasonal naive: last season's value, with Gaussian intervals that widen with each season ahead."""

from statistics import NormalDist

import numpy as np
import polars as pl

from mqrnn.results import quantile_column
from mqrnn.shards import Integers, Shard


class SeasonalNaive:
    """Reads a shard once, for any number of origins."""

    def __init__(self, shard: Shard, season: int) -> None:
        self.shard, self.season = shard, season
        target = pl.col("target")

        def typical_change(lag: int) -> pl.Expr:
            change = target.diff(lag) ** 2
            return (change.fill_null(0).cum_sum() / change.cum_count()).sqrt().fill_nan(None).over("series")

        self.rows = shard.rows.select(
            "level",
            same_phase=target.forward_fill().over("series", pl.col("step") % season)
            if shard.rows["target"].null_count()
            else target,
            sigma=pl.coalesce(typical_change(season), typical_change(1)),
        )

    def forecast(self, origin: int, series: Integers, steps: Integers, quantiles: list[float]) -> pl.DataFrame:
        shard, season = self.shard, self.season
        known = np.minimum(origin, shard.spans[2][series])
        earlier = shard.at(self.rows["same_phase"], series, steps + (known - steps) // season * season)
        latest, sigma = (shard.at(self.rows[name], series, origin, carry=True) for name in ("level", "sigma"))
        # A series with no history gets the middle of the others.
        value = pl.coalesce(earlier, latest, pl.lit(latest.median()), 0.0)
        seasons_ahead = pl.Series((steps - origin - 1) // season + 1)
        spread = pl.coalesce(sigma, pl.lit(sigma.median()), 0.0) * seasons_ahead.sqrt()
        return pl.select(
            (value + NormalDist().inv_cdf(level) * spread).alias(quantile_column(level)) for level in quantiles
        )
