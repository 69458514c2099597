"""The units in which the network reads a numeric covariate."""

import math
from dataclasses import dataclass
from typing import Self

import polars as pl


def tally(values: pl.Series, series: pl.Series) -> pl.DataFrame:
    """One row of sums, from which a `Scaling` of many shards can be made."""
    value, count = pl.col("value"), pl.col("value").count()
    within = pl.DataFrame({"value": values, "series": series}).drop_nulls().group_by("series", maintain_order=True)
    moves = within.agg(plain=value.var(ddof=0) * count, logged=value.log().var(ddof=0) * count).drop("series").sum()
    whole = values.to_frame("value").select(
        count=count, mean=value.mean(), var=value.var(ddof=0), least=value.min(), most=value.max()
    )
    return whole.hstack(moves)


@dataclass(frozen=True)
class Scaling:
    mean: float
    spread: float
    move: float  # the usual one within a series; of the logarithm, where the column is positive
    least: float
    most: float

    @classmethod
    def learn(cls, tallies: pl.DataFrame) -> Self:
        tallies = tallies.filter(pl.col("count") > 0)
        if tallies.is_empty():
            return cls(0.0, 0.0, 0.0, 0.0, 0.0)
        shares, least = tallies["count"] / tallies["count"].sum(), tallies["least"].to_numpy().min()
        mean = (shares * tallies["mean"]).sum()
        spread = math.sqrt((shares * (tallies["var"] + (tallies["mean"] - mean) ** 2)).sum())
        move = math.sqrt(float(tallies["logged" if least > 0 else "plain"].sum()) / float(tallies["count"].sum()))
        # A column that never moved taught the network nothing, so a unit of 0 silences it.
        noise = 1e-12 * abs(float(mean))
        spread, move = spread * (spread > noise), move * (move > (1e-12 if least > 0 else noise))
        return cls(float(mean), spread, move, float(least), float(tallies["most"].to_numpy().max()))

    def standard(self, values: pl.Series) -> pl.Series:
        return (values - self.mean) * (1 / self.spread if self.spread else 0.0)

    def moves(self, values: pl.Series) -> pl.Series:
        """A positive column moves by ratios, as in a price cut of 10%."""
        moved = (values.clip(self.least / 2) / self.mean).log() if self.least > 0 else values - self.mean
        return moved * (1 / self.move if self.move else 0.0)
