"""Shards, the history that a forecast reads, and work that is spread over processes."""

import os
import secrets
import socket
import subprocess
import sys
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

import polars as pl
import psutil
import pytest
import torch
from polars.testing import assert_frame_equal
from projects import aliases, ask, until
from samples import CONFIG, LAST, QUICK, SHOP, START, small_shop, write_project

import mqrnn
from mqrnn.dataset import Request
from mqrnn.extraction import load_dataset
from mqrnn.fitting import train_model
from mqrnn.layout import Earlier, summarise_earlier
from mqrnn.prediction import Job, predict
from mqrnn.validation import read_project

ORDER = ["store", "item", "horizon"]


def forecasts(model, data, *mapper):
    return predict(Job(model, data, [data.last]), *mapper)["forecasts"].collect().sort(ORDER)


@pytest.fixture
def sharded(tmp_path, shop, monkeypatch):
    project = read_project(write_project(tmp_path, shop.sample(fraction=1, shuffle=True, seed=0)))
    whole = load_dataset(project)
    monkeypatch.setattr("mqrnn.extraction.SHARD_CELLS", 6_000)
    data = load_dataset(project)
    assert len(data.shards) > 2
    return project, whole, data


def test_shards_give_the_forecasts_and_the_training_arrays_of_the_whole(sharded, model):
    project, whole, data = sharded
    assert data.summary() == pytest.approx(whole.summary())
    assert_frame_equal(forecasts(model, data), forecasts(model, whole), rel_tol=1e-4)
    (one, ids), (many, scattered) = (model.encoding.training_panel(each, each.last) for each in (whole, data))
    order = scattered.with_row_index().sort(ids.columns)["index"].to_list()
    for name in ("target", "known", "past_codes", "static_codes"):
        assert torch.equal(getattr(many, name).unflatten(0, (12, -1))[order].flatten(0, 1), getattr(one, name))
    learnt = train_model(data, data.last, project.forecast, project.model.model_copy(update=QUICK)).encoding
    assert vars(learnt.scalings["price"]) == pytest.approx(vars(model.encoding.scalings["price"]))


@pytest.mark.parametrize("rows", [1, 400])
def test_the_census_is_the_same_in_chunks_of_any_size(sharded, model, monkeypatch, rows):
    _, data, _ = sharded
    panel, _ = model.encoding.training_panel(data, data.last)
    whole = panel.until(100).census
    monkeypatch.setattr("mqrnn.panel.CHUNK_ROWS", rows)
    assert len(panel.target) > 2 * rows
    torch.testing.assert_close(vars(panel.until(100).census), vars(whole), equal_nan=True)


@pytest.mark.parametrize("missing", ["zero", "unknown"])
def test_reading_only_the_recent_history_changes_no_forecast(tmp_path, missing):
    day, item = pl.col("date"), pl.col("item")
    rows = small_shop().filter(
        (item != "item 0") | (day < START + timedelta(9)),  # ended long ago
        (item != "item 1") | (day < START + timedelta(9)) | (day > LAST - timedelta(9)),  # came back
        (item != "item 2") | (day > LAST - timedelta(20)),  # is new
    )
    rows = rows.with_columns(listed=(item != "item 0") | (pl.col("store") == 1) | (day < START + timedelta(8)))
    keys = f'missing = "{missing}"\nactive = "listed"\n[forecast]'
    project = read_project(write_project(tmp_path, rows, CONFIG.replace("[forecast]", keys)))
    model, data = (
        mqrnn.fit(rows, **SHOP, **QUICK, missing=missing, active="listed", lags=9, context=20),
        load_dataset(project),
    )
    earlier = Earlier(data.last - 80, summarise_earlier(data.shards[0], data.last - 80))
    recent = load_dataset(project, Request(data.grid, earlier=earlier))
    assert recent.counts["rows"] < 0.7 * data.counts["rows"]
    assert_frame_equal(forecasts(model, recent), forecasts(model, data))

    write_project(tmp_path, rows.filter(item != "item 3"), project.file.read_text())
    assert "item 3" not in forecasts(model, load_dataset(project, Request(data.grid, earlier=earlier)))["item"]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def test_two_ranks_train_one_model_through_the_command(pipeline, project):
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", "--master-addr", "127.0.0.1"]
    subprocess.run([*launch, "--master-port", str(free_port()), "-m", "mqrnn", "run", project], check=True, timeout=300)
    assert aliases(project)["champion"] == 2
    two, one = (ask(project, f"from stored.forecasts where model_version = {n}").sort(ORDER)["p50"] for n in (2, 1))
    assert 0 < ((two - one).abs() / one).mean() < 0.15


class Fatal(str):
    """Text that kills the first other process to unpickle it."""

    def __reduce__(self):
        script = (
            f"import os\nif not os.path.exists({str(self)!r}):\n    os.mkdir({str(self)!r}); os.kill(os.getpid(), 9)"
        )
        return exec, (script,)


@pytest.fixture
def cluster(tmp_path_factory, monkeypatch):
    pytest.importorskip("prefect_ray", reason="the ray extra is not installed")
    home, port = tmp_path_factory.mktemp("ray"), free_port()
    # Without this file a Ray head asks the clouds' metadata addresses where it runs, even with its statistics off.
    (home / "ray_bootstrap_config.yaml").write_text("max_workers: 0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # which keeps Ray on loopback, on any system
    monkeypatch.setenv("RAY_AUTH_MODE", "token")
    monkeypatch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())
    start = [Path(sys.executable).with_name("ray"), "start", "--head", "--block", f"--port={port}", "--num-cpus=1"]
    options = ["--include-dashboard=false", "--disable-usage-stats", "--object-store-memory=100000000"]
    with (home / "log").open("w") as log:
        head = psutil.Popen(
            [*start, *options],
            env=os.environ | {"HOME": str(home), "PYTHONUNBUFFERED": "1", "PYTHONPATH": str(Path(__file__).parent)},
            stdout=log,
            stderr=log,
        )
    try:
        until(lambda: "--block" in (home / "log").read_text() or head.poll() is not None)
        assert head.poll() is None, (home / "log").read_text()
        yield f"127.0.0.1:{port}"
    finally:
        for process in [*head.children(recursive=True), head] if head.poll() is None else []:
            with suppress(psutil.NoSuchProcess):
                process.kill()


def test_forecasts_on_ray_equal_those_of_one_process_even_when_a_worker_is_killed(
    pipeline, project, cluster, monkeypatch
):
    from mqrnn.flows import steps

    expected, marker = ask(project, "from latest_forecasts").drop("run_id").sort(ORDER), project.parent / "killed"
    project.write_text(f'{CONFIG}[cluster]\nray = "{cluster}"')
    monkeypatch.setattr("mqrnn.extraction.SHARD_CELLS", 9_000)

    def poisoned(*arguments):
        job = Job(*arguments)
        vars(job)["poison"] = Fatal(marker)
        return job

    monkeypatch.setattr(steps, "Job", poisoned)
    pipeline.forecast(project)
    assert marker.exists()
    assert ask(project, "from runs").height == 3
    assert_frame_equal(ask(project, "from latest_forecasts").drop("run_id").sort(ORDER), expected, rel_tol=1e-4)
