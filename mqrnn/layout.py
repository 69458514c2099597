"""Checks a part of the user's table, and sorts its rows by series and step."""

from dataclasses import dataclass, replace

import polars as pl

from mqrnn.checks import check_filled, check_repeats, check_static, read_columns
from mqrnn.shards import Shard, places, slot
from mqrnn.timeline import Timeline

# In the rows that stand for earlier history: whether the series had ended by then.
ENDED = "mqrnn_ended"


@dataclass(frozen=True)
class Earlier:
    """One row for each series that began before `since`, which tells a forecast all that it needs of that time."""

    since: int
    rows: pl.DataFrame  # the table's columns without the time, and ENDED


def summarise_earlier(shard: Shard, since: int) -> pl.DataFrame:
    columns, series = shard.columns, shard.begun(since - 1)
    names = {"level": columns.target} | {slot(name): name for name in (*columns.known, *columns.past)}
    names |= {"active": columns.active} if columns.active else {}
    later = shard.rows.filter("present", pl.col("step") >= since)["series"].unique()
    return pl.DataFrame(
        [
            *(column.gather(series) for column in shard.attributes(columns.attributes)),
            *(shard.at(shard.rows[ours], series, since - 1, carry=True).alias(name) for ours, name in names.items()),
            ~pl.Series(ENDED, series).is_in(later.implode()),
        ]
    )


def lay_out(frame: pl.DataFrame, timeline: Timeline, since: int | None = None) -> Shard:
    """The shard has only the rows that `frame` has. With `since`, `frame` also holds the rows of an `Earlier`."""
    columns, earlier = timeline.columns, frame.clear()
    if since is not None:
        frame, earlier = frame.filter(pl.col(ENDED).is_null()), frame.drop_nulls(ENDED)
        # A series that had later rows, and has none now, was taken out of the source.
        listed = earlier.join(frame[columns.id].unique(), on=columns.id, how="semi") if columns.id else earlier
        earlier = pl.concat([earlier.filter(pl.col(ENDED)), listed.filter(~pl.col(ENDED))])
    check_filled(frame, columns)
    given, frame = frame.height, pl.concat([frame, earlier])
    table = read_columns(frame, columns)
    ids, numbers = _number_series(frame, columns.id)
    steps = timeline.steps(frame[:given], numbers[:given]).extend_constant(0, earlier.height)
    active = table[columns.active] if columns.active else pl.repeat(True, frame.height, eager=True)
    rows = pl.DataFrame(
        {"series": numbers, "step": steps, "target": table[columns.target], "active": active}
        | {slot(name): table[name] for name in columns.covariates}
    )
    if since is not None:  # one row carries the last target, and the next whether the series was still active
        carried = rows[given:].with_columns(step=pl.lit(since - 1, pl.Int64))
        rows = pl.concat(
            [
                carried.with_columns(pl.col("step") - 1, active=True),
                carried.with_columns(target=pl.lit(None, pl.Float64)),
                rows[:given].filter(pl.col("step") >= since),
            ]
        )
    order = rows.select(
        pl.col("series") * (pl.col("step").max() - pl.col("step").min() + 1) + pl.col("step")
    ).to_series()
    rows = rows if order.is_sorted() else rows[order.arg_sort()]

    static = [slot(name) for name in columns.static]
    series = (
        rows.set_sorted("series")
        .group_by("series", maintain_order=True)
        .agg(*(pl.col(n).drop_nulls().first() for n in static), first=pl.col("step").first(), end=pl.col("step").last())
    )
    shard = Shard(columns, timeline.grid, ids, series, rows.drop(static))
    check_static(shard, rows.select(static))
    if columns.aggregate:
        return replace(shard, rows=_combine(shard.rows, columns.aggregate))
    check_repeats(shard)
    return shard


def _number_series(frame: pl.DataFrame, names: list[str]) -> tuple[pl.DataFrame, pl.Series]:
    if not names:
        return pl.DataFrame(), pl.zeros(frame.height, pl.Int64, eager=True)
    # A table is often grouped by series already, and then only the first row of each run needs looking up.
    starts = frame.select(pl.any_horizontal(pl.col(names).ne_missing(pl.col(names).shift()))).to_series()
    keys = frame[names].filter(starts)
    ids = keys.unique().sort(names)
    return ids, places(keys, ids).gather(starts.cum_sum() - 1)


def _combine(rows: pl.DataFrame, how: str) -> pl.DataFrame:
    """One row for each step. Numbers among the covariates are averaged, and a category is its commonest value."""
    target = pl.col("target")
    covariates = [
        pl.col(name).drop_nulls().mode().min() if dtype == pl.String else pl.col(name).mean()
        for name, dtype in rows.drop("series", "step", "target", "active").schema.items()
    ]
    total = pl.when(target.count() > 0).then(target.sum()) if how == "sum" else target.mean()
    return rows.group_by("series", "step", maintain_order=True).agg(
        total.alias("target"), pl.col("active").min(), *covariates
    )
