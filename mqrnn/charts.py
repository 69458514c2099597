"""Charts, in matplotlib. They use no window and no global state, and users' text is never read as mathematics."""

from typing import Any

import polars as pl
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, PercentFormatter

from mqrnn.calendars import days_off
from mqrnn.config import Forecast
from mqrnn.results import quantile_column
from mqrnn.shards import Shard, slot

OURS, BACKTEST, BASELINE, INK, EVENTS = "#1f63b4", "#2a9d8f", "#9aa0a6", "#202428", ["#e07b00", "#a2418f", "#6a7d1e"]
STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": BASELINE,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "grid.color": "#eceef0",
    "legend.frameon": False,
    "svg.fonttype": "none",
}
HISTORY_HORIZONS, MIN_HISTORY, MAX_HISTORY, MAX_INPUTS = 3, 36, 1500, 15
NAMES = {"mqrnn": "This model", "seasonal_naive": "Seasonal naive"}


@rc_context(STYLE)
def fan_chart(shard: Shard, forecasts: list[pl.DataFrame], task: Forecast) -> Figure:
    """One series' actuals, events and forecasts. A forecast with an `actual` column is a backtest's."""
    figure, axes = _figure(9.6, 3.6, left=0.07, top=0.88)
    grid, step = shard.grid, pl.col("step")
    bounds = grid.containing(pl.concat(rows["ts"] for rows in forecasts)).to_numpy()
    start = bounds.max() - task.horizon - min(max(HISTORY_HORIZONS * task.horizon, MIN_HISTORY), MAX_HISTORY)
    rows = shard.rows.filter(step > start, step <= bounds.max())
    times = _local(grid.times(rows["step"]))
    axes.plot(
        times,
        rows["target"],
        color=INK,
        linewidth=1.1,
        marker=".",
        markersize=3.5 * (rows.height < 200),
        label="Actual",
    )
    for forecast in (each for each in forecasts if grid.containing(each["ts"])[-1] > start):
        colour, name = (BACKTEST, "Backtest") if "actual" in forecast else (OURS, "Forecast")
        levels = [column for column in map(quantile_column, task.quantiles) if column in forecast]
        ahead, middle = _local(forecast["ts"]), "p50" if "p50" in levels else "mean"
        axes.plot(
            ahead,
            forecast[middle],
            color=colour,
            linewidth=1.6,
            marker="." * (forecast.height < 3),
            label=f"{name} {middle}",
        )
        for inner in range(0, len(levels) // 2, max(1, len(levels) // 8)):
            low, high = levels[inner], levels[-1 - inner]
            label = None if inner else f"{low} to {high}"
            axes.fill_between(ahead, forecast[low], forecast[high], color=colour, alpha=0.18, linewidth=0, label=label)
    events = {
        "Holiday": times.dt.date().is_in(
            days_off(shard.columns.holidays, grid.day_of(start), grid.day_of(bounds.max()))
        )
    }
    for name in shard.columns.known:  # an event is a rare value of an input that has few
        values = rows[slot(name)].drop_nulls()
        if 1 < values.n_unique() <= (2 if values.dtype.is_numeric() else 40):
            events[name] = (rows[slot(name)] != values.mode().sort()[0]).fill_null(False)
    marked = {name: when for name, when in events.items() if when.any()}
    for place, (colour, (name, when)) in enumerate(zip(EVENTS, marked.items(), strict=False)):
        at, foot = times.filter(when), axes.get_xaxis_transform()
        axes.plot(
            at,
            [0.015 + 0.03 * place] * len(at),
            "s",
            markersize=3.5,
            color=colour,
            transform=foot,
            label=name.lstrip("_"),
        )
    axes.margins(x=0.01, y=0.12)
    axes.xaxis.set_major_locator(locator := AutoDateLocator())  # type: ignore[no-untyped-call]
    axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=8, columnspacing=1.2, handlelength=1.4, fontsize=9)
    return figure


@rc_context(STYLE)
def loss_by_horizon(metrics: pl.DataFrame) -> Figure:
    figure, axes = _figure(4.7, 3.2)
    for model, colour in (("mqrnn", OURS), ("seasonal_naive", BASELINE)):
        sums = (
            metrics.filter(model=model).group_by("horizon").agg(pl.sum("quantile_loss", "abs_actual")).sort("horizon")
        )
        loss = sums["quantile_loss"] / sums["abs_actual"]
        axes.plot(sums["horizon"], loss, color=colour, marker="." * (sums.height < 40), label=NAMES[model])
    axes.set(xlabel="Steps ahead", ylabel="Loss, as a share of volume", ylim=(0, 1.2 * axes.get_ylim()[1]))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(loc="upper center", ncols=2)
    return figure


@rc_context(STYLE)
def calibration(metrics: pl.DataFrame) -> Figure:
    figure, axes = _figure(4.7, 3.2)
    share = pl.col("coverage").dot("n") / pl.col("n").sum()
    shares = metrics.filter(model="mqrnn").group_by("quantile").agg(share).sort("quantile")
    axes.plot([0, 1], [0, 1], color=BASELINE, linestyle="--", linewidth=1, label="Ideal")
    axes.plot(
        shares["quantile"], shares["coverage"], color=OURS, marker="o" * (shares.height < 20), label=NAMES["mqrnn"]
    )
    axes.set(xlabel="Quantile", ylabel="Actuals at or below it")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    axes.legend(loc="lower right")
    return figure


@rc_context(STYLE)
def input_importance(inputs: pl.DataFrame) -> Figure:
    shown = inputs.sort("importance").tail(MAX_INPUTS)
    figure, axes = _figure(9.6, 0.9 + 0.3 * shown.height, left=0.2)
    errors = {"xerr": 2 * shown["standard_error"].fill_null(0), "error_kw": {"ecolor": INK, "elinewidth": 1}}
    axes.barh(range(shown.height), shown["importance"], 0.6, color=OURS, **errors)  # type: ignore[arg-type]
    axes.set_yticks(range(shown.height), [name[:28] for name in shown["input"]])
    axes.set_xlabel("Rise in loss when the input is shuffled, ± two standard errors")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(False)
    return figure


def _figure(width: float, height: float, left: float = 0.16, top: float = 0.97) -> tuple[Figure, Axes]:
    figure = Figure((width, height))
    figure.subplots_adjust(left, 0.52 / height, 0.98, top)  # a fixed layout draws in half the time of a fitted one
    return figure, figure.subplots()


def _local(times: pl.Series) -> pl.Series:
    return times if times.dtype == pl.Date else times.dt.replace_time_zone(None)
