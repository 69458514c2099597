"""The sample project: a synthetic shop, and a report that sets its backtest beside the truth."""

import logging
import shlex
import shutil
import sys
from datetime import timedelta
from pathlib import Path

import polars as pl

from mqrnn import shop, towns
from mqrnn.config import Project
from mqrnn.display import render
from mqrnn.errors import InputError
from mqrnn.relations import relation
from mqrnn.results import quantile_column
from mqrnn.validation import read_project
from mqrnn.warehouse import Warehouse

CONFIG = f"""\
# A sample project. The shop and its sales are synthetic.
name = "demo"

[data]
source.sales = "sales.parquet"
source.items = "items.csv"
query = "features.sql"
id = ["store", "item"]
time = "date"
target = "units"
active = "on_shelf"           # a stock-out is unknown demand, not zero demand
known = ["price", "promo"]    # planned ahead: the future rows carry these
static = ["store", "item", "category"]
holidays = "DE"

[forecast]
horizon = {shop.HORIZON}
quantiles = [0.1, 0.5, 0.9]
totals = [7, 28]              # quantiles of the sum over the first week, and over all four
rollups = ["store"]           # and of the sum over each store's items

[scenarios]
chocolate_week = '''
    update future set promo = true, price = round(0.8 * price, 2)
    where category = 'chocolate' and not promo and date between '2026-03-23' and '2026-03-29'
'''

[model]
budget = "60s"                # keeps the demo short; without it, the data decides

[schedule]
train = "0 2 * * 1"
# forecast = "0 6 * * *"      # would wait for yesterday's sales, which this shop does not have
"""
QUERY = """\
-- One row per store, item and day.
select store, item, category, date, units, price, promo, on_shelf
from sales
join items using (item)
"""
WEATHER_CONFIG = f"""\
# A second sample: synthetic load, and a weather forecast that is issued again every day.
name = "load"

[data]
source = "load.parquet"
reissued = "weather.parquet"  # each origin sees the temperatures that had been forecast by then
id = "town"
time = "date"
target = "load"
known = ["temperature"]

[forecast]
horizon = {towns.HORIZON}

[model]
budget = "30s"
"""
KEY = ["store", "item", "date"]

log = logging.getLogger(__name__)


def write_project(folder: Path) -> Project:
    """Write the sample project, or leave it as it is where `folder` already holds it."""
    config = folder / "forecast.toml"
    if not (config.is_file() and config.read_bytes() == CONFIG.encode()):
        if folder.exists() and (folder.is_file() or any(folder.iterdir())):
            raise InputError(f"{folder} holds other files, or an edited demo; give the demo an empty folder")
        folder.mkdir(parents=True, exist_ok=True)
        rows = shop.generate_shop()
        rows.drop("category", "true_mean").write_parquet(folder / "sales.parquet")
        rows.select("item", "category").unique(maintain_order=True).write_csv(folder / "items.csv")
        (folder / "features.sql").write_text(QUERY, encoding="utf-8")
        _write_weather(folder / "weather")
        config.write_text(CONFIG, encoding="utf-8")
    log.info("A synthetic shop, with promotions, holidays, stock-outs and launches, is in %s", folder)
    return read_project(config)


def _write_weather(folder: Path) -> None:
    (rows, versions), today = towns.generate_towns(), towns.FIRST_DAY + timedelta(towns.DAYS - towns.HORIZON - 1)
    folder.mkdir()
    rows.filter(pl.col("date") <= today).drop("temperature").write_parquet(folder / "load.parquet")
    versions.filter(pl.col("available_at") <= today).write_parquet(folder / "weather.parquet")
    (folder / "forecast.toml").write_text(WEATHER_CONFIG, encoding="utf-8")


def losses(project: Project) -> pl.DataFrame:
    """The newest backtest's weighted quantile loss, for the model, the baseline and the true quantiles."""
    warehouse, levels = Warehouse(project), project.forecast.quantiles
    cells = warehouse.query("select store, item, ts as date, horizon, in_sample, actual from backtest_forecasts")
    cells = cells.join(shop.generate_shop().select(*KEY, "true_mean"), on=KEY)
    truth = pl.DataFrame(shop.true_quantiles(cells["true_mean"].to_numpy(), levels), list(map(quantile_column, levels)))
    metrics = [
        relation("backtest_metrics", scored=cells.with_columns(truth).with_columns(model=pl.lit("true quantiles"))),
        warehouse.query("select * exclude run_id from backtest_metrics semi join backtest_forecasts using (run_id)"),
    ]
    loss = pl.col("quantile_loss").sum() / pl.col("abs_actual").sum()
    return pl.concat(metrics).group_by("model").agg(loss=loss.round(4)).sort("loss")


def report(project: Project, folder: Path) -> str:
    warehouse = Warehouse(project)
    totals = warehouse.query(
        "select store, span as days, p10, p50, p90 from forecast_rollups where span > 1 order by all"
    )
    scenario = warehouse.query(
        "select store, round(sum(base_mean)) as planned, round(sum(lift)) as extra_units from forecast_scenarios "
        "where ts between '2026-03-23' and '2026-03-29' group by all order by all"
    )
    inputs = warehouse.query(
        "select input, round(100 * importance, 1) + 0.0 as percent from input_importance "  # + 0.0 turns -0.0 to 0.0
        "semi join stored.newest_backtest using (run_id) order by importance desc"
    )
    sample = warehouse.query(
        "select store, item, ts, p10, p50, p90, round(mean, 1) as mean, status from latest_forecasts "
        "where store = 'Centre' and item = 'chocolate-1' and horizon between 13 and 24 order by ts"
    )
    command = "mqrnn" if shutil.which("mqrnn") else shlex.quote(str(Path(sys.executable).with_name("mqrnn")))
    config = shlex.quote(str(folder / "forecast.toml"))
    return f"""
The backtest's weighted quantile loss. The data is synthetic, so the true quantiles give the least to expect:

{render(losses(project))}

One forecast around Easter Sunday, which moves each year and falls on 2026-04-05:

{render(sample)}

Each store's total over the next days. Quantiles do not add, so these come from joint sample paths:

{render(totals)}

What if all chocolate were promoted, at 20% off, in the week of 2026-03-23?

{render(scenario)}

How much the loss rises when an input is shuffled:

{render(inputs)}

Next:
  Open the report, {max(warehouse.reports.glob("*.html"))}
  {command} explain {config} store=Centre item=chocolate-1
  {command} sql {config} "select item, sum(mean) as units from latest_forecasts group by item"
  {command} run {shlex.quote(str(folder / "weather" / "forecast.toml"))}    # inputs as they were known
  {command} serve {config}
  {command} init YOUR_FILE"""
