"""Grids, calendars and holidays."""

from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pytest
from samples import PLAIN, QUICK, table

import mqrnn
from mqrnn.backtest import run_backtest
from mqrnn.calendars import calendar_features
from mqrnn.config import Backtest, Columns
from mqrnn.dataset import build_dataset
from mqrnn.grid import Grid, find_grid
from mqrnn.validation import split_keywords

COLUMNS = Columns(time="ts", target="y")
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
    grid = find_grid(times[:5], COLUMNS)
    assert grid.frequency == every
    assert grid.times(grid.steps(times[:1])[0] + pl.int_range(20, eager=True)).to_list() == times.to_list()


def test_midnights_are_dates_in_their_own_zone():
    frame = table({"a": range(40)}, datetime(2024, 3, 1, tzinfo=BERLIN))
    assert mqrnn.fit(frame, **PLAIN, **QUICK).forecast(frame)["ts"][0] == date(2024, 4, 10)
    with pytest.raises(mqrnn.InputError, match="set timezone"):
        mqrnn.fit(frame.with_columns(pl.col("ts").dt.convert_time_zone("UTC")), **PLAIN, **QUICK)


def test_the_hour_of_day_follows_the_local_clock():
    times = pl.datetime_range(datetime(2024, 3, 30), datetime(2024, 4, 2), "1h", time_zone="Europe/Berlin", eager=True)
    grid = find_grid(times, COLUMNS)
    steps = grid.steps(times)
    features = calendar_features(grid, range(steps[0], steps[-1] + 1), ("day",), None, ())
    np.testing.assert_allclose(features[:, 0], np.sin(2 * np.pi * times.dt.hour().to_numpy() / 24), atol=1e-6)


def targets(frame, **keys):
    data = build_dataset(frame, Columns(time="ts", target="y", **keys))
    rows = data.shards[0].rows
    return dict(zip(data.grid.times(rows["step"]).dt.epoch("s"), rows["target"], strict=True))


@pytest.mark.parametrize("month", [3, 10])
@pytest.mark.parametrize("style", ["start", "end", "end on the new clock", "newest first", "numbered"])
def test_local_stamps_keep_every_hour_through_a_change_of_clocks(month, style):
    starts = pl.datetime_range(
        datetime(2024, month, 26),
        datetime(2024, month + 1, 2),
        "1h",
        time_zone="Europe/Berlin",
        eager=True,
        closed="left",
    )
    hour, local = timedelta(hours=1), starts.dt.replace_time_zone(None)
    frame, keys = pl.DataFrame({"ts": local, "y": range(len(starts))}), {"timezone": "Europe/Berlin"}
    if style.startswith("end"):
        frame = frame.with_columns(ts=local + hour if style == "end" else (starts + hour).dt.replace_time_zone(None))
        starts, keys = starts + hour, keys | {"stamps": "end"}
    elif style == "numbered" and month == 10:
        frame = frame.with_columns(ts=local.dt.date()).with_columns(he=pl.int_range(1, pl.len() + 1).over("ts"))
        starts, keys = starts + hour, keys | {"stamps": "end", "hour": "he"}
    found = targets(frame.reverse() if style == "newest first" else frame, **keys)
    assert found == dict(zip(starts.dt.epoch("s"), range(len(starts)), strict=True))


@pytest.mark.parametrize("day", [date(2024, 3, 31), date(2024, 10, 27)], ids=str)
def test_numbered_hours_are_read_rightly_at_noon_on_the_day_that_the_clocks_change(day):
    frame = pl.DataFrame(
        {"ts": [day - timedelta(1)] * 24 + [day] * 12, "he": [*range(1, 25), *range(1, 13)], "y": range(36)}
    )
    found = targets(frame, timezone="Europe/Madrid", stamps="end", hour="he")
    assert (set(np.diff(list(found))), list(found.values())) == ({3600}, list(range(36)))


def test_a_time_that_the_clocks_skip_is_refused():
    with pytest.raises(mqrnn.InputError, match="2024-03-31 02:00:00, which the clocks of Europe/Berlin skip"):
        targets(table({"a": range(9)}, datetime(2024, 3, 31), "1h"), timezone="Europe/Berlin")


def test_business_days_forecast_business_days():
    frame = table({"a": range(60)}).filter(pl.col("ts").dt.weekday() < 6)
    model = mqrnn.fit(frame, **PLAIN, **QUICK)
    assert (model.grid.frequency, model.plan.seasons) == ("1bd", [5])
    assert model.forecast(frame)["ts"].dt.day().to_list() == [1, 4, 5, 6, 7]


@pytest.mark.parametrize("seed", range(20))
def test_any_grid_numbers_its_own_times_and_knows_which_step_is_under_way(seed):
    random = np.random.default_rng(seed)
    tick, size = [
        ("second", 900),
        ("second", 3600),
        ("day", 1),
        ("day", 7),
        ("weekday", 1),
        ("month", 1),
        ("month", 3),
    ][seed % 7]
    grid = Grid(
        tick,
        size,
        int(random.integers(size)),
        int(random.choice([1, 15, 31])),
        random.choice([None, "America/New_York"]),
    )
    steps = pl.Series(np.sort(random.integers(-1e9, 2e9, 200) // int(grid.seconds)))
    assert grid.steps(grid.times(steps)).to_list() == steps.to_list()
    assert grid.running(grid.times(steps)).to_list() == steps.to_list()


def test_transactions_add_up_to_their_steps_and_a_half_finished_one_is_unknown():
    random = np.random.default_rng(0)
    seconds = np.sort(random.integers(0, int(9.4 * 7 * 86_400), 5000))
    frame = pl.DataFrame({"ts": [datetime(2024, 1, 1) + timedelta(seconds=int(each)) for each in seconds], "y": 1})
    weeks = list(targets(frame, frequency="1w", aggregate="sum").values())
    assert weeks == [*np.bincount(seconds // (7 * 86_400))[:9], None]


def test_delay_hides_the_newest_actuals_from_training_backtests_and_production():
    frame, origin = table({"a": np.random.default_rng(0).normal(50, 9, 90)}), date(2024, 3, 10)
    late = frame.with_columns(y=pl.when(pl.col("ts") > origin - timedelta(2)).then(-1e6).otherwise("y"))
    columns, task, options = split_keywords(PLAIN | QUICK | {"delay": 2})
    clean, dirty = (
        run_backtest(build_dataset(each, columns), task, options, Backtest(origins=[origin])) for each in (frame, late)
    )
    assert clean.forecasts.drop("actual").equals(dirty.forecasts.drop("actual"))
    live = mqrnn.Forecaster(**vars(clean.model)).forecast(frame.filter(pl.col("ts") <= origin - timedelta(2)))
    assert live.equals(clean.forecasts.drop("actual"))
    assert live.select("origin", "ts").row(0) == (origin, origin + timedelta(1))


def test_day_ahead_bids_at_noon_cover_tomorrow_and_so_does_their_backtest():
    times = pl.datetime_range(
        datetime(2024, 9, 1), datetime(2024, 10, 30, 9), "1h", time_zone="Europe/Berlin", eager=True
    )
    frame = pl.DataFrame({"ts": times, "y": times.dt.hour() * 1.5})
    columns, task, options = split_keywords(
        {"time": "ts", "target": "y", "horizon": 25, "lead": 12, "delay": 2} | QUICK
    )
    bids = run_backtest(build_dataset(frame, columns), task, options, Backtest(windows=5, step=24)).forecasts
    assert set(bids["origin"].dt.hour()) == {11}
    tomorrow = bids.filter(pl.col("ts").dt.date() == pl.col("origin").dt.date() + timedelta(1))
    assert tomorrow.group_by("origin").len().sort("origin")["len"].to_list() == [24, 24, 25, 24, 24]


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
    assert find_grid(times, Columns(time="ts", target="y", frequency="1d")).frequency == "1d"
