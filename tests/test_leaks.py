"""Nothing after an origin, and nothing about how rows are arranged, reaches a forecast."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from samples import LAST, NUMBERS, PLAIN, QUICK, SHOP, table

import mqrnn
from mqrnn import inference
from mqrnn.backtest import run_backtest
from mqrnn.config import Backtest
from mqrnn.dataset import build_dataset
from mqrnn.validation import split_keywords

ORIGIN = LAST - timedelta(20)


def overwritten(shop):
    later = pl.col("date") > ORIGIN
    return shop.with_columns(
        units=pl.when(later).then(-1e6).otherwise("units"),
        visits=pl.when(later).then(10**6).otherwise("visits"),
        weather=pl.when(later).then(pl.lit("hail")).otherwise("weather"),
    )


def backtest(frame, settings, **keys):
    columns, task, options = split_keywords(SHOP | keys)
    return run_backtest(build_dataset(frame, columns), task, options, settings)


def test_later_targets_and_past_covariates_change_no_forecast(each_model, shop):
    expected = each_model.forecast(shop, origin=ORIGIN)
    assert_frame_equal(each_model.forecast(overwritten(shop), origin=ORIGIN), expected, check_exact=True)


@pytest.mark.parametrize("encoder", ["wavenet", "lstm"])
def test_scalers_vocabularies_stopping_and_calibration_see_nothing_after_the_origin(shop, encoder, monkeypatch):
    monkeypatch.setattr("mqrnn.plan.MIN_WORK", 200)
    monkeypatch.setattr("mqrnn.plan.MAX_WORK", 200)
    keys = {"encoder": encoder, "width": 16}
    clean, dirty = (backtest(frame, Backtest(origins=[ORIGIN]), **keys) for frame in (shop, overwritten(shop)))
    assert any(name == "held_out_loss" for name, _, _ in clean.model.trained.curves)
    assert_frame_equal(dirty.forecasts.drop("actual"), clean.forecasts.drop("actual"), check_exact=True)


@pytest.mark.parametrize("column", ["units", "visits", "price", "size"])
def test_each_kind_of_input_up_to_the_origin_is_used(each_model, shop, column):
    changed = shop.with_columns(
        pl.when((pl.col("date") == ORIGIN) | (column == "size")).then(pl.col(column) + 1).otherwise(column)
    )
    assert not each_model.forecast(changed, origin=ORIGIN).equals(each_model.forecast(shop, origin=ORIGIN))


def test_the_order_of_rows_and_columns_changes_neither_training_nor_forecasts(shop):
    shuffled = shop.sample(fraction=1, shuffle=True, seed=1).select(reversed(shop.columns))
    first, second = (mqrnn.fit(frame, **SHOP, **QUICK).forecast(frame) for frame in (shop, shuffled))
    assert_frame_equal(first, second, check_exact=True)


def test_batch_size_and_other_series_change_no_forecast(each_model, shop, monkeypatch):
    together = each_model.forecast(shop)
    alone = each_model.forecast(shop.filter(store=2, item="item 3"))
    assert_frame_equal(alone, together.filter(store=2, item="item 3"), rel_tol=1e-4)
    monkeypatch.setattr(inference, "BATCH_VALUES", 1)
    assert_frame_equal(each_model.forecast(shop), together, rel_tol=1e-4)


def test_a_backtest_forecast_equals_the_live_one_from_the_data_of_that_day(shop):
    result = backtest(shop, Backtest(windows=3), **QUICK)
    assert result.forecasts["origin"].n_unique() == 3
    for (origin,), expected in result.forecasts.drop("actual").group_by("origin"):
        then = shop.filter(pl.col("date") <= origin + timedelta(5))
        then = then.with_columns(pl.when(pl.col("date") <= origin).then(pl.col("units", "visits", "weather")))
        assert_frame_equal(mqrnn.Forecaster(**vars(result.model)).forecast(then), expected)


def test_refit_trains_again_at_every_origin(shop):
    once, each = (backtest(shop, Backtest(windows=2, refit=refit), **QUICK).forecasts for refit in (False, True))
    first = pl.col("origin") == pl.col("origin").min()
    assert once.filter(first).equals(each.filter(first))
    assert not once.filter(~first).equals(each.filter(~first))


@pytest.mark.parametrize("factor", [1e-6, 1e9])
def test_scaling_the_data_scales_the_forecasts(shop, factor):
    scaled = shop.with_columns(pl.col("units", "price", "visits", "size") * factor)
    plain, other = (mqrnn.fit(frame, **SHOP, **QUICK).forecast(frame)[NUMBERS] for frame in (shop, scaled))
    np.testing.assert_allclose(other.to_numpy() / factor, plain.to_numpy(), rtol=0.02)


def test_a_level_of_a_billion_keeps_its_moves_of_a_hundred():
    wave = 100 * np.sin(2 * np.pi * np.arange(205) / 7)
    frame = table({"a": 1e9 + wave[:200] + np.random.default_rng(0).normal(0, 3, 200)})
    forecast = mqrnn.fit(frame, **PLAIN, steps=100, members=1, width=16).forecast(frame)
    np.testing.assert_allclose(forecast["p50"] - 1e9, wave[200:], atol=20)
