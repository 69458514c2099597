"""The sample project, and the benchmark command."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from projects import ask

from mqrnn import InputError, demo, shop
from mqrnn.extraction import load_dataset


def test_the_true_quantiles_cover_the_shops_sales_as_often_as_they_should():
    rows = shop.generate_shop().drop_nulls("units").filter("on_shelf")
    units, levels = rows["units"].to_numpy()[:, None], [0.1, 0.5, 0.9]
    quantiles = shop.true_quantiles(rows["true_mean"].to_numpy(), levels)
    assert ((units < quantiles).mean(0) < levels).all()
    assert ((units <= quantiles).mean(0) > levels).all()
    assert np.diff(quantiles).min() >= 0


def test_the_demo_project_has_promotions_stock_outs_and_launches(tmp_path):
    data = load_dataset(demo.write_project(tmp_path))
    (shard,) = data
    assert shard.series["first"].n_unique() > 1
    assert shard.rows.filter(pl.col("step") <= data.last)["target"].null_count() > 0
    assert shard.rows["input:promo"].n_unique() == 2


def test_the_weather_sample_forecasts_from_its_reissued_input_alone(pipeline, tmp_path):
    config = demo.write_project(tmp_path).folder / "weather" / "forecast.toml"
    config.write_text(config.read_text().replace('budget = "30s"', "steps = 60\nmembers = 1\nwidth = 16"))
    pipeline.run(config)
    pipeline.forecast(config)
    first, again = ask(config, "from stored.forecasts order by run_id, town, ts").partition_by("run_id")
    assert (first.height, set(first["status"])) == (20 * 7, {"ok"})
    np.testing.assert_allclose(again["p50"], first["p50"], rtol=1e-5)
    assert ask(config, "select importance from input_importance").item() > 0.5


def test_the_demo_overwrites_nothing_of_the_users(tmp_path):
    (tmp_path / "forecast.toml").write_text("mine")
    with pytest.raises(InputError, match="holds other files"):
        demo.write_project(tmp_path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]


def test_our_sql_metrics_agree_with_the_suites_scorer(suite):
    # The command fails where they differ.
    script = Path(__file__).parents[1] / "benchmarks" / "accuracy.py"
    arguments = [suite, "--tasks", "carparts", "--seeds", "1", "--budget", "3s"]
    result = subprocess.run([sys.executable, script, *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "1.722" in result.stdout  # the published loss of seasonal naive
