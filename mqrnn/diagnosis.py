"""What the model will see of a dataset, and what is odd about it."""

from collections import Counter
from typing import Any

import polars as pl

from mqrnn.cells import TOTAL
from mqrnn.config import Forecast
from mqrnn.dataset import Dataset
from mqrnn.errors import InputError
from mqrnn.shards import Shard, slot
from mqrnn.status import require_known_inputs

GIVEAWAY, MIN_ROWS = 0.98, 30  # a correlation within series
DEAD_STEPS = 26  # at least, or two horizons


def describe(data: Dataset) -> dict[str, Any]:
    summary = data.summary()
    order = ["series", "rows", "first", "last", "frequency", "target_sum", "observed", "absent_rows", "future_rows"]
    lines = {name: summary[name] for name in order} | ({"timezone": data.grid.timezone} if data.grid.timezone else {})
    for role in ("known", "past", "static"):
        if names := getattr(data.columns, role):
            lines[role] = ", ".join(f"{name} ({'category' if name in data.categories else 'number'})" for name in names)
    return lines


def oddities(data: Dataset, task: Forecast) -> list[str]:
    counts, examples, target, step = Counter[str](), dict[str, str](), pl.col("target"), pl.col("step")
    quiet = max(2 * task.horizon, DEAD_STEPS)
    kinds = {
        f"have absent rows, read as {data.columns.missing}": (~pl.col("present") & (step <= data.last)).any(),
        "have negative values, so forecasts may be negative unless nonnegative = true": (target < 0).any()
        & (task.nonnegative is None),
        "have no history, and are forecast from their attributes": target.count() == 0,
        f"have fewer values than the horizon of {task.horizon}": target.count().is_between(1, task.horizon - 1),
        f"have had no value but zero for {quiet} steps": (target.count() > 0)
        & (step.filter(target != 0).max().fill_null(step.min()) <= data.last - quiet),
    }
    notes = []
    for number, shard in enumerate(data):
        found = shard.rows.group_by("series", maintain_order=True).agg(**kinds)
        for kind in kinds:
            if len(series := found["series"].filter(found[kind])):
                counts[kind] += len(series)
                examples.setdefault(kind, f", such as {shard.label(series[0])}" if data.columns.id else "")
        for name in (name for name in data.columns.id if shard.ids[name].dtype == pl.String):
            for value in filter(TOTAL.fullmatch, shard.ids[name].unique().sort()):
                notes.append(
                    f"{name} = {value!r} is read as a series. If it adds up others, leave it out with a query."
                )
        notes += [note for name in data.columns.known if number == 0 and (note := _giveaway(shard, name))]
    notes = [f"{count:,} series {kind}{examples[kind]}." for kind, count in counts.items()] + list(dict.fromkeys(notes))
    try:
        require_known_inputs(data, data.last, task)
    except InputError as error:
        notes.append(f"This data can be backtested and trained on, but not yet forecast: {error}.")
    return notes


def _giveaway(shard: Shard, name: str) -> str | None:
    """A known column that follows the target too closely to have been known before it."""
    rows = shard.rows.select("series", "target", value=slot(name)).drop_nulls()
    target, value = pl.col("target"), pl.col("value")
    advice = "If it is not truly known ahead, list it under past, or the backtest will flatter the forecasts."
    if rows.height < MIN_ROWS:
        return None
    if rows["value"].dtype.is_numeric():
        moves = [each - each.mean().over("series") for each in (target, value)]
        units = [(each / each.std().over("series")).fill_nan(0).fill_null(0) for each in moves]
        if abs(correlation := rows.select(pl.corr(*units)).item() or 0) > GIVEAWAY:
            return f"The known column {name!r} moves with the target (correlation {correlation:.3f}). {advice}"
    zeros = rows.select(target=target == 0, value=(value == 0) if rows["value"].dtype.is_numeric() else value)
    if MIN_ROWS < zeros["target"].sum() < rows.height - MIN_ROWS and zeros.n_unique() == zeros["value"].n_unique() < 10:
        return f"The known column {name!r} tells exactly when the target is zero. {advice}"
    return None
