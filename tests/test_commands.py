"""The commands, where no server is configured."""

import re
import signal
import socket
import subprocess
import sys
import urllib.request
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest
from projects import MQRNN, ask, client, command, until
from samples import CONFIG, LAST, NUMBERS, small_shop, write_project

import mqrnn
from mqrnn.cli import main
from mqrnn.tracking import open_tracker
from mqrnn.validation import read_project
from mqrnn.views import VIEWS


def listens(url):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", int(url.rpartition(":")[2]))) == 0


def test_a_run_fills_every_view_that_needs_no_later_actuals(trained):
    latest = ask(trained, "from latest_forecasts")
    assert latest.columns == [
        "store",
        "item",
        "origin",
        "ts",
        "horizon",
        *NUMBERS,
        "status",
        "in_sample",
        "model_version",
        "run_id",
    ]
    assert (latest.height, latest["store"].dtype, set(latest["origin"])) == (12 * 5, pl.Int32, {LAST})
    assert {view for view in VIEWS if ask(trained, f"from {view}").is_empty()} == {"actuals", "forecast_accuracy"}
    assert set(ask(trained, "from backtest_metrics")["model"]) == {"mqrnn", "seasonal_naive"}
    assert ask(trained, "from runs").null_count().sum_horizontal().item() == 0


def test_light_commands_import_neither_torch_nor_prefect_nor_mlflow(trained):
    script = (
        "import sys; from mqrnn.cli import main\n"
        "assert [main(['check', sys.argv[1]]), main(['sql', sys.argv[1], 'from latest_forecasts'])] == [0, 0]\n"
        "assert not {'torch', 'prefect', 'mlflow'} & set(sys.modules)"
    )
    assert "item 5" in subprocess.check_output([sys.executable, "-c", script, trained], text=True)
    assert main(["sql", str(trained), "from nowhere"]) == 2


def test_explain_prints_the_effects_that_the_view_holds(trained, capsys):
    assert main(["explain", str(trained), "store=1", "item=item 0"]) == 0
    effect = ask(trained, "select max(effect) from forecast_effects where store = 1 and item = 'item 0'").item()
    assert f"{effect:.3g}" in capsys.readouterr().out
    assert main(["explain", str(trained), "store=7", "item=item 0"]) == 2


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


def test_a_store_that_cannot_be_opened_is_named_without_its_password(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "nosuchdb://me:secret@127.0.0.1/runs")
    message = r"^cannot open the MLflow store nosuchdb://127.0.0.1/runs \(\w+\)$"
    with pytest.raises(mqrnn.InputError, match=message), open_tracker(read_project(write_project(tmp_path))):
        pass


def test_serve_fires_a_run_for_its_slot_lends_its_server_and_stops_everything_on_ctrl_c(
    trained, project, tmp_path, monkeypatch
):
    monkeypatch.delenv("PREFECT_API_URL", raising=False)
    monkeypatch.setenv("PREFECT_HOME", str(trained.parent / ".mqrnn" / "prefect"))
    today = datetime.now(UTC).date()  # whose rows are there, and yet it is not over
    rows = small_shop().with_columns(pl.col("date") + (today - LAST))
    write_project(project.parent, rows, CONFIG + '[schedule]\nforecast = "* * * * * */10"')
    log = tmp_path / "log"
    with log.open("w") as output, subprocess.Popen([*MQRNN, "serve", project], stdout=output, stderr=output) as serve:
        try:
            until(lambda: "Ctrl-C" in log.read_text() or serve.poll() is not None)
            urls = re.findall(r"(?:MLflow|Prefect): +(http://127.0.0.1:\d+)", log.read_text())
            assert len(urls) == 2, log.read_text()
            for url in urls:
                with urllib.request.urlopen(url) as page:
                    assert b"<html" in page.read().lower()
            assert command("forecast", project, "--origin", today - timedelta(9)).returncode == 0
            until(lambda: ask(project, "select max(origin) from forecasts").item() >= today - timedelta(1))
        finally:
            serve.send_signal(signal.SIGINT)
    assert serve.returncode == 0, log.read_text()
    assert ask(project, "select max(origin) from forecasts").item() < datetime.now(UTC).date()
    assert not (project.parent / ".mqrnn" / "prefect-run.log").exists()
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
