"""Grids, calendars and holidays."""

from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pytest
from samples import PLAIN, QUICK, table

import mqrnn
from mqrnn.calendars import calendar_features
from mqrnn.grid import find_grid, read_times

BERLIN = ZoneInfo("Europe/Berlin")


@pytest.mark.parametrize(
    ("start", "every"),
    [
        (date(2023, 1, 1), "1mo"),
        (date(2023, 1, 31), "1mo"),
        (date(2023, 1, 15), "1mo"),
        (date(2022, 3, 31), "1q"),
        (date(1950, 7, 1), "1y"),
        *((date(2024, 1, day), "1w") for day in range(1, 8)),
        (datetime(2024, 1, 1, 17, 34), "5m"),
        (datetime(2024, 1, 1, tzinfo=ZoneInfo("Asia/Kolkata")), "1h"),
        (datetime(2024, 3, 30, 18, tzinfo=BERLIN), "1h"),
        (datetime(2024, 10, 26, 18, tzinfo=BERLIN), "1h"),
    ],
    ids=str,
)
def test_the_grid_continues_the_times_that_it_was_found_in(start, every):
    times = table({"a": range(20)}, start, every)["ts"]
    grid = find_grid(times[:5], None, None)
    assert grid.frequency == every
    assert grid.times(grid.steps(times[:1])[0] + pl.int_range(20, eager=True)).to_list() == times.to_list()


def test_midnights_are_dates_in_their_own_zone():
    frame = table({"a": range(40)}, datetime(2024, 3, 1, tzinfo=BERLIN))
    assert mqrnn.fit(frame, **PLAIN, **QUICK).forecast(frame)["ts"][0] == date(2024, 4, 10)
    with pytest.raises(mqrnn.InputError, match="set timezone"):
        mqrnn.fit(frame.with_columns(pl.col("ts").dt.convert_time_zone("UTC")), **PLAIN, **QUICK)


def test_the_hour_of_day_follows_the_local_clock():
    times = pl.datetime_range(datetime(2024, 3, 30), datetime(2024, 4, 2), "1h", time_zone="Europe/Berlin", eager=True)
    grid = find_grid(times, None, None)
    steps = grid.steps(times)
    features = calendar_features(grid, range(steps[0], steps[-1] + 1), ["day"], None, [])
    np.testing.assert_allclose(features[:, 0], np.sin(2 * np.pi * times.dt.hour().to_numpy() / 24), atol=1e-6)


def test_a_clock_time_that_happens_twice_is_refused():
    with pytest.raises(
        mqrnn.InputError, match=r"2024-10-27 02:00:00, which the clocks of Europe/Berlin skip or repeat"
    ):
        read_times(pl.Series("ts", [datetime(2024, 10, 27, 2)]), "Europe/Berlin")


@pytest.mark.parametrize(
    ("every", "stated", "message"),
    [("1w", "1d", "frequency is 1d, but the times in 'ts' are 1w apart"), ("1d", "1w", "not on the 1w grid")],
)
def test_a_frequency_that_the_data_contradicts_is_named(every, stated, message):
    with pytest.raises(mqrnn.InputError, match=message):
        mqrnn.fit(table({"a": range(30)}, every=every), **PLAIN, frequency=stated)


@pytest.mark.parametrize("country", ["DE", "US"])
def test_easters_peak_moves_with_easter(country):
    easters = [date(2020, 4, 12), date(2021, 4, 4), date(2022, 4, 17), date(2023, 4, 9), date(2024, 3, 31)]
    days = pl.date_range(date(2020, 1, 1), date(2024, 3, 20), eager=True)
    peak = days.is_in([easter - timedelta(1) for easter in easters]).to_numpy()
    random = np.random.default_rng(0)
    frame = table({f"s{n}": (20 + 40 * peak) * random.lognormal(0, 0.05, len(days)) for n in range(3)}, days[0])
    model = mqrnn.fit(frame, **PLAIN | {"horizon": 28}, holidays=country, steps=200, members=1, width=32)
    forecast = model.forecast(frame).filter(id="s0").sort("p50")
    assert forecast["ts"][-1] == date(2024, 3, 30)
    assert forecast["p50"][-1] > 1.5 * forecast["p50"].median()


def test_a_sparse_series_may_state_a_frequency_finer_than_its_commonest_gap():
    times = pl.Series("ts", [date(2024, 1, day) for day in (1, 4, 7, 10, 11, 14)])
    assert find_grid(times, "1d", None).frequency == "1d"
