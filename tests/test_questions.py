"""Totals, inputs as they were known, scenarios and explanations."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest
import torch
from samples import LAST, NUMBERS, PLAIN, QUICK, SHOP, START, table

import mqrnn
from mqrnn import dependence
from mqrnn.backtest import run_backtest
from mqrnn.config import Backtest
from mqrnn.dataset import build_dataset
from mqrnn.shards import slot
from mqrnn.validation import split_keywords

SMALL = {"steps": 150, "members": 1, "width": 16}


def width(rows):
    return (rows["p90"] - rows["p10"]).mean()


@pytest.fixture(scope="module")
def towns():
    """Errors are independent over time, and share half of their variance within a town."""
    random = np.random.default_rng(0)
    shared = random.normal(size=(8, 500))
    rows = table({f"{town} {n}": 100 + shared[town] + random.normal(size=500) for town in range(8) for n in range(10)})
    rows = rows.with_columns(town=pl.col("id").str.head(1))
    return rows, mqrnn.fit(rows, **PLAIN | {"horizon": 10}, static="town", **SMALL)


def test_the_p90_of_a_total_is_a_quantile_of_the_sum_and_not_a_sum_of_quantiles(towns):
    rows, model = towns
    daily, totals = model.forecast(rows), model.totals(rows, [1, 10])
    assert width(totals.filter(span=1)) == pytest.approx(width(daily.filter(horizon=1)), rel=0.05)
    assert width(totals.filter(span=10)) == pytest.approx(10**0.5 * width(daily), rel=0.25)
    np.testing.assert_allclose(totals.filter(span=10)["mean"], daily["mean"].to_numpy().reshape(-1, 10).sum(1))
    assert model.totals(rows.filter(id="3 3"), [10])["p90"][0] == pytest.approx(
        totals.filter(id="3 3", span=10)["p90"][0]
    )


def test_a_rollup_is_as_wide_as_the_errors_that_its_series_share(towns):
    rows, model = towns
    single = width(model.forecast(rows))
    assert width(model.rollups(rows, "town")) == pytest.approx((10 + 90 / 2) ** 0.5 * single, rel=0.15)
    assert width(model.rollups(rows, [])) == pytest.approx((8 * (10 + 90 / 2)) ** 0.5 * single, rel=0.3)


def test_dependence_over_time_is_that_of_the_held_out_errors():
    torch.manual_seed(0)
    scores = (torch.randn(40, 50, 1) + torch.randn(40, 50, 6)).where(torch.rand(40, 50, 6) > 0.2, torch.nan)
    torch.testing.assert_close(dependence.over_time(scores), torch.tensor([1, *[0.5] * 5]).double(), atol=0.05, rtol=0)


def test_backtest_totals_leave_out_the_cells_without_an_actual(shop):
    rows = shop.with_columns(
        pl.when(pl.col("date") != LAST)
        .then("units")
        .otherwise(pl.when(store=1, item="item 0").then(None).otherwise("units"))
    )
    columns, task, options = split_keywords(SHOP | QUICK | {"totals": 5, "rollups": "brand"})
    result = run_backtest(build_dataset(rows, columns), task, options, Backtest(windows=1))
    cells, totals, rollups = (result.results[name].collect() for name in ("forecasts", "totals", "rollups"))
    expected = (
        cells.drop_nulls("actual").group_by("store", "item", maintain_order=True).agg(pl.col("actual", "mean").sum())
    )
    np.testing.assert_allclose(totals["actual", "mean"], expected["actual", "mean"])
    assert rollups.filter(span=5)["actual"].sum() == pytest.approx(cells["actual"].sum())


def weather(days=160, seed=0):
    """Load follows the temperature, which is forecast each day for the next five, and worse further out."""
    random = np.random.default_rng(seed)
    truth = random.normal(0, 3, (4, days + 5))
    rows = table({f"s{n}": 50 + truth[n] + random.normal(0, 0.1, days + 5) for n in range(4)}).with_columns(
        temp=truth.flatten()
    )
    issues = [
        rows.select(
            "id",
            "ts",
            available_at=pl.col("ts") - timedelta(ahead),
            temp=truth.flatten() + ahead * random.normal(0, 0.6, truth.size),
        )
        for ahead in range(6)
    ]
    return rows.with_columns(pl.when(pl.col("ts") < START + timedelta(days)).then("y")), pl.concat(issues)


def test_each_fork_and_each_origin_sees_the_newest_version_that_existed_then():
    rows, issues = weather()
    issues = issues.sample(fraction=0.6, seed=0)
    model = mqrnn.fit(rows, issues, **PLAIN, **QUICK, known="temp")
    data = build_dataset(rows, model.columns, versions=issues)
    panel, _ = model.encoding.training_panel(data, data.last)
    origin = START + timedelta(100)
    seen = issues.filter(pl.col("available_at") <= origin, id="s2").sort("available_at").unique("ts", keep="last")
    days = pl.date_range(origin - timedelta(9), origin + timedelta(5), eager=True).to_frame("ts")
    expected = days.join(seen, on="ts", how="left", maintain_order="left")["temp"].forward_fill()

    shard = data.reissued.as_known(data.shards[0], data.first + 100, data.last)
    assert shard.rows.filter(series=2)[slot("temp")][91:106].to_list() == expected.to_list()
    forked = panel.versions.as_known(torch.tensor([2]), torch.arange(91, 106)[None], torch.tensor([100]))
    np.testing.assert_allclose(forked[0, :, 0], model.encoding.scalings["temp"].standard(expected), rtol=1e-5)
    later = issues.with_columns(temp=pl.when(pl.col("available_at") > origin).then(99.0).otherwise("temp"))
    assert model.forecast(rows, origin, later).equals(model.forecast(rows, origin, issues))


def test_with_reissued_inputs_the_backtest_knows_that_later_days_are_less_sure():
    rows, issues = weather()
    columns, task, options = split_keywords(PLAIN | SMALL | {"known": "temp"})
    final, known = (
        run_backtest(build_dataset(rows, columns, versions=each), task, options, Backtest(windows=8))
        for each in (None, issues)
    )
    assert known.total_loss() > 2 * final.total_loss()
    assert width(known.forecasts.filter(horizon=5)) > 1.5 * width(known.forecasts.filter(horizon=1))


def test_a_scenario_changes_only_its_own_series_and_says_when_it_leaves_the_data(model, shop):
    base = model.forecast(shop)
    sql = "update future set promo = true, price = {} where brand = 'big' and store = 1"
    promoted = model.what_if(shop, sql.format(2))
    changed = shop.with_columns(
        promo=pl.col("promo") | (pl.col("date") > LAST),
        price=pl.when(pl.col("date") > LAST).then(2.0).otherwise("price"),
    )
    expected = model.forecast(changed.filter(brand="big", store=1))
    np.testing.assert_allclose(promoted[NUMBERS], expected[NUMBERS], rtol=1e-4)
    np.testing.assert_allclose(
        promoted["mean"] - promoted["lift"], base.join(expected, on=["store", "item"], how="semi")["mean"]
    )
    assert not promoted["extrapolated"].any()
    assert model.what_if(shop, sql.format(0.1))["extrapolated"].all()
    assert model.what_if(shop, sql.format(2) + " and false").is_empty()


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("update future set size = 9", "only the known columns"),
        ("select 1", "changes nothing"),
        ("update future set units = 1", "failed"),
    ],
)
def test_a_scenario_that_is_no_change_of_known_inputs_is_refused(model, shop, sql, message):
    with pytest.raises(mqrnn.InputError, match=message):
        model.what_if(shop, sql)


def test_a_noise_column_has_no_importance_and_no_effect_and_a_promotion_has_both(shop):
    rows = shop.with_columns(noise=np.random.default_rng(1).normal(size=shop.height)).drop("price")
    cut = LAST - timedelta(30)
    model = mqrnn.fit(rows.filter(pl.col("date") <= cut), **SHOP | {"known": ["promo", "noise"]}, **SMALL)
    found = {name: (rise, error) for name, _, rise, error in model.importance(rows, cut).rows()}
    assert found["promo"][0] > 10 * found["promo"][1] / 2
    assert abs(found["noise"][0]) < 3 * found["noise"][1]
    effects = model.effects(rows).join(model.forecast(rows), on=["store", "item", "ts"])
    effects = effects.join(rows, left_on=["store", "item", "ts"], right_on=["store", "item", "date"])
    share = (pl.col("effect") / pl.col("mean")).abs().mean()
    assert effects.filter("promo", input="promo").select(share).item() == pytest.approx(0.5, abs=0.08)
    assert effects.filter(input="noise").select(share).item() < 0.03


def test_plot_draws_the_series_that_is_asked_for(model, shop):
    lines = {line.get_label(): line for line in model.plot(shop, {"store": 2, "item": "item 1"}).axes[0].lines}
    np.testing.assert_allclose(
        lines["Forecast p50"].get_ydata(), model.forecast(shop).filter(store=2, item="item 1")["p50"]
    )
    assert "promo" in lines


def test_a_rollup_of_too_many_cells_is_refused_before_any_training():
    columns, task, options = split_keywords(PLAIN | {"horizon": 10_000, "rollups": ["id"]})
    data = build_dataset(table({f"s{n}": range(9) for n in range(101)}), columns)
    with pytest.raises(mqrnn.InputError, match="101 groups × 10000 horizons × 1 origin"):
        run_backtest(data, task, options, Backtest(), train=None)
