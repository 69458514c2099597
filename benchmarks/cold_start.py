"""Forecast a tenth of a task's series from their attributes alone, beside the quantiles of their category.

    python benchmarks/cold_start.py SUITE TASK CATEGORY [CATEGORY ...]

The held-out series are absent from training and have no history at any origin. A baseline takes the quantiles of
the other series in the same category, over the last horizon's worth of steps before the origin.
"""

import sys
from pathlib import Path

import polars as pl
import suite as suites

import mqrnn
from mqrnn.config import Columns
from mqrnn.results import quantile_column


def loss(cells: pl.DataFrame) -> float:
    errors = {level: pl.col("y") - pl.col(quantile_column(level)) for level in suites.DECILES}
    pinball = pl.mean_horizontal(pl.max_horizontal(q * error, (q - 1) * error) for q, error in errors.items())
    return cells.select(2 * pinball.sum() / pl.col("y").abs().sum()).item()


def main(suite: Path, name: str, categories: list[str]) -> None:
    project = suites.project(suite, name, {})
    rows = pl.read_parquet(project.folder / project.data.source)
    new = pl.col("series_id").is_in(rows["series_id"].unique().sort().sample(fraction=0.1, seed=0).implode())
    origins, horizon, ts = project.backtest.origins, project.forecast.horizon, pl.col("ts")
    keys = project.data.model_dump(include=set(Columns.model_fields)) | project.forecast.model_dump()
    model = mqrnn.fit(rows.filter(~new, ts <= origins[0]), **keys)

    scored = {"mqrnn": []} | {category: [] for category in categories}
    for origin in origins:
        forecasts = model.forecast(rows.filter(~new | (ts > origin)), origin=origin).filter(new)
        if set(forecasts["status"]) != {"cold_start"}:
            raise AssertionError("a held-out series kept some history")
        cells = forecasts.join(rows, on=["series_id", "ts"]).drop_nulls("y")
        scored["mqrnn"].append(cells)
        recent = rows.filter(~new, ts <= origin).filter(ts.rank("dense", descending=True) <= horizon)
        for category in categories:
            quantiles = [pl.col("y").quantile(level).alias(quantile_column(level)) for level in suites.DECILES]
            scored[category].append(
                cells.select(category, "y").join(recent.group_by(category).agg(quantiles), on=category)
            )
    for model_name, cells in scored.items():
        print(
            f"{name}, {model_name if model_name == 'mqrnn' else f'the same {model_name}'}: {loss(pl.concat(cells)):.4f}"
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], sys.argv[3:])
