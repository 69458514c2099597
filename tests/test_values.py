"""Zeros, unknowns, counts, and numbers that are not numbers."""

import copy
from datetime import timedelta

import numpy as np
import polars as pl
import pytest
import torch
from polars.testing import assert_frame_equal
from samples import LAST, NUMBERS, PLAIN, QUICK, SHOP, START, table

import mqrnn
from mqrnn.backtest import run_backtest
from mqrnn.config import Backtest
from mqrnn.dataset import build_dataset
from mqrnn.promotion import against_twin
from mqrnn.validation import split_keywords


def backtest(frame, **keys):
    columns, task, options = split_keywords(keys)
    return run_backtest(build_dataset(frame, columns), task, options, Backtest(windows=4))


@pytest.mark.parametrize(("missing", "filled"), [("zero", 0.0), ("unknown", None)])
def test_zero_unknown_and_not_yet_launched_are_three_things(missing, filled):
    frame = table({"early": [1, 2, None, 4, 5], "late": ([7], 2)}).filter(pl.col("y").ne_missing(2))
    rows = build_dataset(frame, split_keywords(PLAIN | {"missing": missing})[0]).shards[0].rows
    assert rows.filter(series=0)["target"].to_list() == [1, filled, None, 4, 5]
    assert rows.filter(series=1)["target"].to_list() == ([7, 0, 0] if missing == "zero" else [7])


def test_an_inactive_last_row_ends_a_series_that_would_be_filled_with_zeros():
    frame = table({"goes on": [1] * 6, "ends": [3, 0]}).with_columns(listed=pl.col("y") > 0)
    rows = build_dataset(frame, split_keywords(PLAIN | {"missing": "zero", "active": "listed"})[0]).shards[0].rows
    assert rows.filter(series=0)["target"].to_list() == [3, None, None, None, None, None]


def test_masked_cells_touch_neither_loss_nor_metric(shop):
    stocked = shop.with_columns(on_shelf=pl.Series(np.random.default_rng(0).random(shop.height) > 0.2))
    garbled = stocked.with_columns(
        units=pl.when(pl.col("on_shelf") | pl.col("units").is_null()).then("units").otherwise(-1e9)
    )
    first, second = (backtest(frame, **SHOP, **QUICK, active="on_shelf") for frame in (stocked, garbled))
    assert_frame_equal(first.forecasts, second.forecasts, check_exact=True)
    assert_frame_equal(first.metrics, second.metrics)
    scorable = stocked.filter("on_shelf", pl.col("date").is_between(LAST - timedelta(19), LAST)).height
    assert first.metrics.filter(model="mqrnn", quantile=0.5)["n"].sum() == scorable


def test_deleting_zero_rows_does_not_tell_the_network_which_days_sold():
    random = np.random.default_rng(0)
    full = table({f"s{n}": [1, *random.poisson(0.7, 118), 1] for n in range(12)})
    full = full.with_columns(price=pl.col("id").str.slice(1).cast(float) + 1, shelf=pl.lit("top"))
    keys = PLAIN | QUICK | {"known": ["price", "shelf"], "missing": "zero"}
    assert_frame_equal(backtest(full.filter(pl.col("y") > 0), **keys).metrics, backtest(full, **keys).metrics)


DEGENERATE = {
    "all zero": np.zeros(120),
    "constant": np.full(120, 7.3),
    "zero then a spike": np.r_[np.zeros(115), 1e4, np.zeros(4)],
    "92% zero": (np.random.default_rng(0).random(120) > 0.92) * 3.0,
}


@pytest.mark.parametrize("names", [*([name] for name in DEGENERATE), list(DEGENERATE)], ids=str)
def test_degenerate_series_train_with_a_finite_loss(names):
    frame = table({name: DEGENERATE[name] for name in names})
    model = mqrnn.fit(frame, **PLAIN, steps=30, members=1, width=16)
    forecast = model.forecast(frame)
    assert model.trained.curves
    assert np.isfinite([loss for _, _, loss in model.trained.curves]).all()
    assert np.isfinite(forecast[NUMBERS].to_numpy()).all()
    np.testing.assert_allclose(forecast.filter(id="constant")["p50"], 7.3, rtol=0.05)
    np.testing.assert_allclose(forecast.filter(id="all zero")["p50"], 0, atol=0.1)


@pytest.mark.parametrize("column", ["units", "price"])
def test_an_infinite_input_is_refused_by_row(shop, column):
    frame = shop.with_columns(shop[column].clone().scatter(3, float("inf")))
    with pytest.raises(
        mqrnn.InputError, match=rf"'{column}' has inf in the row with store=1, item=item 0, date=2024-01-04"
    ):
        mqrnn.fit(frame, **SHOP, **QUICK)


@pytest.mark.parametrize(("bias", "reason"), [(30.0, "intervals from those of its backtest"), (np.nan, "not finite")])
def test_final_weights_that_stray_from_their_backtest_twin_are_refused(model, shop, bias, reason):
    data, broken = build_dataset(shop, model.columns), copy.deepcopy(model)
    assert against_twin(broken, model, data) is None
    broken.trained.network.local_mlp.output.bias[..., 0] = bias
    assert reason in against_twin(broken, model, data)


def test_a_non_finite_prediction_stops_the_forecast(model, shop):
    broken = copy.deepcopy(model)
    torch.nn.init.constant_(broken.trained.network.local_mlp.output.bias, float("nan"))
    with pytest.raises(mqrnn.ForecastError, match="store=1, item='item 0'"):
        broken.forecast(shop)


@pytest.mark.parametrize("seed", range(4))
def test_quantiles_are_ordered_and_never_negative_for_any_weights_and_calibration(each_model, shop, seed):
    wild = copy.deepcopy(each_model)
    wild.task = wild.task.model_copy(update={"quantiles": [0.001, 0.025, 0.1, 0.33, 0.5, 0.51, 0.9, 0.999]})
    torch.manual_seed(seed)
    for weights in wild.trained.network.parameters():
        torch.nn.init.normal_(weights, std=0.1 * 3**seed)
    wild.trained.calibration.uniform_(0, 3)
    quantiles = wild.forecast(shop).select("^p\\d.*$")
    assert quantiles.columns == ["p0_1", "p2_5", "p10", "p33", "p50", "p51", "p90", "p99_9"]
    assert (np.diff(quantiles.to_numpy()) >= 0).all()
    assert quantiles.to_numpy().min() >= 0


def test_prices_may_be_negative_unless_told_otherwise():
    frame = table({"price": np.random.default_rng(0).normal(-20, 3, 100)})
    assert mqrnn.fit(frame, **PLAIN, **QUICK).forecast(frame)["p90"].max() < 0
    assert mqrnn.fit(frame, **PLAIN, **QUICK, nonnegative=True).forecast(frame)["p10"].min() == 0


def test_counts_get_whole_quantiles_unless_told_otherwise_and_a_mean_that_adds_up():
    random = np.random.default_rng(0)
    frame = table({f"s{n}": random.poisson(0.3, 150) for n in range(40)})
    forecast = mqrnn.fit(frame, **PLAIN, steps=120, members=2, width=16).forecast(frame)
    assert set(forecast["p10"]) | set(forecast["p50"]) == {0}
    assert set(forecast["p90"]) <= {1, 2}
    assert forecast["mean"].mean() == pytest.approx(0.3, rel=0.15)
    assert (mqrnn.fit(frame, **PLAIN, **QUICK, integer=False).forecast(frame)["p90"] % 1 > 0).all()


def test_all_zero_actuals_give_a_null_weighted_loss():
    result = backtest(table({"ended": np.r_[np.arange(60.0), np.zeros(20)]}), **PLAIN, **QUICK)
    assert result.metrics["weighted_quantile_loss"].is_null().all()
    assert result.scores("mqrnn")["loss"] is None


def test_one_constant_series_leaves_the_average_finite():
    result = backtest(table({"flat": np.zeros(80), "moving": np.arange(80.0)}), **PLAIN, **QUICK)
    assert result.metrics["weighted_quantile_loss"].is_finite().all()


def test_lead_skips_steps_before_the_first_horizon():
    wave = 50 + 20 * np.sin(2 * np.pi * np.arange(208) / 7)
    frame = table({"a": wave[:200]})
    forecast = mqrnn.fit(frame, **PLAIN, lead=3, steps=100, members=1, width=16).forecast(frame)
    assert forecast.select("ts", "horizon").rows() == [(START + timedelta(202 + k), k) for k in range(1, 6)]
    np.testing.assert_allclose(forecast["p50"], wave[203:], atol=3)
