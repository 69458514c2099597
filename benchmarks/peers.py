"""Times one peer on one task, for speed.py, in the peer's own environment. It prints CPU seconds as JSON.

    python benchmarks/peers.py PEER SUITE TASK

Every training step of a peer costs the same, as does every series that it forecasts, so short runs are scaled up.
"""

import json
import logging
import sys
import time
import tomllib
from pathlib import Path

import pandas as pd

DECILES = [decile / 10 for decile in range(1, 10)]
FREQUENCIES = {"1h": "h", "1d": "D", "1w": "7D", "1mo": "MS"}
CHRONOS_SERIES = 8


def seconds(call):
    start = time.process_time()
    call()
    return time.process_time() - start


def read(suite, name):
    """Each series on its grid up to the first origin, with gaps carried forward and categories as numbers."""
    task = tomllib.loads((suite / "tasks.toml").read_text())[name]
    task = {"known": [], "past": [], "static": []} | task | {"freq": FREQUENCIES[task["frequency"]]}
    rows = pd.read_parquet(suite / "data" / f"{name}.parquet").astype({"ts": "datetime64[ns]"})
    rows = rows[rows["ts"] <= pd.Timestamp(task["origins"][0])].sort_values(["series_id", "ts"])
    columns = ["y", *task["known"], *task["past"], *task["static"]]
    for column in columns:
        rows[column] = rows[column] if pd.api.types.is_numeric_dtype(rows[column]) else pd.factorize(rows[column])[0]
    series = {
        key: each.set_index("ts")[columns].astype("float32").asfreq(task["freq"]).ffill().fillna(0)
        for key, each in rows.groupby("series_id")
    }
    return task, series


def nhits_model(horizon, history, steps, **inputs):
    from neuralforecast.losses.pytorch import MQLoss
    from neuralforecast.models import NHITS

    quiet = {"enable_progress_bar": False, "enable_model_summary": False, "logger": False}
    return NHITS(
        horizon, history, max_steps=steps, loss=MQLoss(quantiles=DECILES), scaler_type="robust", **inputs, **quiet
    )


def nhits(task, series):
    """A fit of 1,000 steps, at the library's 1,024 windows a batch and at the 256 that the suite's score had."""
    from neuralforecast import NeuralForecast

    rows = pd.concat(series, names=["unique_id", "ds"]).reset_index()
    attributes = rows.drop_duplicates("unique_id")[["unique_id", *task["static"]]] if task["static"] else None
    wanted = 168 if task["frequency"] == "1h" else max(2 * task["horizon"], task["season"] + task["horizon"])
    history = min(wanted, int(rows.groupby("unique_id").size().median()) // 2)
    inputs = {"futr_exog_list": task["known"], "hist_exog_list": task["past"], "stat_exog_list": task["static"]}

    def fit(steps, windows):
        model = nhits_model(task["horizon"], history, steps, windows_batch_size=windows, **inputs)
        return seconds(lambda: NeuralForecast([model], task["freq"]).fit(rows.drop(columns=task["static"]), attributes))

    fit(1, 256)
    return {
        name: (short := fit(2, windows)) + (fit(22, windows) - short) * 998 / 20
        for name, windows in (("defaults", 1024), ("scored", 256))
    }


def gluonts(task, series):
    """The 1,500 steps of MQ-CNN that the suite's score had."""
    from gluonts.dataset.common import ListDataset
    from gluonts.mx import MQCNNEstimator, Trainer

    roles = {"feat_dynamic_real": task["known"], "past_feat_dynamic_real": task["past"]}
    freq = {"7D": "W", "MS": "M", "h": "H"}.get(task["freq"], task["freq"])
    entries = [
        {"start": each.index[0], "target": each["y"].to_numpy()}
        | {role: each[names].to_numpy().T for role, names in roles.items() if names}
        for each in series.values()
    ]
    uses = {f"use_{role}": bool(names) for role, names in roles.items()}

    def fit(steps):
        estimator = MQCNNEstimator(
            freq, task["horizon"], quantiles=DECILES, trainer=Trainer(epochs=1, num_batches_per_epoch=steps), **uses
        )
        return seconds(lambda: estimator.train(ListDataset(entries, freq)))

    fit(1)
    return {"scored": (short := fit(2)) + (fit(27) - short) * 1498 / 25}


def chronos2(task, series):
    """One origin of every series."""
    from chronos import Chronos2Pipeline

    pipeline, horizon = Chronos2Pipeline.from_pretrained("amazon/chronos-2", device_map="cpu"), task["horizon"]
    sample = list(series.values())[:: max(1, len(series) // CHRONOS_SERIES)][:CHRONOS_SERIES]
    inputs = [
        {
            "target": each["y"].to_numpy(),
            "past_covariates": {name: each[name].to_numpy() for name in task["known"] + task["past"]},
            "future_covariates": {name: each[name].to_numpy()[-1:].repeat(horizon) for name in task["known"]},
        }
        for each in sample
    ]
    pipeline.predict([{"target": sample[0]["y"].to_numpy()[-32:]}], horizon)
    return {"forecast": seconds(lambda: pipeline.predict(inputs, horizon)) * len(series) / len(sample)}


def many(file):
    """NHITS from a frame of many weekly series to its frame of quantiles."""
    from neuralforecast import NeuralForecast

    rows = pd.read_parquet(file).astype({"ds": "datetime64[ns]"})
    forecaster = NeuralForecast([nhits_model(13, 52, 1)], "7D")
    forecaster.fit(rows[: 100 * 104])
    return {"forecast": seconds(lambda: forecaster.predict(rows))}


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    peer, place, *name = sys.argv[1:]
    found = (
        many(place)
        if peer == "many"
        else {"nhits": nhits, "gluonts": gluonts, "chronos2": chronos2}[peer](*read(Path(place), *name))
    )
    print(json.dumps(found))
