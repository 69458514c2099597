"""Series that start late, stop early, or lack their future rows."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from samples import LAST, NUMBERS, PLAIN, QUICK, SHOP, START, small_shop, table

import mqrnn
from mqrnn.backtest import run_backtest
from mqrnn.config import Backtest
from mqrnn.dataset import build_dataset
from mqrnn.validation import split_keywords

FUTURE = pl.col("date") > LAST
ONE = (pl.col("store") == 1) & (pl.col("item") == "item 0")


def newcomer(shop, like="item 0", **columns):
    rows = shop.filter(FUTURE, store=1, item=like)
    return rows.with_columns(**{name: pl.lit(value) for name, value in ({"item": "new"} | columns).items()})


@pytest.mark.parametrize("lacking", ["rows", "prices"])
def test_one_unpriced_item_gets_a_status_and_stops_no_other(model, shop, lacking):
    unpriced = shop.with_columns(pl.when(~(ONE & FUTURE)).then("price"))
    forecast = model.forecast(shop.filter(~(ONE & FUTURE)) if lacking == "rows" else unpriced)
    assert forecast.filter(ONE)["status"].to_list() == ["inputs_imputed"] * 5
    assert np.isfinite(forecast[NUMBERS].to_numpy()).all()
    assert forecast.filter(~ONE).equals(model.forecast(shop).filter(~ONE))


@pytest.mark.parametrize(("days", "first_absent"), [(0, "2024-05-20"), (4, "2024-05-24")])
def test_a_live_run_is_refused_when_most_series_lack_future_rows(model, shop, days, first_absent):
    message = (
        rf"12 of 12 series lack known inputs \(price, promo\).*store=1, item='item 0' from {first_absent} to 2024-05-24"
    )
    with pytest.raises(mqrnn.InputError, match=message):
        model.forecast(shop.filter(pl.col("date") <= LAST + timedelta(days)))


def test_a_recoded_known_category_is_pointed_out(model, shop, caplog):
    model.forecast(shop.with_columns(pl.col("promo").replace_strict({True: "Yes", False: "No"})))
    assert "100% of the future rows have a value of 'promo' that training never saw" in caplog.text


def test_a_day_that_is_always_absent_is_not_a_lack_of_inputs(shop):
    closed = shop.filter(pl.col("date").dt.weekday() != 5)
    forecast = mqrnn.fit(closed, **SHOP, **QUICK, missing="unknown").forecast(closed)
    assert set(forecast.filter(status="inputs_imputed")["ts"].dt.weekday()) == {5}


@pytest.mark.parametrize("seed", range(3))
def test_each_forecast_lands_on_its_own_series_and_time(seed):
    random = np.random.default_rng(seed)
    levels = {f"s{power}": 10.0**power for power in random.permutation(6)}
    spans = {name: (random.integers(0, 40), random.integers(60, 100)) for name in levels} | {"s0": (0, 100)}
    frame = table(
        {name: (levels[name] * random.lognormal(0, 0.03, end - start), start) for name, (start, end) in spans.items()}
    )
    forecast = mqrnn.fit(frame, **PLAIN, steps=40, members=1, width=16).forecast(frame)
    expected = [(name, START + timedelta(99 + k), k) for name in sorted(levels) for k in range(1, 6)]
    assert forecast.select("id", "ts", "horizon").rows() == expected
    np.testing.assert_allclose(forecast["p50"], [levels[name] for name, _, _ in expected], rtol=0.3)


def test_a_series_that_stopped_long_ago_is_stale_and_shares_the_dates_of_the_rest():
    noise = np.random.default_rng(0).lognormal(0, 0.05, 900)
    frame = table({"live": 10 * noise, "stopped": 5000 * noise[:30]})
    forecast = mqrnn.fit(frame, **PLAIN, steps=40, members=1, width=16).forecast(frame)
    live, stopped = forecast.partition_by("id")
    assert stopped["ts"].equals(live["ts"])
    assert (set(live["status"]), set(stopped["status"])) == ({"ok"}, {"stale"})
    assert stopped["p50"].is_between(1000, 25000).all()


def test_series_of_one_row_or_of_none_get_a_forecast_and_a_status(each_model, shop):
    one_row = shop.filter(ONE, pl.col("date") >= LAST).with_columns(item=pl.lit("one row"))
    forecast = each_model.forecast(pl.concat([shop, one_row, newcomer(shop)]))
    assert forecast.filter(item="one row")["status"].to_list() == ["ok"] * 5
    assert forecast.filter(item="new")["status"].to_list() == ["cold_start"] * 5
    assert np.isfinite(forecast[NUMBERS].to_numpy()).all()


def test_series_of_one_row_or_of_none_do_not_abort_a_backtest(shop):
    singles = [
        shop.filter(ONE, date=LAST - timedelta(back)).with_columns(item=pl.lit(f"only {back}")) for back in (0, 7, 100)
    ]
    columns, task, options = split_keywords(SHOP | QUICK)
    data = build_dataset(pl.concat([shop, *singles, newcomer(shop)]), columns)
    result = run_backtest(data, task, options, Backtest(windows=2))
    assert set(result.forecasts["status"]) == {"ok", "stale", "cold_start", "inputs_imputed"}
    assert result.metrics["quantile_loss"].is_finite().all()
    counts = result.metrics.group_by("model").agg(pl.col("n").sum())["n"]
    assert counts.to_list() == [3 * result.forecasts["actual"].count()] * 2


def test_a_new_item_is_forecast_from_its_attributes_and_its_unseen_category_is_a_trained_unknown():
    shop = small_shop(items=10)
    model = mqrnn.fit(shop, **SHOP | {"static": ["item", "brand"]}, steps=400, members=2, width=32)
    for like, level in (("item 0", 100), ("item 1", 10)):
        rows = newcomer(shop, like)
        forecast = model.forecast(pl.concat([shop, rows])).filter(item="new")
        truth = level * (1 + 0.3 * np.sin(2 * np.pi * np.arange(140, 145) / 7)) * (1 + rows["promo"].to_numpy())
        np.testing.assert_allclose(forecast["p50"], truth, rtol=0.2)

    # With its history, a renamed item is forecast about as well as under the name that the model knows.
    renamed = shop.with_columns(pl.col("item").replace("item 0", "unseen"))
    known, unseen = model.forecast(shop).filter(item="item 0"), model.forecast(renamed).filter(item="unseen")
    np.testing.assert_allclose(unseen["p50"], known["p50"], rtol=0.1)
