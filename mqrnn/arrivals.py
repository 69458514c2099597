"""Tells the newest steps that have arrived whole from those that a few early rows, or a late feed, leave thin."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np
import polars as pl

from mqrnn.grid import Grid
from mqrnn.shards import Shard

REFERENCE_WEEKS, MIN_REFERENCE = 8, 24  # what is usual comes from this many weeks, or steps
LATE_WEEKS, SURE_STEPS = 2, 3  # a longer silence is a closure
MISSED_ROWS, MISSED_UNITS = 8, 12  # chance leaves so many out once in thousands of times

log = logging.getLogger(__name__)


def window(grid: Grid) -> int:
    """How many of the newest steps are looked at."""
    return max(REFERENCE_WEEKS * grid.week, MIN_REFERENCE) + _patience(grid)


def _patience(grid: Grid) -> int:
    return max(LATE_WEEKS * grid.week, SURE_STEPS + 1)


def count_rows(shard: Shard) -> pl.DataFrame:
    counts = {"rows": pl.len().cast(pl.Int64), "nonzero": (pl.col("target") != 0).sum()}
    return shard.rows.select("step", "target").drop_nulls().group_by("step").agg(**counts)


def note_placeholders(counts: pl.DataFrame, grid: Grid) -> None:
    """Plans are often saved with a target of 0 for the periods to come."""
    runs = (counts["nonzero"] == 0).rle().struct.unnest()
    zeros = runs.filter("value")["len"].to_list()
    if runs["value"][-1] and runs.height > 1 and zeros[-1] > 2 * max(zeros[:-1], default=0.5):
        log.warning(
            "Every target from %s on is 0, and counts as an actual. If those are future rows, leave their target empty",
            grid.time(counts["step"][-zeros[-1]]),
        )


def newest_whole(counts: pl.DataFrame, grid: Grid, is_day_off: Callable[[int], bool]) -> int:
    """The last step of `counts` that has more than half of its usual rows, or lacks no more than chance explains."""
    steps, rows = counts["step"].to_numpy(), counts["rows"].to_numpy()
    for index in reversed(range(len(steps))):
        earlier = slice(max(0, index - window(grid)), index)
        alike = rows[earlier][(steps[index] - steps[earlier]) % grid.week == 0]
        alike = alike if len(alike) else rows[earlier]
        if not len(alike):
            break
        usual = np.quantile(alike, 0.25, method="higher")
        whole = alike[alike >= usual]
        noise = max(2 * whole.std(), np.sqrt(usual) * (np.diff(whole) != 0).sum() / len(whole))
        if 2 * rows[index] > usual or usual - rows[index] <= 2 * noise or is_day_off(int(steps[index])):
            break
    # Series that end one by one leave no edge between the whole steps and the thin ones.
    return int(steps[-1 if index + 1 < len(steps) and 0 <= rows[index] - rows[index + 1] < 2 else index])


def is_usually_empty(counts: pl.DataFrame, grid: Grid, step: int) -> bool:
    """Whether `step` is like a Sunday in a shop that never opens on one."""
    steps = counts["step"].filter(counts["step"] < step).tail(window(grid)).to_numpy()
    return len(steps) > 0 and step - steps[0] > 2 * grid.week and not ((step - steps) % grid.week == 0).any()


def find_late(
    shards: Callable[[], Iterable[Shard]], names: list[str], grid: Grid, last: int
) -> dict[str, pl.DataFrame]:
    """For each id column, the values whose rows stop short of `last`, and by how many steps (`horizon`)."""
    start, patience, step = last + 1 - window(grid), _patience(grid), pl.col("step")

    def recent(shard: Shard, name: str) -> pl.DataFrame:
        rows = shard.rows.filter(step.is_between(start, last), pl.col("target").is_not_null())
        return rows.select("step", units=pl.col("target").abs(), key=shard.ids[name].gather(rows["series"]))

    sums: dict[str, list[pl.DataFrame]] = {name: [] for name in names}
    for shard in shards():
        for name in names:
            sums[name].append(recent(shard, name).group_by("key").agg(rows=pl.len(), now=(step == last).sum()))
    late = {}
    for name in names:
        totals = pl.concat(sums[name]).group_by("key").sum()
        thin = pl.col("now") * window(grid) <= pl.col("rows") / 2
        keys = totals.filter(pl.col("rows") >= window(grid) / 5, thin)["key"]
        if keys.is_empty():
            continue
        rows, units = np.zeros((2, len(keys), window(grid)), np.float32)
        for shard in shards():
            found = recent(shard, name).join(keys.to_frame().with_row_index("number"), on="key")
            cells = found["number"].to_numpy(), found["step"].to_numpy() - start
            np.add.at(rows, cells, 1)
            np.add.at(units, cells, found["units"].to_numpy())
        silence = _silence(rows, units, grid.week, patience)
        if silence.any():
            late[name] = pl.DataFrame({name: keys, "horizon": silence}).filter(pl.col("horizon") > 0).sort(name)
            value, steps = late[name].row(0)
            log.warning(
                "The newest rows of %d value(s) of %s have not arrived, such as %r from %s. They count as unknown, "
                "not as zero", late[name].height, name, value, grid.time(last + 1 - steps),
            )  # fmt: skip
    return late


def _silence(rows: np.ndarray, units: np.ndarray, week: int, patience: int) -> np.ndarray:
    """From rows and units [groups, steps] to the length of each group's last run of thin steps, if it is no chance."""
    begun = int(rows.any(0).argmax())
    weeks = (rows.shape[1] - patience - begun) // week
    if weeks < 2:
        return np.zeros(len(rows), np.int64)

    def usual(values: np.ndarray, share: float) -> np.ndarray:
        reference = values[:, -patience - weeks * week : -patience].reshape(len(values), weeks, week)
        return np.tile(np.quantile(reference, share, 1, method="lower"), patience // week)

    expected, newest = usual(rows, 0.25), rows[:, -patience:]
    run = (newest <= expected / 4)[:, ::-1].cumprod(1)[:, ::-1].astype(bool)
    many = (((expected - newest) * run * (expected > 1)).sum(1) >= MISSED_ROWS) & ~run[:, 0]
    # A lone series can be told from a slow seller only if it has never missed a step, and sells much.
    regular = (usual(rows, 0) == usual(rows, 1)).all(1) & ((newest > 0) | (expected == 0) | run).all(1)
    lone = regular & ((usual(units, 0.25) * run).sum(1) >= MISSED_UNITS) & ((run * (expected > 0)).sum(1) <= SURE_STEPS)
    silence: np.ndarray = run.sum(1) * (many | lone & ~run[:, 0])
    return silence


def mark_late(shard: Shard, late: dict[str, pl.DataFrame]) -> Shard:
    """Give each series its `late`: how many of the newest steps have not arrived."""
    steps = [shard.ids[name].replace_strict(found[name], found["horizon"], default=0) for name, found in late.items()]
    return replace(shard, series=shard.series.with_columns(late=pl.max_horizontal(pl.lit(0, pl.Int64), *steps)))
