"""A backtest's loss by the size of a series, and by each id and static column."""

import polars as pl

MAX_VALUES = 50  # of a column: the ones with the most volume
SIZES = {"largest 10%": 0.1, "next 40%": 0.5, "smaller half": 1.0}


def segments(losses: pl.LazyFrame) -> pl.DataFrame:
    """From a row of losses for each series and origin, whose other columns are named by:<column>."""
    sums = pl.col("loss", "baseline_loss", "abs_actual").sum()
    names = [name for name in losses.collect_schema() if name.startswith("by:")]
    series = losses.group_by(names or [pl.lit(0)]).agg(sums).sort("abs_actual", *names, descending=True).collect()
    place = pl.int_range(pl.len()) / pl.len()
    size = pl.coalesce(pl.when(place < bound).then(pl.lit(label)) for label, bound in SIZES.items())
    categories = [name for name in names if series[name].dtype != pl.Float64]
    by = {"series size": size} | {name.removeprefix("by:"): pl.col(name).cast(pl.String) for name in categories}
    return pl.concat(
        series.group_by(value=value, maintain_order=True)
        .agg(sums, series=pl.len().cast(pl.Int64), segment=pl.lit(name))
        .sort(pl.col("abs_actual") * (value is not size), descending=True, maintain_order=True)
        .head(MAX_VALUES)
        for name, value in by.items()
    )
