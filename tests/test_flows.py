"""The flows, called from Python on a Prefect server that is already running, with real MLflow stores."""

import json
import os
import shutil
import subprocess
import sys
import urllib.request
from datetime import UTC, datetime, timedelta
from pathlib import Path

import polars as pl
import pytest
import torch
from mqrnn.flows.servers import server
from polars.testing import assert_frame_equal
from projects import aliases, ask, client, command, until
from samples import CONFIG, LAST, NUMBERS, small_shop, until_day, write_project

import mqrnn
from mqrnn import extraction
from mqrnn.cli import main
from mqrnn.errors import LateDataError
from mqrnn.views import VIEWS

# Seasonal naive is exact on a series that repeats, and a barely trained network is not.
REPEATING = small_shop().with_columns(units=pl.col("units") * 0 + pl.col("date").dt.weekday() ** 2 / 3)


def test_a_version_that_loses_to_the_baseline_stays_the_challenger_and_the_champion_forecasts(
    pipeline, project, capsys
):
    write_project(project.parent, REPEATING)
    pipeline.run(project)
    assert aliases(project) == {"champion": 1, "challenger": 2}
    assert ask(project, "select model_version from runs where kind = 'forecast' order by finished_at desc")[0, 0] == 1
    assert main(["models", str(project)]) == 0
    assert "refused: its backtest lost to seasonal naive" in capsys.readouterr().out

    assert main(["promote", str(project)]) == 0
    assert aliases(project) == {"champion": 2, "previous": 1}
    assert main(["promote", str(project), "previous"]) == 0
    assert aliases(project)["champion"] == 1
    assert main(["promote", str(project), "9"]) == 2


def test_with_no_champion_a_refused_version_ends_the_run_with_the_way_to_promote_it(pipeline, tmp_path):
    config = write_project(tmp_path, REPEATING)
    with pytest.raises(mqrnn.InputError, match=r"version 1 was refused: .* To use it anyway: mqrnn promote .* 1$"):
        pipeline.run(config)
    assert ask(config, "select kind from runs")["kind"].to_list() == ["train"]


def test_a_changed_config_must_hold_its_own_against_the_champions(pipeline, project):
    blind = CONFIG.replace('known = ["price", "promo"]', "")
    project.write_text(blind)
    with pytest.raises(mqrnn.InputError, match=r"trained with known = \['price', 'promo'\], not \[\]; retrain"):
        pipeline.forecast(project)
    pipeline.run(project)
    assert "lost to the champion's config" in client(project).get_model_version("shop", "2").tags["verdict"]
    assert set(ask(project, "from latest_forecasts")["model_version"]) == {1}
    # A champion for another task is no rival, and a truncated one is none either.
    project.write_text(CONFIG.replace("horizon = 5", "horizon = 4"))
    for file in project.parent.glob("mlruns/**/model.safetensors"):
        file.write_bytes(file.read_bytes()[:999])
    with pytest.raises(mqrnn.InputError, match="version 1 of 'shop' cannot be loaded"):
        pipeline.forecast(project)
    pipeline.run(project)
    assert aliases(project) == {"champion": 3, "previous": 1}


def test_a_forecast_that_is_not_finite_publishes_nothing(pipeline, project, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "expm1", lambda values: values * torch.nan)
    with pytest.raises(mqrnn.ForecastError):
        pipeline.forecast(project)
    assert ask(project, "from runs").height == 2


def test_a_slot_sets_the_origin_and_data_that_is_late_is_waited_for_and_then_refused(pipeline, project, monkeypatch):
    morning = datetime(LAST.year, LAST.month, LAST.day, 6, tzinfo=UTC)
    pipeline.forecast(project, at=morning)
    assert ask(project, "select max(origin) from forecasts where in_sample").item() == LAST - timedelta(1)

    reads, load = [], extraction.load_dataset
    monkeypatch.setattr("mqrnn.flows.steps.load_dataset", lambda *arguments: reads.append(1) or load(*arguments))
    project.write_text(CONFIG + '[schedule]\nwait = "1s"')
    with pytest.raises(LateDataError, match="whole only through 2024-05-19"):
        pipeline.forecast(project, at=morning + timedelta(2))
    assert (len(reads), ask(project, "from runs").height) == (2, 3)


def test_backfill_fills_a_range_and_leaves_the_live_forecast_live(pipeline, project):
    pipeline.backfill(project, str(LAST - timedelta(4)), every=2)
    origins = ask(project, "select origin, in_sample, count(*) from forecasts group by all order by 1").rows()
    assert origins == [(LAST - timedelta(back), back > 0, 60) for back in (4, 2, 0)]


def test_monitoring_scores_what_was_published_and_retrains_on_a_clear_decline(pipeline, tmp_path):
    from prefect import get_client

    rows, then = small_shop(), LAST - timedelta(5)
    config = write_project(tmp_path, until_day(rows, then), CONFIG + "[schedule]\nretrain = true")
    pipeline.run(config)
    write_project(tmp_path, until_day(rows, then + timedelta(3)), config.read_text())
    pipeline.monitor(config)
    scores = ask(config, "from forecast_accuracy where quantile = 0.5 order by horizon")
    cells = ask(
        config,
        "select sum(abs(actual - p50)) from forecasts join actuals using (store, item, ts) group by ts order by ts",
    )
    assert scores["quantile_loss"].to_list() == pytest.approx(cells.to_series().to_list())
    assert (scores["horizon"].to_list(), scores["backtest_loss"].null_count(), aliases(config)) == (
        [1, 2, 3],
        0,
        {"champion": 1},
    )

    write_project(tmp_path, rows.with_columns(pl.col("units") * (1 + (pl.col("date") > then))), config.read_text())
    pipeline.monitor(config)
    assert ask(config, "from forecast_accuracy").height == 5 * 3
    assert ask(config, "select max(model_version) from runs").item() == 2
    with get_client(sync_client=True) as prefect:
        wanted = {"filter": {"event": {"name": ["mqrnn.accuracy.declined"]}}}
        assert until(lambda: prefect.request("POST", "/events/filter", json=wanted).json()["total"]) == 1
        artifacts = prefect.read_artifacts()
    assert "shop-accuracy" in {artifact.key for artifact in artifacts}
    assert any("beats the seasonal baseline" in str(each.data) and str(tmp_path) in each.data for each in artifacts)


def test_a_backtest_registers_nothing_and_logs_the_model_behind_its_numbers(pipeline, project):
    pipeline.backtest(project)
    run_id = ask(project, "from runs where kind = 'backtest'")["mlflow_run_id"].item()
    model = mqrnn.load(client(project).download_artifacts(run_id, "backtest/model.safetensors", str(project.parent)))
    first = ask(project, "from backtest_forecasts qualify origin = min(origin) over () order by store, item, ts")
    assert_frame_equal(model.forecast(small_shop(), origin=first["origin"][0])[NUMBERS], first[NUMBERS])
    assert len(client(project).search_model_versions()) == 1


def test_a_moved_project_uses_its_own_registry_and_views_after_any_command(pipeline, project, tmp_path):
    moved = Path(shutil.move(project.parent, tmp_path / "moved é")) / "forecast.toml"
    assert main(["report", str(moved)]) == 0
    assert ask(moved, "from latest_forecasts").height == 60
    pipeline.forecast(moved)
    assert not project.parent.exists()
    sources = [
        client(moved).get_model_version_download_uri("shop", "1"),
        client(moved).search_runs(["1"])[-1].info.artifact_uri,
    ]
    assert all(source.startswith(moved.parent.as_uri()) for source in sources)


def test_a_real_mlflow_server_holds_the_registry_and_a_run_fails_cleanly_while_it_is_down(
    pipeline, tmp_path, monkeypatch
):
    config = write_project(tmp_path / "shop")
    store = {"MLFLOW_BACKEND_STORE_URI": f"sqlite:///{tmp_path}/server.db"}
    with server(["mlflow", "server", "--workers", "1"], 0, "/health", tmp_path / "log", store) as tracking:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking.url)
        monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        tracking.wait()
        pipeline.run(config)
        pipeline.forecast(config)
    assert not (config.parent / "mlflow.db").exists()
    with pytest.raises(mqrnn.ServiceError, match="cannot open the MLflow store http:"):
        pipeline.forecast(config)
    assert ask(config, "from runs").height == 3


def test_mlflow_models_serve_gives_the_published_numbers(trained, tmp_path):
    env = {
        "MLFLOW_TRACKING_URI": f"sqlite:///{trained.parent / 'mlflow.db'}",
        "MLFLOW_ALLOW_PICKLE_DESERIALIZATION": "false",
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    }
    serve = ["mlflow", "models", "serve", "-m", "models:/shop@champion", "--env-manager", "local"]
    body = json.dumps({"dataframe_records": small_shop().to_dicts()}, default=str).encode()
    with server(serve, 0, "/ping", tmp_path / "log", env) as model:
        model.wait()
        request = urllib.request.Request(f"{model.url}/invocations", body, {"Content-Type": "application/json"})
        with urllib.request.urlopen(request) as response:
            served = pl.DataFrame(json.load(response)["predictions"])
    assert_frame_equal(served[NUMBERS], ask(trained, "from latest_forecasts order by store, item, horizon")[NUMBERS])


def test_the_deployment_file_trains_on_its_own_pool(pipeline, project):
    env = os.environ | {"MQRNN_NAME": "shop", "MQRNN_CONFIG": str(project)}
    env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"
    for arguments in (
        ["work-pool", "create", "mqrnn", "--type", "process"],
        ["work-pool", "create", "mqrnn-gpu", "--type", "process"],
        ["deploy", "--all", "--prefect-file", Path(__file__).parents[1] / "deployments" / "prefect.yaml"],
        ["deployment", "run", "mqrnn-train/shop"],
        ["worker", "start", "--pool", "mqrnn-gpu", "--install-policy", "never", "--run-once"],
    ):
        subprocess.run(["prefect", "--no-prompt", *arguments], env=env, cwd=project.parent, check=True, timeout=300)
    assert aliases(project)["champion"] == 2


def test_two_first_runs_at_once_corrupt_nothing(pipeline, tmp_path):
    config = write_project(tmp_path)
    runs = [subprocess.Popen([sys.executable, "-m", "mqrnn", "run", config], stderr=subprocess.PIPE) for _ in range(2)]
    assert [(run.communicate()[1].count(b"Traceback"), run.returncode) for run in runs] == [(0, 0)] * 2
    assert ask(config, "select count(*), count(distinct run_id) from latest_forecasts").row(0) == (60, 1)
    assert sorted(ask(config, "from runs")["model_version"]) == [1, 1, 2, 2]
    assert all(ask(config, f"select count(*) from {view}").height for view in VIEWS)


def test_a_live_run_without_future_rows_exits_2_with_one_message(pipeline, tmp_path):
    result = command("run", write_project(tmp_path, small_shop().filter(pl.col("date") <= LAST)))
    assert (result.returncode, result.stderr.count("\n")) == (2, 1), result.stderr
    assert "lack known inputs (price, promo)" in result.stderr
    assert not (tmp_path / "warehouse").exists()


def test_hospital_leaves_a_forecast_for_each_series_and_month(pipeline, suite, tmp_path):
    data = f'source = "{suite / "data" / "hospital.parquet"}"\nid = "series_id"\ntime = "ts"\ntarget = "y"'
    config = tmp_path / "forecast.toml"
    config.write_text(f'name = "hospital"\n[data]\n{data}\n[forecast]\nhorizon = 12\n[model]\nsteps = 40\nmembers = 1')
    pipeline.run(str(config))
    assert ask(config, "select count(*), count(distinct series_id) from latest_forecasts").row(0) == (767 * 12, 767)


@pytest.mark.parametrize("encoder", ["lag", "lstm", "gru", "narx"])
def test_each_encoder_goes_through_the_registry(pipeline, project, encoder):
    project.write_text(CONFIG.replace("horizon = 5", "horizon = 4") + f'encoder = "{encoder}"')
    pipeline.run(project)
    assert set(ask(project, "select model_version from forecasts")["model_version"]) == {2}
