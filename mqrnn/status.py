"""How far a forecast's inputs can be trusted, and when too many are absent to forecast at all."""

import polars as pl

from mqrnn.config import Forecast
from mqrnn.dataset import Dataset
from mqrnn.errors import InputError
from mqrnn.shards import Integers, Shard

MIN_STALE_STEPS = 4  # a long weekend does not make a series stale
USUAL_STEPS = 28  # at least; over these a series shows how often its rows are absent
STATUSES = pl.Series("status", ["ok", "inputs_imputed", "stale", "cold_start"])


def statuses(shard: Shard, origin: int, task: Forecast, series: Integers, steps: Integers, live: bool) -> pl.Series:
    """The status of each of these cells."""
    latest = shard.at(shard.rows["latest"], series, origin, carry=True)
    stale = (latest <= _stale_from(origin, task)) | ((shard.series["late"].gather(series) > 0) & live)
    imputed = ~shard.at(shard.rows["complete"], series, steps).fill_null(False) & bool(shard.columns.known)
    return STATUSES.gather(
        pl.select(pl.when(latest.is_null()).then(3).when(stale).then(2).otherwise(imputed)).to_series()
    )


def lookback(task: Forecast) -> int:
    """How many steps before an origin bear on its statuses."""
    return max(task.horizon, USUAL_STEPS)


def require_known_inputs(data: Dataset, origin: int, task: Forecast) -> None:
    """Refuse to forecast the future when most of the series still on sale lack their known inputs there."""
    ahead = task.ahead(data.columns)
    start, end = max(origin + ahead[0], data.last + 1), origin + ahead[-1]
    if not data.columns.known or start > end:
        return
    step, complete, current, lacking, example = pl.col("step"), pl.col("complete"), 0, 0, None
    for whole in data:
        shard = whole.take(whole.begun(end), range(origin + 1 - lookback(task), end + 1))
        shard = data.reissued.as_known(shard, origin, end) if data.reissued else shard
        series = (
            shard.rows.group_by("series", maintain_order=True)
            .agg(
                current=(pl.col("present") & (step > _stale_from(origin, task))).any(),
                wanted=end + 1 - step.min().clip(start),
                given=(complete & (step >= start)).sum(),
                usually_absent=(~complete).filter(step <= data.last).mean().fill_null(0),
            )
            .filter("current")
        )
        # A shop that has no rows on Sundays has none on future Sundays either, and lacks nothing.
        tolerated = (2 * pl.col("usually_absent")).clip(upper_bound=0.5)
        short = series.filter(1 - pl.col("given") / pl.col("wanted") > tolerated)["series"]
        current, lacking = current + series.height, lacking + len(short)
        if len(short) and not example:
            given = set(shard.rows.filter(complete, series=short[0])["step"])
            absent = [each for each in range(start, end + 1) if each not in given]
            example = f"{shard.label(short[0])} from {data.grid.time(absent[0])} to {data.grid.time(absent[-1])}"
    if 2 * lacking > current:
        raise InputError(
            f"{lacking:,} of {current:,} series lack known inputs ({', '.join(data.columns.known)}) over the horizon, "
            f"such as {example}. Add rows through {data.grid.time(end)} that give them and leave "
            f"{data.columns.target!r} empty"
        )


def _stale_from(origin: int, task: Forecast) -> int:
    return origin - max(task.horizon, MIN_STALE_STEPS)
