"""Removes old runs from the warehouse."""

from datetime import UTC, datetime, timedelta

import polars as pl

from mqrnn.views import SHAPES, TABLES
from mqrnn.warehouse import Warehouse

IN_USE = """
    (select run_id from stored.standing order by origin desc limit 1)
    union select run_id from stored.newest_backtest
    union select run_id from stored.runs where kind = 'train' and model_version in (
        select model_version from stored.standing order by origin desc limit 1
    )
"""


def prune(warehouse: Warehouse, keep: timedelta) -> int:
    """Delete the runs that finished over `keep` ago, but not the newest results. Return how many."""
    in_use, cutoff, removed = warehouse.query(IN_USE)["run_id"], datetime.now(UTC) - keep, 0
    with warehouse.lock():
        kept = set()
        for manifest in (warehouse.folder / "runs").glob("*.parquet"):
            runs = pl.read_parquet(manifest, glob=False)
            if runs.is_empty() or ((runs["finished_at"] >= cutoff) | runs["run_id"].is_in(in_use.implode())).any():
                kept |= set(runs["run_id"])
            else:
                manifest.unlink()  # first, so that no reader finds a run without its rows
                removed += runs.height
        files = [file for table in TABLES[1:] for file in (warehouse.folder / table).glob("*.parquet")]
        for file in (*files, *warehouse.reports.glob("*.html")):
            if file.stem not in kept and not file.name.startswith(SHAPES):
                file.unlink()
    return removed
