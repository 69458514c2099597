"""Configs and files: what `mqrnn check` reads, and the one message that a mistake gets."""

import json
from datetime import date, datetime
from zoneinfo import ZoneInfo

import polars as pl
import pytest
from samples import CONFIG, small_shop, table, write_project

from mqrnn.cli import main
from mqrnn.extraction import load_dataset
from mqrnn.validation import read_project

CSV_CONFIG = 'name = "x"\n[forecast]\nhorizon = 1\n[data]\nsource = "rows.csv"\nid = "id"\ntime = "ts"\ntarget = "y"\n'


def refusal(capsys, config):
    assert main(["check", str(config)]) == 2
    message = capsys.readouterr().err
    assert message.count("\n") == 1
    return message


def csv_project(folder, text, extra=""):
    (folder / "rows.csv").write_bytes(text.encode())
    (folder / "forecast.toml").write_text(CSV_CONFIG + extra)
    return folder / "forecast.toml"


@pytest.mark.parametrize("source", ["sales.parquet", "sales.csv", "parts/*.parquet"])
def test_each_kind_of_source_gives_the_same_data(tmp_path, capsys, shop, source):
    folder = tmp_path / "it's [a] project"
    expected = load_dataset(read_project(write_project(folder)))
    shop.write_csv(folder / "sales.csv")
    (folder / "parts").mkdir()
    for (store,), rows in shop.group_by("store"):
        rows.write_parquet(folder / "parts" / f"{store}.parquet")
    config = write_project(folder, config=CONFIG.replace("sales.parquet", source))

    assert main(["check", str(config), "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["series"], found["rows"], found["frequency"]) == (12, 12 * 145, "1d")
    assert (found["first"], found["last"]) == ("2024-01-01", "2024-05-19")
    assert found["target_sum"] == pytest.approx(shop["units"].sum())
    assert load_dataset(read_project(config)).fingerprint == expected.fingerprint


def test_the_fingerprint_follows_the_values(tmp_path, shop):
    changed = shop.with_columns(shop["price"].clone().scatter(9, 99.0))
    prints = {load_dataset(read_project(write_project(tmp_path, frame))).fingerprint for frame in (shop, changed)}
    assert len(prints) == 2


def test_a_query_joins_named_sources(tmp_path, shop):
    sources = 'source.sales = "sales.parquet"\nsource.items = "items.csv"\nquery = "features.sql"'
    config = write_project(tmp_path, shop.drop("brand"), CONFIG.replace('source = "sales.parquet"', sources))
    shop.select("item", "brand").unique().write_csv(tmp_path / "items.csv")
    (tmp_path / "features.sql").write_text("select * from sales join items using (item); -- one row a day\n")
    joined = load_dataset(read_project(config))
    assert joined.fingerprint == load_dataset(read_project(write_project(tmp_path / "plain"))).fingerprint


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("horizon", "horizn", "unknown key forecast.horizn; did you mean 'horizon'?"),
        ("width = 16", "holidays = 'DE'", "unknown key model.holidays; it belongs under [data]"),
        ('time = "date"', "", "the key data.time is required"),
        ("horizon = 5", 'horizon = "5"', "forecast.horizon: should be a valid integer, not '5'"),
        (
            "horizon = 5",
            "horizon = 5\nquantiles = [10, 90]",
            "forecast.quantiles: should be less than or equal to 0.999",
        ),
        ("horizon = 5", "horizon = 100000", "less than or equal to 10000"),
        ("width = 16", 'budget = "soon"', "model.budget: 'soon' is not a duration"),
        ("[model]", "[model", "line 16"),
        ('"units"', '"unit"', "no column 'unit'; did you mean 'units'?"),
        ('"promo"]', '"units"]', "column 'units' is listed twice"),
        ('"store", "item"', '"item"', "repeat a series and time: item='item 0' at 2024-01-01;"),
        ('"store", "item"', '"store", "status"', "id column 'status' has the name of a result column"),
        ("sales.parquet", "sale.parquet", "no file matches the source 'sale.parquet'"),
        ("[forecast]", 'query = "select nothing from source"\n[forecast]', "the query failed"),
        ("[forecast]", 'active = "size"\n[forecast]', "the active column 'size' needs true and false"),
        ("[model]", '[scenarios]\nsale = "update future set prise = 1"\n[model]', "the scenario 'sale' failed"),
        ("horizon = 5", 'horizon = 5\nrollups = ["price"]', "listed under neither id nor static"),
        ("[forecast]", 'holidays = "Narnia"\n[forecast]', "holidays = 'Narnia'"),
    ],
)
def test_a_mistake_in_the_config_gets_one_message(tmp_path, capsys, old, new, message):
    assert message in refusal(capsys, write_project(tmp_path, config=CONFIG.replace(old, new)))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda rows: rows.with_columns(units=pl.lit("many")),
            "'units' needs numbers but holds String values, such as 'many'",
        ),
        (lambda rows: rows.with_columns(date=pl.lit(3)), "'date' has '3', which is not a date"),
        (lambda rows: rows.with_columns(price=pl.col("date")), "'price' holds Date values"),
        (lambda rows: rows.with_columns(size=pl.col("visits")), "the static column 'size' changes"),
        (
            lambda rows: rows.with_columns(rows["item"].scatter(2, None)),
            "the id column 'item' is empty in the row with store=1, date=2024-01-03",
        ),
        (lambda rows: rows.with_columns(units=pl.lit(None, float)), "'units' has no values"),
        (lambda rows: rows.filter(pl.col("date") != date(2024, 2, 1)), "item='item 0' at 2024-02-01. Set missing"),
        (lambda rows: pl.concat([rows, rows[7]]), 'select "store", "item", "date", sum("units") as "units"'),
        (lambda rows: rows.clear(), "the data has no rows"),
    ],
)
def test_a_mistake_in_the_data_gets_one_message(tmp_path, capsys, change, message):
    assert message in refusal(capsys, write_project(tmp_path, change(small_shop())))


def test_a_password_in_a_source_is_not_repeated(tmp_path, capsys):
    for source in ('"postgresql://me:secret@127.0.0.1/db"', '{ a = { url = "postgresql://me:secret@127.0.0.1/db" } }'):
        config = write_project(tmp_path, config=CONFIG.replace('"sales.parquet"', source))
        assert "secret" not in refusal(capsys, config)


@pytest.mark.parametrize("ids", [["007", "7"], ["1.1", "1.10"], ["F", "T"], ["NA", "US"], [7, 12]], ids=str)
def test_csv_ids_keep_their_spelling(tmp_path, ids):
    text = "id,ts,y\n" + "".join(f"{name},2024-01-0{day},1\n" for name in ids for day in (1, 2))
    assert load_dataset(read_project(csv_project(tmp_path, text))).shards[0].ids["id"].to_list() == ids


def test_a_csv_from_windows_with_a_late_decimal_reads_whole(tmp_path):
    rows = table({"a": [1] * 40_000}, datetime(2020, 1, 1), "1h").with_columns(pl.col("y").cast(int))
    text = (
        "\ufeff" + rows.write_csv(line_terminator="\r\n") + "b,2020-01-01 00:00,2.6\r\nb,2020-01-01 01:00,NA\r\n,,\r\n"
    )
    assert load_dataset(read_project(csv_project(tmp_path, text))).summary()["target_sum"] == 40_002.6


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,ts,y,x\na,01/02/2024,1,1\na,01/03/2024,1,1\n", "can be 1 February 2024 or 2 January 2024"),
        (
            "id,ts,y,x\na,2024-01-01,1,1\na,2024-01-02,1,1\na,2024-01-03,1,5,1\n",
            "but 5 in the row 'a,2024-01-03,1,5,1'",
        ),
        ("id,ts,y,x\na,2024-01-01,1,1\na,2024-01-02\na,2024-01-03,1,1\n", "but 2 in the row 'a,2024-01-02'"),
        ("id,ts,y,x\na,2024-01-01,1,2 kg\na,2024-01-02,1,3 kg\n", "'x' holds numbers, but also '2 kg'"),
        ("id;ts;y;x\na;2024-01-01;1.234;1\na;2024-01-02;950;1\n", 'set decimal = "," or decimal = "."'),
        ("id,ts,y,x\na,2024-01-01,1,1\na,2024-01-02,1,2\na,2024-01-03,1,tbd\n", "'x' holds numbers, but also 'tbd'"),
    ],
)
def test_an_unclear_csv_is_refused(tmp_path, capsys, text, message):
    assert message in refusal(capsys, csv_project(tmp_path, text, 'known = "x"'))


def test_a_parquet_file_keeps_its_time_zone(tmp_path):
    rows = table({"a": range(5)}, datetime(2024, 1, 1, tzinfo=ZoneInfo("Asia/Tokyo")))
    config = write_project(tmp_path, rows, CSV_CONFIG.replace("rows.csv", "sales.parquet"))
    assert load_dataset(read_project(config)).summary()["first"] == "2024-01-01"


def test_a_mistyped_year_is_refused_before_it_fills_the_memory(tmp_path, capsys):
    text = "id,ts,y\n" + "".join(f"a,2024-01-01 00:0{minute},1\n" for minute in range(9)) + "a,3024-01-01 00:00,1\n"
    assert "'ts' has 3024-01-01 00:00:00, which is" in refusal(capsys, csv_project(tmp_path, text, 'missing = "zero"'))
