"""One self-contained HTML page for a run, from what the warehouse holds of it and of its model's backtest."""

import io
import warnings
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import polars as pl
from markupsafe import Markup
from matplotlib import rc_context
from matplotlib.figure import Figure

from mqrnn import charts
from mqrnn.dataset import Dataset
from mqrnn.files import write_atomically
from mqrnn.relations import literal
from mqrnn.results import Run, pinball_loss, quantile_column
from mqrnn.warehouse import Warehouse

PICKS, SEGMENT_ROWS, TABLE_ROWS = 3, 8, 31


def write_report(warehouse: Warehouse, data: Dataset, run: Run) -> tuple[Path, str]:
    """Return the page's path and its first sentence."""
    tested = run.run_id
    if run.kind == "forecast":
        newest = f"kind = 'train' and model_version = {run.model_version} order by finished_at desc limit 1"
        tested = warehouse.query(f"select coalesce((select run_id from runs where {newest}), {literal('')})").item()

    def stored(table: str, run_id: str) -> pl.LazyFrame | None:
        file = warehouse.file(table, run_id)
        return pl.scan_parquet(file, glob=False, hive_partitioning=False) if file.exists() else None

    backtest, live = stored("backtest_forecasts", tested), stored("forecasts", run.run_id)
    values: dict[str, Any] = {"name": warehouse.project.name, "run": run, "target": data.columns.target}
    values |= {
        "series": int(data.counts["series"]),
        "verdict": "The backtest of this model is no longer in the warehouse.",
    }
    levels = warehouse.project.forecast.quantiles
    if backtest is not None:
        metrics, segments, inputs = (
            pl.read_parquet(warehouse.file(table, tested), glob=False, hive_partitioning=False)
            for table in ("backtest_metrics", "backtest_segments", "input_importance")
        )
        levels = metrics["quantile"].unique().sort().to_list()
        values |= _scores(metrics, backtest, levels) | {"segments": _segments(segments)}
        values["inputs"] = _svg(charts.input_importance(inputs)) if inputs.height else None
    if live is not None:
        values["statuses"] = (
            live.group_by("status").len().filter(pl.col("status") != "ok").sort("status").collect().rows()
        )
    values["fans"] = _fans(warehouse, data, backtest, live, levels)

    template = jinja2.Template((files("mqrnn") / "report.html").read_text(encoding="utf-8"), autoescape=True)
    page = warehouse.reports / f"{run.run_id}.html"
    page.parent.mkdir(exist_ok=True)
    write_atomically(page, lambda draft: draft.write_text(template.render(values), encoding="utf-8"))
    return page, values["verdict"]


def _scores(metrics: pl.DataFrame, backtest: pl.LazyFrame, levels: list[float]) -> dict[str, Any]:
    sums = dict(metrics.group_by("model").agg(pl.col("quantile_loss").sum()).rows())
    ours, naive, volume = sums["mqrnn"], sums["seasonal_naive"], metrics.filter(model="mqrnn")["abs_actual"].sum()
    change = f": its error is {abs(1 - ours / naive):.0%} {'lower' if ours < naive else 'higher'}" if naive else ""
    low, high, actual = quantile_column(levels[0]), quantile_column(levels[-1]), pl.col("actual")
    found = backtest.drop_nulls("actual").select(
        first=pl.col("ts").min(),
        last=pl.col("ts").max(),
        origins=pl.col("origin").n_unique(),
        inside=actual.is_between(low, high).mean(),
        bias=pl.when(actual.sum() > 0).then(pl.col("mean").sum() / actual.sum() - 1),
    )
    return found.collect().row(0, named=True) | {
        "beats": ours <= naive,
        "verdict": f"The model {'beats' if ours < naive else 'does not beat'} the seasonal baseline{change}.",
        "losses": (ours / volume, naive / volume) if volume else None,
        "band": (low, high, levels[-1] - levels[0]) if len(levels) > 1 else None,
        "by_horizon": _svg(charts.loss_by_horizon(metrics)),
        "calibration": _svg(charts.calibration(metrics)),
    }


def _segments(segments: pl.DataFrame) -> dict[str, list[dict[str, Any]]]:
    loss, volume = pl.col("loss"), pl.col("abs_actual")
    rows = segments.filter(volume > 0).with_columns(
        share=volume / segments.filter(segment=segments["segment"][0])["abs_actual"].sum(),
        loss=loss / volume,
        gain=pl.when(pl.col("baseline_loss") > 0).then(1 - loss / pl.col("baseline_loss")),
    )
    return {
        name: part.head(SEGMENT_ROWS).to_dicts()
        for (name,), part in rows.group_by("segment", maintain_order=True)
        if part.height > 1
    }


def _fans(
    warehouse: Warehouse, data: Dataset, backtest: pl.LazyFrame | None, live: pl.LazyFrame | None, levels: list[float]
) -> list[dict[str, Any]]:
    """The largest series, those that the backtest missed by the most for their size, and some from the middle."""
    ids, task, main = data.columns.id, warehouse.project.forecast, backtest if live is None else live
    assert main is not None
    sizes = main.group_by(ids or "run_id").agg(pl.col("mean").abs().sum()).sort("mean", *ids, descending=True).collect()
    picks = {"Largest": sizes.head(PICKS)}
    if ids:
        if backtest is not None:
            losses = backtest.group_by(ids).agg(pinball_loss(levels).sum().alias("value"), pl.col("actual").abs().sum())
            # Half a mean volume is added, or the worst would all be series that sell next to nothing.
            worst = losses.sort(pl.col("value") / (pl.col("actual") + pl.col("actual").mean() / 2), descending=True)
            picks["Worst in the backtest"] = (
                worst.head(2 * PICKS)
                .collect()
                .cast(sizes[ids].schema)
                .join(sizes, on=ids, how="semi", maintain_order="left")
                .head(PICKS)
            )
        picks["Typical"] = sizes[[int(sizes.height * (place + 1) / (PICKS + 1)) for place in range(PICKS)]].unique(
            maintain_order=True
        )
    chosen = pl.concat(rows.select(*ids, scenario=pl.lit(group)) for group, rows in picks.items())

    def rows_of(table: pl.LazyFrame) -> pl.DataFrame:
        rows = table.cast(chosen[ids].schema).join(chosen.lazy(), on=ids, how="semi") if ids else table
        return rows.collect().filter(pl.col("origin") == pl.col("origin").max()).sort("horizon")

    tables, series, fans = [rows_of(table) for table in (backtest, live) if table is not None], data.select(chosen), []
    for *key, group in chosen.rows():
        mine = [pl.col(name) == value for name, value in zip(ids, key, strict=True)]
        number = (
            series.ids.select(pl.all_horizontal(mine).arg_true()).to_series().to_numpy().astype(int)
            if ids
            else series.begun(2**62)
        )
        forecasts = [rows for table in tables if (rows := table.filter(True, *mine)).height]
        shown = list(map(quantile_column, task.quantiles[:: max(1, len(task.quantiles) // 4)]))
        table = forecasts[-1].select(
            name for name in ("ts", *shown, "mean", "actual", "status") if name in forecasts[-1]
        )
        label = ", ".join(f"{name} {value}" for name, value in zip(ids, key, strict=True)) or data.columns.target
        chart = _svg(charts.fan_chart(series.take(number), forecasts, task))
        fans.append({"group": group, "label": label, "chart": chart, "table": table.head(TABLE_ROWS)})
    return fans


def _svg(figure: Figure) -> Markup:
    text = io.StringIO()
    with rc_context(charts.STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser draws the text, with its own fonts
        figure.savefig(text, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    return Markup(text.getvalue()[text.getvalue().index("<svg") :])  # matplotlib has escaped the text in it
