"""Known inputs that are themselves forecasts, in every version that was issued."""

from dataclasses import dataclass, replace

import polars as pl

from mqrnn.checks import check_filled, check_names, read_numbers
from mqrnn.clock import on_clock, read_stamps, read_times
from mqrnn.errors import InputError
from mqrnn.shards import Shard, carried, places, slot
from mqrnn.timeline import Timeline

AVAILABLE = "available_at"


@dataclass(frozen=True)
class Reissued:
    """Series that agree on `ids` share their versions, as the stores of one town share its weather."""

    names: list[str]
    ids: pl.DataFrame  # one row a group, with some of the id or static columns, or none
    rows: pl.DataFrame  # series (the group), step, available (the first origin to see it), and the inputs; in order

    def groups(self, shard: Shard) -> pl.Series:
        """Each series' group, or −1."""
        if not self.ids.width:
            return pl.zeros(shard.series.height, pl.Int64, eager=True)
        return places(shard.attributes(self.ids.columns).cast(pl.String), self.ids).fill_null(-1)

    def as_known(self, shard: Shard, origin: int, stop: int) -> Shard:
        """`shard` up to step `stop`, with the newest versions that existed at `origin`."""
        shard, inputs = shard.padded(stop), [slot(name) for name in self.names]
        seen = self.rows.filter(pl.col("available") <= origin, pl.col("step") >= shard.spans[1].min())
        newest = seen.unique(["series", "step"], keep="last").drop("available")
        cells = shard.rows.select("step", series=self.groups(shard).gather(shard.rows["series"]))
        values = cells.join(newest, on=["series", "step"], how="left", maintain_order="left")[inputs]
        others = pl.col("complete") | (len(self.names) == len(shard.columns.known))
        rows = shard.rows.with_columns(values).with_columns(complete=others & pl.col(inputs[0]).is_not_null())
        return replace(shard, rows=rows.with_columns(carried(pl.col(name)).alias(name) for name in inputs))


def read_reissued(table: pl.DataFrame, timeline: Timeline) -> Reissued:
    columns, grid = timeline.columns, timeline.grid
    check_names([*columns.times, AVAILABLE], table.columns)
    names = [name for name in columns.known if name in table]
    if not names:
        raise InputError("the reissued table has none of the columns that are listed under known")
    if text := next((name for name in names if not table[name].dtype.is_numeric()), None):
        raise InputError(f"the reissued column {text!r} needs numbers but holds {table[text].dtype} values")
    if table[AVAILABLE].null_count():
        raise InputError(f"{AVAILABLE!r} is empty in {table[AVAILABLE].null_count():,} row(s) of the reissued table")
    check_filled(table, columns)
    keys = table[[name for name in columns.attributes if name in table]].cast(pl.String)
    ids = keys.unique().sort(keys.columns) if keys.width else keys
    instants = read_times(table[AVAILABLE], columns.time_format)
    rows = pl.DataFrame(
        {
            "series": places(keys, ids) if keys.width else pl.zeros(table.height, pl.Int64, eager=True),
            "step": grid.steps(on_clock(read_stamps(table, columns), grid.timezone, ending=timeline.ending)),
            "available": grid.running(instants) - columns.delay,
            "instant": instants,
        }
        | {slot(name): read_numbers(table, columns, name) for name in names}
    )
    inputs = [slot(name) for name in names]
    rows = rows.sort("series", "step", "instant", *inputs).with_columns(
        pl.col(inputs).forward_fill().over("series", "step")
    )
    return Reissued(
        names,
        ids,
        rows.drop("instant").drop_nulls().unique(["series", "step", "available"], keep="last", maintain_order=True),
    )
