"""Backtest totals and roll-ups, beside the two shortcuts: adding up quantiles, and treating errors as independent.

python benchmarks/totals.py SUITE
"""

import math
import sys
from dataclasses import replace
from pathlib import Path

import polars as pl
import suite as suites
import torch

from mqrnn.display import render
from mqrnn.extraction import load_dataset
from mqrnn.fitting import train_model
from mqrnn.prediction import Job, predict
from mqrnn.results import pinball_loss, quantile_column

TASKS = {
    "m5": ([7, 28], ["store_id", "dept_id"]),
    "rossmann": ([7, 28], ["store_type"]),
    "orange_juice": ([4, 8], ["store", "brand"]),
}
ORIGINS, QUANTILES = 6, list(map(quantile_column, suites.DECILES))


def score(rows: pl.DataFrame) -> tuple[float, float]:
    loss = pinball_loss(suites.DECILES).sum() / pl.col("actual").abs().sum()
    inside, strictly = (pl.col("actual").is_between("p10", "p90", closed).mean() for closed in ("both", "none"))
    return rows.select(loss=loss, coverage=(inside + strictly) / 2).row(0)  # a tie with a bound counts as half


def measure(suite: Path, name: str):
    project = suites.project(suite, name, {"steps": 600, "members": 2} if name != "orange_juice" else {})
    (spans, rollups), data, horizon = TASKS[name], load_dataset(project), project.forecast.horizon
    task = project.forecast.model_copy(update={"totals": spans, "rollups": [[column] for column in rollups]})
    origins = [data.last - horizon - back * horizon // 2 for back in reversed(range(ORIGINS))]
    model = train_model(data, origins[0], task, project.model)
    noise = torch.randn(50, *model.trained.scores.shape[1:], generator=torch.Generator().manual_seed(0))
    ours, independent = (
        {table: rows.collect() for table, rows in predict(Job(each, data, origins, 1)).items()}
        for each in (model, replace(model, trained=replace(model.trained, scores=noise)))
    )
    cells = (
        ours["forecasts"].drop_nulls("actual").join(data.shards[0].attributes(["series_id", *rollups]), on="series_id")
    )
    sums = pl.col(*QUANTILES, "actual").sum()
    for span in spans:
        added = cells.filter(pl.col("horizon") <= span).group_by("series_id", "origin").agg(sums)
        yield name, f"first {span} steps", *(each["totals"].filter(span=span) for each in (ours, independent)), added
    for column in rollups:
        added = cells.group_by(column, "origin", "horizon").agg(sums)
        yield (
            name,
            f"by {column}",
            *(each["rollups"].filter(rollup_by=column, span=1) for each in (ours, independent)),
            added,
        )


if __name__ == "__main__":
    rows = [
        (task, kind, score(ours)[1], *(score(each)[0] for each in (ours, *others)))
        for name in TASKS
        for task, kind, ours, *others in measure(Path(sys.argv[1]), name)
    ]
    table = pl.DataFrame(rows, ["task", "sum", "coverage", "loss", "independent", "summed_quantiles"], orient="row")
    print(render(table.with_columns(pl.col(pl.Float64).round_sig_figs(3))))
    print(f"Mean coverage of the 80% interval: {table['coverage'].mean():.3f}")
    for other in ("independent", "summed_quantiles"):
        print(
            f"Geometric mean ratio of the loss to {other}: {math.exp((table['loss'] / table[other]).log().mean()):.3f}"
        )
