"""A result that is built a batch at a time, in memory or, where it is large, in Parquet files."""

from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from mqrnn.files import Scratch


@dataclass
class Table:
    parts: list[pl.DataFrame | Path] = field(default_factory=list)

    def add(self, rows: pl.DataFrame, scratch: Scratch | None) -> None:
        file = scratch.path(".parquet") if scratch else None
        if file:
            rows.write_parquet(file, compression="lz4")
        self.parts.append(file or rows)

    def lazy(self) -> pl.LazyFrame:
        files = [part for part in self.parts if isinstance(part, Path)]
        frames = [part.lazy() for part in self.parts if isinstance(part, pl.DataFrame)]
        return pl.concat([*frames, *([pl.scan_parquet(files, glob=False)] if files else [])])

    def collect(self) -> pl.DataFrame:
        return self.lazy().collect()
