"""Early rows, late feeds, and the origin of a scheduled run."""

from datetime import UTC, date, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from samples import QUICK, START, table

import mqrnn
from mqrnn.config import Columns
from mqrnn.dataset import Request, build_dataset
from mqrnn.errors import LateDataError

KEYS = {"id": ["store", "item"], "time": "ts", "target": "y", "missing": "zero"}
END = START + timedelta(119)


def till(seed=0, rates=(0.05, 0.3, 1, 3), items=20):
    """Rows only where something sold."""
    random = np.random.default_rng(seed)
    rows = table(
        {f"{store} {item}": random.poisson(rates[item % len(rates)], 120) for store in "abcd" for item in range(items)}
    )
    return rows.filter(pl.col("y") > 0).with_columns(store=pl.col("id").str.head(1), item=pl.col("id").str.slice(2))


def built(rows, request=Request(), **keys):  # noqa: B008
    data = build_dataset(rows, Columns(**KEYS | keys), request)
    return data.grid.time(data.last), set(data.shards[0].ids.filter(data.shards[0].series["late"] > 0)["store"])


@pytest.mark.parametrize("seed", range(12))
def test_sparse_sales_raise_no_alarm(seed):
    assert built(till(seed, items=[4, 20, 60][seed % 3])) == (END, set())


@pytest.mark.parametrize("days", [1, 3, 9])
def test_one_stores_late_feed_is_unknown_and_not_zero(days):
    rows = till().filter((pl.col("store") != "b") | (pl.col("ts") <= END - timedelta(days)))
    assert built(rows) == (END, {"b"})
    data = build_dataset(rows, Columns(**KEYS))
    late = data.shards[0].rows.filter(pl.col("step") > data.last - days, pl.col("series").is_between(20, 39))
    assert late["target"].is_null().all()


def test_a_late_store_is_marked_stale_even_where_it_is_one_series():
    rows = till(rates=[40], items=1).filter((pl.col("store") != "b") | (pl.col("ts") < END))
    forecast = mqrnn.fit(rows, **KEYS | {"id": "store"}, horizon=3, **QUICK).forecast(rows)
    assert set(forecast.filter(status="stale")["store"]) == {"b"}


def test_a_store_that_closed_long_ago_or_on_every_sunday_is_not_late():
    rows = till().filter((pl.col("store") != "b") | (pl.col("ts") <= END - timedelta(30)))
    assert END.weekday() == 0
    sundays = rows.filter((pl.col("store") != "c") | (pl.col("ts").dt.weekday() != 7), pl.col("ts") < END)
    assert built(sundays) == (END - timedelta(1), set())


@pytest.mark.parametrize("ahead", [1, 6])
def test_one_early_row_does_not_move_the_origin(ahead):
    rows = pl.concat([till(), till()[0].with_columns(ts=END + timedelta(ahead))])
    assert built(rows) == (END, set())
    assert built(rows, Request(origin=END + timedelta(ahead)))[0] == END + timedelta(ahead)


def slot(day, hour=6):
    return Request(slot=datetime(day.year, day.month, day.day, hour, tzinfo=UTC), punctual=True)


def test_a_slot_takes_the_last_whole_step_in_the_datas_zone_however_late_the_run_is():
    assert built(till(), slot(END))[0] == END - timedelta(1)
    assert built(till(), slot(END, 20), timezone="Asia/Tokyo")[0] == END
    assert built(till(), slot(END, 2), timezone="America/New_York")[0] == END - timedelta(2)
    assert built(till(), slot(END + timedelta(3)), delay=2)[0] == END


def test_a_slot_whose_data_has_not_arrived_is_refused_unless_the_shop_was_closed():
    with pytest.raises(LateDataError, match="through 2024-04-30, but its rows are whole only through 2024-04-29"):
        built(till(), slot(END + timedelta(2)))
    closed = till().filter(pl.col("ts").dt.weekday() != 7, pl.col("ts") < END)
    assert built(closed, slot(END))[0] == END - timedelta(1)


@pytest.mark.parametrize(
    ("start", "every", "stamps", "whole"),
    [
        (date(2023, 1, 1), "1mo", "start", date(2024, 3, 1)),
        (date(2023, 1, 31), "1mo", "start", date(2024, 3, 31)),
        (date(2024, 1, 1), "1w", "start", date(2024, 4, 8)),
        (date(2024, 1, 7), "1w", "end", date(2024, 4, 14)),
        (datetime(2024, 4, 17), "1h", "start", datetime(2024, 4, 17, 5)),
        (datetime(2024, 4, 17), "1h", "end", datetime(2024, 4, 17, 6)),
    ],
)
def test_a_half_finished_period_is_never_taken_for_a_whole_one(start, every, stamps, whole):
    columns = Columns(time="ts", target="y", stamps=stamps)
    data = build_dataset(table({"a": range(20)}, start, every), columns, slot(date(2024, 4, 17)))
    assert data.grid.time(data.last) == whole
