"""The configs and the SQL in the docs, run as they are written."""

import re
from datetime import timedelta
from pathlib import Path

import polars as pl
import pytest
from projects import ask
from samples import CONFIG, LAST, small_shop, until_day, write_project

from mqrnn.validation import read_project

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def test_the_recipes_give_rows_that_make_sense(pipeline, tmp_path):
    text = CONFIG.replace("horizon = 5", "horizon = 7\ntotals = [7]")
    config = write_project(tmp_path, until_day(small_shop(), LAST - timedelta(6), 7), text)
    pipeline.run(config)
    write_project(tmp_path, until_day(small_shop(), LAST - timedelta(2), 7), text)
    pipeline.forecast(config)
    at_90, at_85, by_horizon, misses, changes = (ask(config, sql) for sql in blocks("recipes.md", "sql"))
    daily = ask(
        config,
        "select sum(p90) as p90, sum(mean) as mean from latest_forecasts group by store, item order by store, item",
    )
    assert ((daily["mean"] < at_85["order_up_to"]) & (at_85["order_up_to"] < at_90["order_up_to"] + 1)).all()
    assert (at_90["order_up_to"] < daily["p90"]).all()
    sold = small_shop().filter(pl.col("date").is_between(LAST - timedelta(5), LAST - timedelta(2)))["units"].sum()
    assert misses["sold"].sum() == pytest.approx(sold)
    assert (by_horizon.height, changes.height, (changes["change"] != 0).all()) == (14, 12, True)


@pytest.mark.parametrize(
    ("example", "queries"), [(0, slice(0, 1)), (1, slice(1, 3))], ids=["Amazon Forecast", "Nixtla"]
)
def test_other_forecasters_layouts_run_as_the_page_says(pipeline, tmp_path, example, queries):
    rows = until_day(small_shop(), LAST - timedelta(2), 7).filter(store=1)
    amazon = rows.select("price", item_id="item", timestamp="date", target_value="units", category="brand")
    amazon.select("item_id", "timestamp", "target_value").drop_nulls().write_csv(tmp_path / "target_time_series.csv")
    amazon.select("item_id", "timestamp", "price").write_csv(tmp_path / "related_time_series.csv")
    amazon.select("item_id", "category").unique().write_csv(tmp_path / "item_metadata.csv")
    nixtla = rows.select("price", unique_id="item", ds=pl.col("date").cast(pl.Datetime("ns")), y="units")
    nixtla.drop_nulls().write_parquet(tmp_path / "df.parquet")
    nixtla.filter(pl.col("y").is_null()).drop("y").write_parquet(tmp_path / "futr_df.parquet")

    config = tmp_path / "forecast.toml"
    config.write_text(blocks("moving.md", "toml")[example] + CONFIG[CONFIG.index("[model]") :])
    pipeline.run(config)
    assert [ask(config, sql).height for sql in blocks("moving.md", "sql")[queries]] == [6 * 7, 3 * 6 * 7][: example + 1]
    assert set(ask(config, "from latest_forecasts")["status"]) == {"ok"}


@pytest.mark.parametrize("track", ["gefcom_price", "gefcom_load"])
def test_the_example_configs_ask_for_the_competitions_rounds_and_percentiles(track):
    project = read_project(ROOT / "examples" / f"{track}.toml")
    assert (len(project.backtest.origins), len(project.forecast.quantiles)) == (12, 99)
