"""Reading from, and publishing to, the user's own DuckDB file and PostgreSQL."""

import subprocess
import sys
from dataclasses import replace
from datetime import timedelta

import duckdb
import polars as pl
import pytest
from samples import CONFIG, LAST, small_shop, write_project
from test_warehouse import open_store, publish

from mqrnn import InputError, ServiceError, databases
from mqrnn.cli import main
from mqrnn.extraction import load_dataset
from mqrnn.mirror import mirror
from mqrnn.validation import read_project


@pytest.fixture(params=["duckdb", "postgres"])
def target(request, tmp_path, monkeypatch):
    """A store that publishes to a database, and a way to ask that database."""
    monkeypatch.setattr("mqrnn.mirror.RETRY_SECONDS", [0.1])
    if request.param == "postgres":
        server = request.getfixturevalue("postgres")
        server.ask("drop schema if exists shop cascade")
        monkeypatch.setenv("PASSWORD", "hunter2")
        url, ask = server.url.replace("hunter2", "${PASSWORD}"), server.ask
    else:
        url = "analytics.duckdb"

        def ask(sql):
            with duckdb.connect(tmp_path / url) as connection:
                return connection.execute(sql).fetchall()

    return open_store(tmp_path, f'{CONFIG}[warehouse]\npublish = "{url}"'), ask


def test_publishing_replaces_an_origins_rows_catches_up_and_survives_new_quantiles(target):
    store, ask = target
    publish(store, 1.0, origin=LAST - timedelta(1))
    publish(store, 2.0)
    assert (mirror(store[0]), mirror(store[0])) == (2, 0)
    folder = store[0].project.folder
    other = open_store(
        folder, (folder / "forecast.toml").read_text().replace("horizon = 5", "horizon = 5\nquantiles = [0.025, 0.5]")
    )
    publish(other, 3.0, p2_5=0.5, p50=3.0)
    publish(other, 4.0, in_sample=True, p2_5=0.5, p50=4.0)
    assert main(["publish", str(folder / "forecast.toml")]) == 0
    assert ask("select store, item, p2_5, p10, p50 from shop.forecasts order by origin") == [
        (1, "it's", None, 0, 1),
        (1, "it's", 0.5, None, 3),
    ]
    assert ask("select origin, p50 from shop.latest_forecasts") == [(LAST, 3.0)]
    assert ask("select count(*) from shop.forecast_quantiles") == [(5,)]

    assert main(["prune", str(folder / "forecast.toml"), "--keep", "0s"]) == 0
    assert store[0].query("select p50 from forecasts").rows() == [(3.0,)]
    assert (mirror(store[0]), ask("select count(*) from shop.forecasts")) == (0, [(2,)])


def test_ids_that_turn_from_numbers_into_text_are_still_published(target):
    (warehouse, data), ask = target
    publish((warehouse, data), 1.0, origin=LAST - timedelta(1))
    mirror(warehouse)
    publish((warehouse, replace(data, schema=pl.Schema({**data.schema, "store": pl.String}))), 2.0)
    mirror(warehouse)
    assert ask("select store from shop.forecasts") == [("1",)] * 2


def test_a_table_that_we_did_not_create_is_not_touched(target):
    store, ask = target
    ask("create schema shop")
    ask("create table shop.runs as select 42 as answer")
    publish(store, 1.0)
    with pytest.raises(InputError, match=r"shop\.runs that mqrnn did not create"):
        mirror(store[0])
    assert ask("select table_name::text from information_schema.tables where table_schema = 'shop'") == [("runs",)]


@pytest.mark.parametrize("target", ["postgres"], indirect=True)
def test_postgres_stopping_in_mid_publish_leaves_the_old_rows_and_the_next_publish_catches_up(
    target, postgres, monkeypatch
):
    (store, ask), stage, calls = target, databases.Session.stage, []
    publish(store, 1.0)
    mirror(store[0])
    publish(store, 2.0)

    def stopping(*arguments):
        calls.append(1)
        if len(calls) == 6:
            postgres.stop()
        stage(*arguments)

    monkeypatch.setattr(databases.Session, "stage", stopping)
    with pytest.raises(ServiceError, match="mqrnn publish") as failure:
        mirror(store[0])
    postgres.start()
    assert "hunter2" not in str(failure.value)
    assert ask("select p50 from shop.forecasts union all select p50 from shop.latest_forecasts") == [(1.0,)] * 2
    assert (mirror(store[0]), ask("select p50 from shop.forecasts")) == (1, [(2.0,)])


@pytest.mark.parametrize("target", ["duckdb"], indirect=True)
def test_a_locked_file_fails_clearly_and_is_caught_up_later(target, tmp_path):
    store, ask = target
    publish(store, 1.0)
    holder = [
        sys.executable,
        "-c",
        "import duckdb; db = duckdb.connect('analytics.duckdb'); print(flush=True); input()",
    ]
    with subprocess.Popen(holder, cwd=tmp_path, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as analyst:
        analyst.stdout.readline()
        with pytest.raises(ServiceError, match="lock"):
            mirror(store[0])
        analyst.communicate(b"\n")
    assert (mirror(store[0]), ask("select p50 from shop.forecasts")) == (1, [(1.0,)])


def test_a_source_in_postgres_reads_as_the_file_does_and_its_password_stays_out_of_sight(postgres, tmp_path):
    rows = small_shop()
    with databases.open_database(postgres.url, tmp_path, writable=True) as session:
        session.cursor.adbc_ingest("sales", rows.to_arrow(), mode="replace")
    columns = ", ".join(f"{name}::numeric" if name == "visits" else name for name in rows.columns)

    def project(url, table="sales"):
        source = f'{{ url = "{url}", sql = "select {columns} from {table} where date >= $since" }}'
        return read_project(write_project(tmp_path, config=CONFIG.replace('"sales.parquet"', source)))

    assert (
        load_dataset(project(postgres.url)).fingerprint
        == load_dataset(read_project(write_project(tmp_path))).fingerprint
    )
    assert "hunter2" not in str(project(postgres.url).public()) + repr(project(postgres.url))
    with pytest.raises(InputError, match='"nowhere" does not exist'):
        load_dataset(project(postgres.url, "nowhere"))
    with pytest.raises(ServiceError) as failure:
        load_dataset(project(postgres.url.replace("hunter2", "wr%zzong")))
    assert "wr%zzong" not in str(failure.value)
