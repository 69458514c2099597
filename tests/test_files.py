"""Files as people keep them: each reads as the clean one does, or gets one message."""

import json
import tomllib
from datetime import date, datetime, timedelta

import duckdb
import numpy as np
import polars as pl
import pytest
import xlsxwriter
from samples import small_shop, table

from mqrnn.cli import main
from mqrnn.dates import parse_times
from mqrnn.errors import AmbiguousError, InputError
from mqrnn.extraction import load_dataset
from mqrnn.validation import read_project

CONFIG = 'name = "x"\n[forecast]\nhorizon = 1\n[data]\nid = "id"\ntime = "ts"\ntarget = "y"\n'
CLEAN = table({"007": 990.25 + np.arange(40), "7": 1234567.5 - np.arange(40), "Café": -0.5 * np.arange(40)})


def read(folder, content, extra="", name="rows.csv"):
    if content is not None:
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    (folder / "forecast.toml").write_text(f'{CONFIG}source = "{name}"\n{extra}')
    data = load_dataset(read_project(folder / "forecast.toml"))
    (shard,) = data
    return pl.DataFrame(
        [
            *shard.keyed(shard.rows["series"].to_numpy()),
            data.grid.times(shard.rows["step"]).alias("ts"),
            shard.rows["target"].alias("y"),
        ]
    )


def written(separator=",", day="%Y-%m-%d", number=str, header=("id", "ts", "y")):
    rows = [header, *((name, format(ts, day), number(y)) for name, ts, y in CLEAN.rows())]
    return "".join(separator.join(f'"{cell}"' if separator in cell else cell for cell in row) + "\n" for row in rows)


def german(number):
    return f"{number:,}".translate(str.maketrans(",.", ".,"))


VARIANTS = {
    "semicolons and decimal commas": written(";", "%d.%m.%Y", german),
    "tabs": written("\t"),
    "thousands marks": written(number="{:,}".format),
    "spaces for thousands": written(";", number=lambda y: german(y).replace(".", "\u202f")),
    "accounting": written(number=lambda y: f"(${-y:,.2f})" if y < 0 else f"${abs(y):,.2f}"),
    "a title": "Sales report,,\nExported:,2024-02-10,\n\n" + written(),
    "a bare title": "sep=;\nSales, by day\n" + written(";"),
    "empty rows": written().replace("\n", "\n,,\n\n"),
    "a total and a note": written() + "Total,,49382\nSource: the till\n",
    "a BOM and Windows line ends": "\ufeff" + written().replace("\n", "\r\n"),
    "spaces and capitals": written(", ", header=(" ID", "Ts ", "Y")),
    "a separator at each line's end": written().replace("\n", ",\n"),
    "month first": written(day="%m/%d/%y"),
    "month names": written(day="%A, %B %d, %Y"),
    "a row of units": written().replace("\n", "\n,,EUR\n", 1),
    "decomposed accents": written().replace("é", "e\u0301", 1),
    "two files joined": written() + "id,ts,y\n",
}


@pytest.mark.parametrize("query", ["", 'query = "from source where year(ts) = 2024"'], ids=["plain", "with a query"])
@pytest.mark.parametrize("name", VARIANTS)
def test_a_variant_reads_as_the_clean_file(tmp_path, name, query):
    assert read(tmp_path, VARIANTS[name], query).equals(CLEAN)


def test_rows_that_are_left_out_are_announced(tmp_path, caplog):
    read(tmp_path, VARIANTS["a total and a note"])
    assert "'Total 49382'" in caplog.text
    assert "Source: the till" in caplog.text


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_a_setting_that_the_error_names(tmp_path, encoding):
    with pytest.raises(InputError, match='encoding = "cp1252"'):
        read(tmp_path, written().encode(encoding))
    assert read(tmp_path, None, f'encoding = "{encoding}"').equals(CLEAN)


def test_a_spreadsheets_day_numbers_are_read_once_the_config_says_so(tmp_path):
    text = CLEAN.with_columns(pl.col("ts").cast(int) + 25_569).write_csv()
    with pytest.raises(InputError, match='time_format = "excel"'):
        read(tmp_path, text)
    assert read(tmp_path, text, 'time_format = "excel"').equals(CLEAN)


def test_a_workbooks_number_cells_keep_their_point_whatever_the_decimal_mark_of_its_text(tmp_path):
    table({"a": [1.234, 950]}).write_excel(tmp_path / "rows.xlsx")
    assert read(tmp_path, None, 'decimal = ","', "rows.xlsx")["y"].to_list() == [1.234, 950]


def test_a_workbook_keeps_its_text_ids_and_all_its_digits(tmp_path):
    exact = CLEAN.with_columns(pl.col("y") * 1e-13 + 0.0).with_columns(pl.col("y").round_sig_figs(12))
    exact.write_excel(tmp_path / "rows.xlsx", position="B4")
    np.testing.assert_allclose(read(tmp_path, None, name="rows.xlsx")["y"], exact["y"], rtol=1e-15)
    assert read(tmp_path, None, name="rows.xlsx").drop("y").equals(CLEAN.drop("y"))


@pytest.mark.parametrize(("across", "down"), [("id", "ts"), ("ts", "id")])
def test_a_column_for_each_series_or_period_reads_as_the_long_form(tmp_path, across, down):
    assert read(tmp_path, CLEAN.pivot(across, index=down).write_csv(), "wide = true").equals(CLEAN)


@pytest.mark.parametrize("seed", range(8))
def test_numbers_survive_any_spelling(tmp_path, seed):
    random = np.random.default_rng(seed)
    values = [*(random.normal(size=30) * 10.0 ** random.integers(-1, 9, 30)).round(2), 0.25]
    marks = str.maketrans(",.", [",.", ".,", " ,", "'."][seed % 4])
    lines = [
        f"a;{date(2024, 1, 1) + timedelta(n)};" + f"{value:,.2f}".translate(marks) for n, value in enumerate(values)
    ]
    assert read(tmp_path, "\n".join(["id;ts;y", *lines]))["y"].to_list() == values


DAYS = ["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%Y%m%d", "%m%d%Y", "%d-%b-%Y", "%b %d, %Y", "%Y/%m/%d"]


@pytest.mark.parametrize("seed", range(40))
def test_times_survive_any_spelling_or_are_refused(seed):
    random = np.random.default_rng(seed)
    start = datetime(2000, 1, 1) + timedelta(int(random.integers(9000)))
    times = [start + timedelta(hours=5 * step) for step in range(random.integers(2, 300))]
    spelling = DAYS[seed % len(DAYS)] + random.choice([" %H:%M", "T%H:%M:%S", " %I:%M %p"])
    text = pl.Series("ts", [format(time, spelling) for time in times])
    try:
        assert parse_times(text).to_list() == times
    except AmbiguousError as error:
        assert len(times) < 150  # a month of days tells the readings apart
        assert times in [parse_times(text, choice).to_list() for choice in error.choices]
    assert parse_times(text, spelling).to_list() == times


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (["Jan 2024", "February 2024"], [date(2024, 1, 1), date(2024, 2, 1)]),
        (["2024-01", "2024-02"], [date(2024, 1, 1), date(2024, 2, 1)]),
        (["2020-W53", "2024-W05"], [date(2020, 12, 28), date(2024, 1, 29)]),
        (["2024Q1", "2024Q4"], [date(2024, 1, 1), date(2024, 10, 1)]),
        (["Q2 2024", "Q3 2024"], [date(2024, 4, 1), date(2024, 7, 1)]),
        ([202405, 202413], [date(2024, 1, 29), date(2024, 3, 25)]),
        ([2023, 2024], [date(2023, 1, 1), date(2024, 1, 1)]),
        (["2024-01-31 23:00", "2024-01-31 24:00"], [datetime(2024, 1, 31, 23), datetime(2024, 2, 1)]),
    ],
)
def test_periods_are_read_as_their_first_days(text, expected):
    assert parse_times(pl.Series("ts", text)).to_list() == expected


@pytest.mark.parametrize("spelling", ["%d/%m/%Y", "%m/%d/%Y"])
def test_months_are_never_taken_for_days(spelling):
    months = [date(2022 + n // 12, n % 12 + 1, 1) for n in range(30)]
    text = pl.Series("ts", [format(month, spelling) for month in months])
    assert parse_times(text).to_list() == months
    with pytest.raises(InputError, match='time_format = "%d/%m/%Y" or time_format = "%m/%d/%Y"'):
        parse_times(text[:12])


def start(folder, source, capsys, *options, edits=()):
    """`init`, some edited lines, and what `check` then finds or refuses."""
    config = folder / "forecast.toml"
    if not config.exists():
        assert main(["init", str(source), "--output", str(config), *options]) == 0
    for key in edits:
        config.write_text(config.read_text().replace(f"# {key} =", f"{key} ="))
    capsys.readouterr()
    status = main(["check", str(config), "--json"])
    output = capsys.readouterr()
    return tomllib.loads(config.read_text()), output.err if status else json.loads(output.out)


@pytest.mark.parametrize("name", ["sales.csv", "sales.parquet", "sales.duckdb"])
def test_init_finds_each_columns_role(tmp_path, capsys, name):
    rows = small_shop()
    with duckdb.connect(tmp_path / "sales.duckdb") as database:
        database.from_arrow(rows).create("daily")
        database.table("daily").write_csv(str(tmp_path / "sales.csv"))
    rows.write_parquet(tmp_path / "sales.parquet")
    config, found = start(tmp_path, tmp_path / name, capsys, *["--table", "daily"] * name.endswith("db"))
    roles = {key: sorted(config["data"][key]) for key in ("id", "known", "past", "static")}
    assert roles == {
        "id": ["item", "store"],
        "known": ["price", "promo"],
        "past": ["visits", "weather"],
        "static": ["brand", "item", "size", "store"],
    }
    assert (config["data"]["target"], config["forecast"]["horizon"], found["series"]) == ("units", 5, 12)
    assert main(["init", str(tmp_path / name), "--output", str(tmp_path / "forecast.toml")]) == 2


def test_init_offers_nothing_as_known_without_future_rows_and_asks_what_absent_rows_mean(tmp_path, capsys):
    small_shop().drop_nulls("units").sample(fraction=0.9, seed=0).write_csv(tmp_path / "sales.csv")
    config, refusal = start(tmp_path, tmp_path / "sales.csv", capsys)
    assert "known" not in config["data"]
    assert 'Set missing = "zero"' in refusal
    assert start(tmp_path, None, capsys, edits=["missing"])[1]["series"] == 12


@pytest.mark.parametrize(("part", "every"), [("Month", "1mo"), ("Week", "1w")])
def test_init_joins_a_date_that_has_several_columns(tmp_path, capsys, part, every):
    rows, day = table({"a": range(70), "b": range(70)}, every=every), pl.col("ts").dt
    parts = (
        {"Year": day.year(), "Month": day.month()} if part == "Month" else {"Year": day.iso_year(), "Week": day.week()}
    )
    rows.select("id", "y", **parts).write_csv(tmp_path / "plan.csv")
    found = start(tmp_path, tmp_path / "plan.csv", capsys)[1]
    assert (found["series"], found["frequency"], found["last"]) == (2, every, str(rows["ts"].max()))


def test_a_label_that_is_merged_over_rows_is_in_each(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "rows.xlsx") as book:
        sheet = book.add_worksheet()
        for number, row in enumerate([CLEAN.columns, *CLEAN.cast({"ts": pl.String}).rows()]):
            sheet.write_row(number + 2, 1, row)
        sheet.merge_range(3, 1, 42, 1, "007")
    assert read(tmp_path, None, name="rows.xlsx").equals(CLEAN)


def test_zeros_that_stand_for_the_future_are_pointed_out(tmp_path, caplog):
    read(tmp_path, CLEAN.with_columns(pl.col("y") * (pl.col("ts") < date(2024, 2, 5))).write_csv())
    assert "Every target from 2024-02-05 on is 0" in caplog.text


def test_init_adds_up_transactions(tmp_path, capsys):
    random = np.random.default_rng(0)
    times = [datetime(2024, 1, 1) + timedelta(seconds=int(each)) for each in random.integers(0, 30 * 86_400, 3000)]
    rows = pl.DataFrame(
        {
            "order_id": range(3000),
            "sold_at": times,
            "sku": random.choice(["a", "b"], 3000),
            "qty": random.integers(1, 4, 3000),
        }
    )
    rows.write_csv(tmp_path / "orders.csv")
    found = start(tmp_path, tmp_path / "orders.csv", capsys)[1]
    assert (found["series"], found["rows"], found["frequency"], found["target_sum"]) == (2, 60, "1d", rows["qty"].sum())


@pytest.mark.parametrize(
    ("name", "options", "edits", "expected"),
    [
        (
            "montreal_bikes.csv",
            ["--encoding", "latin-1"],
            [],
            {"series": 7, "last": "2012-11-05", "target_sum": 4_805_856},
        ),
        ("consumos-combustibles-mensual.csv", [], [], {"series": 5, "rows": 5 * 644, "first": "1969-01-01"}),
        ("abs_8635010.xlsx", [], [], {"first": "1998-03-01", "last": "2016-06-01", "frequency": "1q"}),
        ("DEOK_hourly.csv", [], ["timezone"], {"observed": 57_739, "target_sum": 179_285_166}),
        ("Task15_P.csv", [], ["aggregate"], {"last": "2013-12-16T23:00:00", "future_rows": 24}),
    ],
)
def test_public_files_reach_their_results(tmp_path, capsys, user_files, name, options, edits, expected):
    if name == "Task15_P.csv":
        assert "at 2013-03-10 01:00" in start(tmp_path, user_files / name, capsys)[1]
    found = start(tmp_path, user_files / name, capsys, *options, edits=edits)[1]
    assert {key: found[key] for key in expected} == expected


def test_check_names_what_is_odd(tmp_path, capsys):
    noise = np.random.default_rng(0).normal(50, 5, 100)
    rows = table({"fine": noise, "dead": noise[:40], "short": (noise[:2], 98), "Total": noise}).with_columns(
        revenue=3 * pl.col("y")
    )
    rows.filter(pl.col("ts") != date(2024, 1, 9)).write_parquet(tmp_path / "rows.parquet")
    keys = 'source = "rows.parquet"\nknown = "revenue"\nmissing = "unknown"'
    (tmp_path / "forecast.toml").write_text(CONFIG.replace("horizon = 1", "horizon = 5") + keys)
    notes = " ".join(start(tmp_path, None, capsys)[1]["notes"])
    for note in (
        "3 series have absent rows",
        "'Total' is read as a series",
        "id='dead'",
        "id='short'",
        "'revenue' moves with the target",
        "not yet forecast",
    ):
        assert note in notes


def test_names_with_quotes_and_sql_stay_names(tmp_path):
    odd = 'price"; drop table source; --'
    rows = CLEAN.with_columns(pl.lit(2.5).alias(odd), origin=1.5, horizon=2, p50=pl.lit("it's"))
    assert read(tmp_path, rows.write_csv(), f"known = ['{odd}', 'origin', 'horizon', 'p50']").equals(CLEAN)


def test_a_file_with_too_many_columns_is_refused(tmp_path):
    with pytest.raises(InputError, match="20,003 columns, past the limit of 20,000"):
        read(tmp_path, f"id,ts,y,{','.join(f'c{n}' for n in range(20_000))}\na,2024-01-01,1{',1' * 20_000}\n")


def test_times_that_span_too_many_steps_are_refused(tmp_path):
    times = [datetime(year, 1, 1, 0, 0, second) for year in (2022, 2023, 2024) for second in range(3)]
    with pytest.raises(InputError, match="steps of 1s and past the limit of 20,000,000"):
        read(tmp_path, "id,ts,y\n" + "".join(f"a,{time},1\n" for time in times))
