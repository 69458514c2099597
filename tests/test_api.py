"""fit, forecast, save and load."""

import json
import subprocess
import sys
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from samples import LAST, NUMBERS, PLAIN, QUICK, SHOP, small_shop, table

import mqrnn

STORED = Path(__file__).parent / "stored"


def test_a_saved_model_forecasts_the_same(each_model, shop, tmp_path):
    each_model.save(tmp_path / "new" / "model")
    assert mqrnn.load(tmp_path / "new" / "model").forecast(shop).equals(each_model.forecast(shop))


@pytest.mark.parametrize("encoder", ["wavenet", "lag", "lstm", "gru", "narx"])
def test_a_model_stored_in_format_1_gives_the_forecasts_it_gave_then(encoder):
    forecast = mqrnn.load(STORED / f"format-1-{encoder}.safetensors").forecast(pl.read_parquet(STORED / "rows.parquet"))
    expected = pl.read_csv(STORED / f"format-1-{encoder}.csv")
    np.testing.assert_allclose(forecast[NUMBERS], expected[NUMBERS], rtol=1e-4)


def test_a_file_that_is_no_model_or_a_newer_one_is_refused(model, tmp_path):
    path = tmp_path / "model"
    model.save(path)
    with safe_open(path, "pt") as file:
        newer = json.loads(file.metadata()["mqrnn"]) | {"format": 99}
    save_file(load_file(path), tmp_path / "newer", {"mqrnn": json.dumps(newer)})
    with pytest.raises(mqrnn.InputError, match="newer mqrnn"):
        mqrnn.load(tmp_path / "newer")
    path.write_text("hello")
    with pytest.raises(mqrnn.InputError, match="not a saved mqrnn model"):
        mqrnn.load(path)


def test_pandas_in_gives_pandas_out_with_the_same_numbers(model, shop):
    frame = shop.to_pandas().astype({"item": "category"}).set_index("date")
    forecast = model.forecast(frame)
    assert isinstance(forecast, pd.DataFrame)
    expected = model.forecast(shop)
    np.testing.assert_array_equal(forecast.sort_values(["store", "item", "ts"])[NUMBERS], expected[NUMBERS])


def test_one_series_needs_no_id():
    frame = table({"a": np.arange(40)}, every="1w").drop("id")
    forecast = mqrnn.fit(frame, time="ts", target="y", horizon=3, **QUICK).forecast(frame)
    assert forecast.columns == ["origin", "ts", "horizon", *NUMBERS, "status", "in_sample"]
    assert forecast["ts"][0] == date(2024, 10, 7)


def test_columns_may_have_any_names():
    names = {
        "store": "series",
        "item": 'the "item"',
        "date": "step",
        "units": "level",
        "price": "target",
        "size": "a'b",
    }
    keys = {key: [names.get(name, name) for name in value] for key, value in SHOP.items() if isinstance(value, list)}
    frame = small_shop(items=2)
    renamed = mqrnn.fit(frame.rename(names), **keys, time="step", target="level", horizon=5, **QUICK)
    assert renamed.forecast(frame.rename(names))[NUMBERS].equals(
        mqrnn.fit(frame, **SHOP, **QUICK).forecast(frame)[NUMBERS]
    )


def test_a_forecast_from_before_the_end_of_training_is_in_sample(model, shop):
    assert model.forecast(shop, origin=LAST - timedelta(1))["in_sample"].all()
    assert not model.forecast(shop)["in_sample"].any()


def test_an_unknown_keyword_and_a_changed_type_are_named(model, shop):
    with pytest.raises(mqrnn.InputError, match="unknown key quantile; did you mean 'quantiles'"):
        mqrnn.fit(shop, **PLAIN, quantile=[0.5])
    with pytest.raises(mqrnn.InputError, match="'price' holds text, but the model was trained on numbers"):
        model.forecast(shop.cast({"price": pl.String}))


def test_the_library_imports_neither_prefect_nor_mlflow():
    script = "import sys, mqrnn; mqrnn.fit; import mqrnn.backtest; assert not {'prefect', 'mlflow'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
