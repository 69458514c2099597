"""The commands and flows, on real Prefect and MLflow servers and stores."""

import os
import re
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import duckdb
import mlflow
import polars as pl
import pytest
import torch
from mqrnn.flows.servers import prefect_server
from polars.testing import assert_frame_equal
from samples import CONFIG, LAST, NUMBERS, small_shop, write_project

import mqrnn
from mqrnn.config import read_project
from mqrnn.registry import open_registry
from mqrnn.warehouse import VIEWS, Warehouse

MQRNN = [sys.executable, "-m", "mqrnn"]


def command(*arguments, **options):
    return subprocess.run([*MQRNN, *map(str, arguments)], capture_output=True, text=True, **options)


def ask(config, sql):
    with duckdb.connect(config.parent / "warehouse" / "warehouse.duckdb", read_only=True) as connection:
        return connection.sql(sql).pl()


def client(config):
    uri = f"sqlite:///{config.parent / 'mlflow.db'}"
    return mlflow.MlflowClient(uri, uri)


def champion(config):
    return int(client(config).get_model_version_by_alias("shop", "champion").version)


def until(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.5)
    return result


def listens(url):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", int(url.rpartition(":")[2]))) == 0


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A project after its first `mqrnn run`, with no server configured."""
    config = write_project(tmp_path_factory.mktemp("trained") / "my shop")
    result = command("run", config, cwd=tmp_path_factory.mktemp("elsewhere"))
    assert result.returncode == 0, result.stderr
    assert "Traceback" not in result.stderr
    return config


def test_a_run_fills_every_view(trained):
    latest = ask(trained, "from latest_forecasts")
    assert latest.columns == [
        *["store", "item", "origin", "ts", "horizon", *NUMBERS],
        *["status", "in_sample", "model_version", "run_id"],
    ]
    assert (latest.height, latest["store"].dtype, set(latest["origin"])) == (12 * 5, pl.Int32, {LAST})
    assert all(ask(trained, f"from {view}").height for view in VIEWS)
    assert set(ask(trained, "from backtest_metrics")["model"]) == {"mqrnn", "seasonal_naive"}
    training = ask(trained, "from runs where kind = 'train'")
    assert training.null_count().sum_horizontal().item() == 0
    assert "item 5" in command("sql", trained, "select * from latest_forecasts").stdout
    assert command("sql", trained, "select * from nowhere").returncode == 2


def test_mlflow_has_the_config_the_fingerprint_the_curves_and_the_backtest(trained):
    run_id, fingerprint = ask(trained, "select mlflow_run_id, data_fingerprint from runs where kind = 'train'").row(0)
    logged = client(trained).get_run(run_id)
    assert (logged.info.status, logged.data.tags["data_fingerprint"]) == ("FINISHED", fingerprint)
    assert (logged.data.params["forecast.horizon"], logged.data.params["fit.seasons"]) == ("5", "[7]")
    assert len(client(trained).get_metric_history(run_id, "fit/training_loss")) > 1
    by_horizon = client(trained).get_metric_history(run_id, "backtest/mqrnn/loss_by_horizon")
    sql = "select sum(quantile_loss) / sum(abs_actual) from backtest_metrics "
    sql += "where model = 'mqrnn' group by horizon order by horizon"
    assert [point.value for point in by_horizon] == pytest.approx(ask(trained, sql).to_series().to_list())


def test_plain_pyfunc_in_another_process_gives_the_published_numbers(trained, tmp_path):
    script = (
        "import sys, mlflow, pandas; model = mlflow.pyfunc.load_model('models:/shop@champion'); "
        "model.predict(pandas.read_parquet('sales.parquet')).to_parquet(sys.argv[1])"
    )
    env = os.environ | {"MLFLOW_ALLOW_PICKLE_DESERIALIZATION": "false"}
    subprocess.run([sys.executable, "-c", script, tmp_path / "out.parquet"], cwd=trained.parent, env=env, check=True)
    published = ask(trained, "from latest_forecasts order by store, item, horizon")
    assert_frame_equal(pl.read_parquet(tmp_path / "out.parquet")[NUMBERS], published[NUMBERS])


def test_a_live_run_without_future_rows_exits_2_with_one_message(tmp_path, trained):
    config = write_project(tmp_path, small_shop().filter(pl.col("date") <= LAST))
    result = command("run", config, env=os.environ | {"PREFECT_HOME": str(trained.parent / ".mqrnn" / "prefect")})
    assert (result.returncode, result.stderr.count("\n")) == (2, 1), result.stderr
    assert "lack known inputs (price, promo)" in result.stderr
    assert not (tmp_path / "warehouse").exists()


def test_first_runs_at_once_share_one_sound_store(tmp_path):
    script = (
        "import sys; from mqrnn import config, registry\n"
        "with registry.open_registry(config.read_project(sys.argv[1])) as store: store.champion_version()"
    )
    config, store = write_project(tmp_path), tmp_path / "team" / "store.db"
    env = os.environ | {"MLFLOW_TRACKING_URI": f"sqlite:///{store}"}
    processes = [subprocess.Popen([sys.executable, "-c", script, config], env=env) for _ in range(3)]
    assert [process.wait() for process in processes] == [0, 0, 0]
    assert store.exists()
    assert not (tmp_path / "mlflow.db").exists()


def test_a_store_that_cannot_be_opened_is_named_without_its_password(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "nosuchdb://me:secret@127.0.0.1/runs")
    message = r"^cannot open the MLflow store nosuchdb://127.0.0.1/runs \(\w+\)$"
    with pytest.raises(mqrnn.InputError, match=message), open_registry(read_project(write_project(tmp_path))):
        pass


def test_serve_fires_a_scheduled_run_and_stops_everything_on_ctrl_c(trained, tmp_path):
    config = trained.with_name("scheduled.toml")
    config.write_text(CONFIG + '[schedule]\nforecast = "* * * * *"\n[warehouse]\npath = "scheduled"')
    log, warehouse = tmp_path / "log", Warehouse(read_project(config))
    with log.open("w") as output, subprocess.Popen([*MQRNN, "serve", config], stdout=output, stderr=output) as serve:
        try:
            until(lambda: "Ctrl-C" in log.read_text() or serve.poll() is not None)
            urls = re.findall(r"(?:MLflow|Prefect): +(http://127.0.0.1:\d+)", log.read_text())
            assert len(urls) == 2, log.read_text()
            for url in urls:
                with urllib.request.urlopen(url) as page:
                    assert b"<html" in page.read().lower()
            until(lambda: list(warehouse.folder.glob("runs/2*.parquet")))
        finally:
            serve.send_signal(signal.SIGINT)
    assert serve.returncode == 0, log.read_text()
    assert warehouse.query("from latest_forecasts").height == 12 * 5
    assert warehouse.query("from runs")["prefect_run_id"][0] is not None
    assert not any(map(listens, urls))


def test_a_server_ends_with_its_killed_parent(tmp_path):
    script = (
        "import pathlib, sys; from mqrnn.flows.servers import server\n"
        "with server(['web'], 0, '/', pathlib.Path('log').resolve(), {'PYTHONPATH': '.'}) as web:\n"
        "    web.wait(); print(web.url, flush=True); input()"
    )
    (tmp_path / "web.py").write_text(
        "import sys; from http.server import *\n"
        "HTTPServer((sys.argv[2], int(sys.argv[4])), SimpleHTTPRequestHandler).serve_forever()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, **pipes) as parent:
        url = parent.stdout.readline().strip()
        assert listens(url)
        parent.kill()
    until(lambda: not listens(url), 20)


class TestOnOneServer:
    """Flows called from Python, and a team's worker, on a server that is already running."""

    @pytest.fixture(scope="class")
    @classmethod
    def pipeline(cls, trained):
        with prefect_server(read_project(trained), scheduling=True) as wait:
            from mqrnn.flows import pipeline
            from mqrnn.flows.launch import flush_prefect

            wait()
            yield pipeline
            flush_prefect()
        del os.environ["PREFECT_HOME"]

    @pytest.fixture
    def config(self, pipeline, tmp_path):
        config = write_project(tmp_path)
        pipeline.train(str(config))
        return config

    def test_a_better_than_naive_version_is_promoted_and_a_worse_one_is_not(self, pipeline, config):
        pipeline.train(str(config))
        assert champion(config) == 2
        # Seasonal naive is exact on a series that repeats, and a barely trained network is not.
        repeating = small_shop().with_columns(units=pl.col("units") * 0 + pl.col("date").dt.weekday() ** 2 / 3)
        write_project(config.parent, repeating, CONFIG.replace("steps = 60", "steps = 1"))
        pipeline.run(str(config))
        assert champion(config) == 2
        assert ask(config, "select max(model_version) from runs").item() == 3
        assert set(ask(config, "from latest_forecasts")["model_version"]) == {2}
        # Between two that lost, the one with the newer data serves.
        client(config).set_registered_model_alias("shop", "champion", "3")
        pipeline.train(config)
        assert champion(config) == 4

    def test_a_failed_run_publishes_nothing_and_leaves_the_champion(self, pipeline, config, monkeypatch):
        before = {view: ask(config, f"from {view}").height for view in VIEWS}
        write = pl.DataFrame.write_parquet

        def disk_fills_at_the_manifest(frame, path):
            if path.parent.name == "runs":
                raise OSError("no space left")
            write(frame, path)

        with monkeypatch.context() as patch, pytest.raises(OSError, match="no space"):
            patch.setattr(pl.DataFrame, "write_parquet", disk_fills_at_the_manifest)
            pipeline.run(str(config))
        with monkeypatch.context() as patch, pytest.raises(mqrnn.ForecastError):
            patch.setattr(torch.Tensor, "expm1", lambda values: values * torch.nan)
            pipeline.run(str(config))
        assert champion(config) == 1
        assert {view: ask(config, f"from {view}").height for view in VIEWS} == before

    def test_an_earlier_origin_is_in_sample_and_a_changed_config_asks_for_training(self, pipeline, config):
        pipeline.forecast(str(config), "2024-05-01")
        assert ask(config, "select distinct origin::text, in_sample from forecasts").rows() == [("2024-05-01", True)]
        with pytest.raises(mqrnn.InputError, match="outside the target's history"):
            pipeline.forecast(str(config), "2025-01-01")
        config.write_text(CONFIG.replace("horizon = 5", "horizon = 4"))
        with pytest.raises(mqrnn.InputError, match="trained with horizon = 5, not 4"):
            pipeline.forecast(str(config))

    def test_a_backtest_registers_nothing_and_logs_the_model_behind_its_numbers(self, pipeline, tmp_path):
        config = write_project(tmp_path)
        pipeline.backtest(str(config))
        with pytest.raises(mqrnn.InputError, match="no champion yet"):
            pipeline.forecast(str(config))
        run_id = ask(config, "from runs")["mlflow_run_id"].item()
        model = mqrnn.load(client(config).download_artifacts(run_id, "backtest/model.safetensors", str(tmp_path)))
        first = ask(config, "from backtest_forecasts qualify origin = min(origin) over () order by store, item, ts")
        assert_frame_equal(model.forecast(small_shop(), origin=first["origin"][0])[NUMBERS], first[NUMBERS])

    def test_the_deployment_file_runs_on_a_worker(self, pipeline, tmp_path):
        config = write_project(tmp_path)
        env = os.environ | {"MQRNN_NAME": "shop", "MQRNN_CONFIG": str(config)}
        env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"
        for arguments in (
            ["work-pool", "create", "mqrnn", "--type", "process"],
            ["deploy", "--all", "--prefect-file", Path(__file__).parents[1] / "deployments" / "prefect.yaml"],
            ["deployment", "run", "mqrnn-train/shop"],
            ["worker", "start", "--pool", "mqrnn", "--install-policy", "never", "--run-once"],
        ):
            subprocess.run(["prefect", "--no-prompt", *arguments], env=env, cwd=tmp_path, check=True, timeout=300)
        assert champion(config) == 1

    def test_hospital_leaves_a_forecast_for_each_series_and_month(self, pipeline, suite, tmp_path):
        data = f'source = "{suite / "data" / "hospital.parquet"}"\nid = "series_id"\ntime = "ts"\ntarget = "y"'
        config = tmp_path / "forecast.toml"
        config.write_text(
            f'name = "hospital"\n[data]\n{data}\n[forecast]\nhorizon = 12\n[model]\nsteps = 30\nmembers = 1'
        )
        pipeline.run(str(config))
        assert ask(config, "select count(*), count(distinct series_id) from latest_forecasts").row(0) == (767 * 12, 767)
