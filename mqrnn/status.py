"""How far a forecast's inputs can be trusted, and when too many are absent to forecast at all."""

import polars as pl

from mqrnn.config import Forecast
from mqrnn.dataset import Dataset
from mqrnn.errors import InputError

MIN_STALE_STEPS = 4  # a long weekend does not make a series stale


def statuses(data: Dataset, origin: int, task: Forecast, cells: pl.DataFrame) -> pl.Series:
    """The status of each of `cells`, which has a series and a step in each row."""
    step = pl.col("step")
    observed = data.rows.filter(step <= origin, pl.col("target").is_not_null())
    ahead = data.rows.filter(step.is_between(origin + 1, origin + task.reach)).select("series", "step", "complete")
    status = (
        pl.when(pl.col("latest").is_null())
        .then(pl.lit("cold_start"))
        .when(pl.col("latest") <= _stale_from(origin, task))
        .then(pl.lit("stale"))
        .when(~pl.col("complete").fill_null(False) & bool(data.columns.known))
        .then(pl.lit("inputs_imputed"))
        .otherwise(pl.lit("ok"))
    )
    return (
        cells.join(observed.group_by("series").agg(latest=step.max()), on="series", how="left", maintain_order="left")
        .join(ahead, on=["series", "step"], how="left", maintain_order="left")
        .select(status=status)
        .to_series()
    )


def require_known_inputs(data: Dataset, origin: int, task: Forecast) -> None:
    """Refuse to forecast the future when most of the series still on sale lack their known inputs there."""
    start, end = max(origin + task.lead, data.last) + 1, origin + task.reach
    if not data.columns.known or start > end:
        return
    step, complete = pl.col("step"), pl.col("complete")
    ahead = step.is_between(start, end)
    series = (
        data.rows.filter(step <= end)
        .group_by("series", maintain_order=True)
        .agg(
            current=(pl.col("present") & (step > _stale_from(origin, task))).any(),
            wanted=end + 1 - step.min().clip(start),
            given=(complete & ahead).sum(),
            usually_absent=(~complete).filter(step <= data.last).mean().fill_null(0),
        )
        .filter("current")
    )
    # A shop that has no rows on Sundays has none on future Sundays either, and lacks nothing.
    tolerated = (2 * pl.col("usually_absent")).clip(upper_bound=0.5)
    lacking = series.filter(1 - pl.col("given") / pl.col("wanted") > tolerated)["series"]
    if 2 * len(lacking) > series.height:
        given = set(data.rows.filter(ahead, complete, series=lacking[0])["step"])
        absent = [each for each in range(start, end + 1) if each not in given]
        raise InputError(
            f"{len(lacking):,} of {series.height:,} series lack known inputs ({', '.join(data.columns.known)}) over "
            f"the horizon, such as {data.label(lacking[0])} from {data.grid.time(absent[0])} to "
            f"{data.grid.time(absent[-1])}. Add rows through {data.grid.time(end)} that give them and leave "
            f"{data.columns.target!r} empty"
        )


def _stale_from(origin: int, task: Forecast) -> int:
    return origin - max(task.horizon, MIN_STALE_STEPS)
