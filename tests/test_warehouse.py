"""What analysts see, through plain DuckDB."""

import shutil
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

import duckdb
import polars as pl
import pytest
from samples import CONFIG, LAST, write_project

from mqrnn import InputError
from mqrnn.extraction import load_dataset
from mqrnn.monitoring import score_forecasts
from mqrnn.relations import relation
from mqrnn.results import Run
from mqrnn.tables import Table
from mqrnn.validation import read_project
from mqrnn.views import VIEWS
from mqrnn.warehouse import Warehouse


def open_store(folder, config=CONFIG):
    project = read_project(write_project(folder, config=config))
    return Warehouse(project), load_dataset(project)


def publish(store, value, origin=LAST, in_sample=False, alongside=None, item="it's", **quantiles):
    warehouse, data = store
    row = {"store": 1, "item": item, "origin": origin, "ts": origin + timedelta(1), "horizon": 1}
    row |= (quantiles or {"p10": 0.0, "p50": value, "p90": 99.0}) | {
        "mean": value,
        "status": "ok",
        "in_sample": in_sample,
    }
    run = Run("forecast", origin, "print", datetime.now(UTC), model_version=1, in_sample=in_sample)
    run.lead_steps, run.horizon_steps = 0, 1
    run.tables["forecasts"] = Table([pl.DataFrame([row])])
    warehouse.publish(data, [run], alongside)


def ask(store, sql):
    with duckdb.connect(store[0].database, read_only=True) as connection:
        return connection.execute(sql).fetchall()


@pytest.fixture
def store(tmp_path):
    return open_store(tmp_path / "it's [a] year=2024")


def test_a_second_run_replaces_the_first_unless_it_is_in_sample(store):
    publish(store, 1.0, in_sample=True)
    publish(store, 2.0)
    publish(store, 3.0)
    publish(store, 4.0, in_sample=True)
    assert ask(store, "select p50 from forecasts") == [(3.0,)]
    assert ask(store, "select count(*) from runs") == [(4,)]


def test_latest_forecasts_has_the_newest_origin_not_the_newest_run(store):
    publish(store, 1.0)
    publish(store, 2.0, origin=LAST - timedelta(7))
    assert ask(store, "select store, item, origin, p50 from latest_forecasts") == [(1, "it's", LAST, 1.0)]
    assert ask(store, "select count(*) from forecasts") == [(2,)]


def test_changed_quantiles_join_the_old_ones_in_both_forms(store):
    publish(store, 1.0, origin=LAST - timedelta(1))
    other = open_store(store[0].project.folder, CONFIG.replace("horizon = 5", "horizon = 5\nquantiles = [0.025, 0.5]"))
    publish(other, 2.0, p2_5=0.5, p50=2.0)
    assert ask(store, "select p2_5, p10, p50 from forecasts order by origin") == [(None, 0, 1), (0.5, None, 2)]
    long = ask(store, "select quantile, value from forecast_quantiles order by origin, quantile")
    assert long == [(0.1, 0), (0.5, 1), (0.9, 99), (0.025, 0.5), (0.5, 2)]


def test_a_publish_that_fails_at_the_last_moment_leaves_nothing(store):
    @contextmanager
    def failing():
        raise OSError("the registry is down")
        yield

    publish(store, 1.0)
    before = sorted(store[0].folder.rglob("*"))
    with pytest.raises(OSError, match="down"):
        publish(store, 2.0, alongside=failing())
    assert sorted(store[0].folder.rglob("*")) == before


def test_the_files_of_a_killed_run_stay_invisible(store):
    publish(store, 1.0)
    (file,) = (store[0].folder / "forecasts").glob("2*.parquet")
    pl.read_parquet(file, glob=False).with_columns(run_id=pl.lit("killed")).write_parquet(
        file.with_name("killed.parquet")
    )
    assert ask(store, "select count(*) from forecasts") == [(1,)]


def test_the_views_work_when_attached_under_another_name(store):
    publish(store, 1.0)
    path = str(store[0].database).replace("'", "''")
    with duckdb.connect() as connection:
        connection.execute(f"attach '{path}' as plans (read_only)")
        assert connection.execute("select p50 from plans.latest_forecasts").fetchall() == [(1.0,)]


def test_a_moved_warehouse_is_whole_after_its_next_run(store, tmp_path):
    publish(store, 1.0, origin=LAST - timedelta(1))
    shutil.move(store[0].project.folder, tmp_path / "moved")
    moved = open_store(tmp_path / "moved")
    publish(moved, 2.0)
    assert ask(moved, "select p50 from forecasts order by origin") == [(1.0,), (2.0,)]


def test_another_projects_run_is_refused(store):
    publish(store, 1.0)
    with pytest.raises(InputError, match="name = 'shop', not 'other'"):
        publish(open_store(store[0].project.folder, CONFIG.replace('"shop"', '"other"')), 2.0)


def test_a_warehouse_stored_in_format_1_opens_whole_and_takes_new_runs(tmp_path):
    shutil.copytree(Path(__file__).parent / "stored" / "warehouse-1", tmp_path / "warehouse")
    store = open_store(tmp_path)
    store[0].follow_move()
    counts = {view: ask(store, f"select count(*) from {view}")[0][0] for view in VIEWS}
    assert {view: count for view, count in counts.items() if count} == {
        "backtest_forecasts": 300,
        "backtest_metrics": 30,
        "backtest_rollups": 105,
        "backtest_segments": 13,
        "backtest_totals": 120,
        "forecast_effects": 120,
        "forecast_quantiles": 180,
        "forecast_rollups": 21,
        "forecast_scenarios": 60,
        "forecast_totals": 24,
        "forecasts": 60,
        "input_importance": 6,
        "latest_forecasts": 60,
        "runs": 2,
    }
    publish(store, 1.0, origin=LAST + timedelta(1))
    assert ask(store, "select count(*) from forecasts") == [(61,)]


def test_a_forecast_is_scored_at_its_own_times_after_a_change_of_lead(store):
    publish(store, 1.0, origin=LAST - timedelta(3), item="item 0")
    later = open_store(store[0].project.folder, CONFIG.replace("horizon = 5", "horizon = 5\nlead = 2"))
    scores = score_forecasts(*later)["forecast_accuracy"].collect()
    assert set(scores["ts"]) == {LAST - timedelta(2)}


def test_a_macro_gives_any_level_between_the_stored_ones(store):
    publish(store, 10.0, p10=10 - 1.2816, p50=10.0, p90=10 + 1.2816)
    values = [ask(store, f"select value from forecasts_at({level})")[0][0] for level in (0.05, 0.1, 0.25, 0.8413, 0.9)]
    assert values == [None, *(pytest.approx(10 + score, abs=0.005) for score in (-1.2816, -0.6745, 1, 1.2816))]


def test_a_warehouse_of_a_newer_format_is_refused_by_name(store):
    publish(store, 1.0)
    label = store[0].folder / "warehouse.json"
    label.write_text(label.read_text().replace('"format": 1', '"format": 99'))
    with pytest.raises(InputError, match="warehouse format 99"):
        store[0].query("from runs")


def test_metrics_from_literal_rows():
    scored = pl.DataFrame(
        [(10.0, 4.0, False), (-2.0, 2.0, False), (3.0, 3.0, False), (None, 1.0, False), (500.0, 1.0, True)],
        ["actual", "p2_5", "in_sample"],
        orient="row",
    ).with_columns(model=pl.lit("mqrnn"), horizon=1)
    loss = 2 * (0.025 * 6 + 0.975 * 4)
    (row,) = relation("backtest_metrics", scored=scored).rows()
    assert row == ("mqrnn", 1, 0.025, pytest.approx(loss), 15, pytest.approx(loss / 15), pytest.approx(2 / 3), 3)
