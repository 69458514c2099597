"""Turns shards into panels, with the vocabularies and scalings learnt at training time."""

from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl
import torch
from torch import Tensor

from mqrnn.calendars import calendar_features, choose_cycles, choose_holidays, count_slow_features
from mqrnn.config import Columns
from mqrnn.dataset import Dataset
from mqrnn.errors import InputError
from mqrnn.panel import Panel, Versions
from mqrnn.plan import Inputs
from mqrnn.scaling import Scaling, tally
from mqrnn.shards import Shard, slot

MAX_CATEGORIES = 20_000  # rarer ones share the unknown category
MIN_ROWS_TO_KNOW_A_SERIES = 100  # on fewer, a series' own embedding only memorises
STACKED = ("target", "level", "known", "known_codes", "past", "past_codes", "static", "static_codes", "first", "length")


@dataclass(frozen=True)
class Encoding:
    scalings: dict[str, Scaling]
    vocabularies: dict[str, list[str]]  # code 0 is the unknown category
    series: list[str] | None  # the series that have an embedding of their own
    cycles: list[str]
    holidays: list[str]

    @classmethod
    def learn(cls, data: Dataset, origin: int) -> Self:
        """Learn from the rows up to `origin`, and from no others."""
        tallies: dict[str, list[pl.DataFrame]] = defaultdict(list)
        keys: list[str] = []
        observed, first, reissued = 0, origin, data.reissued.names if data.reissued else []
        for shard in data:
            rows = shard.rows.filter(pl.col("step") <= origin)
            seen = rows["series"].filter(rows["target"].is_not_null())
            series = shard.series[seen.unique().sort()]
            observed, first = observed + len(seen), series["first"].to_numpy().min(initial=first)
            keys += _keys(shard).gather(series["series"]).head(MAX_CATEGORIES + 1 - len(keys)).to_list()
            for name in (name for name in data.columns.covariates if name not in reissued):
                table = series if name in data.columns.static else rows
                column = table[slot(name)].rename("value")
                counted = (
                    column.drop_nulls().value_counts() if name in data.categories else tally(column, table["series"])
                )
                tallies[name].append(counted)
        if observed < 2:
            raise InputError(
                f"{data.columns.target!r} has under two values up to {data.grid.time(origin)} to learn from"
            )
        if data.reissued:
            rows = data.reissued.rows.filter(pl.col("available") <= origin)
            tallies |= {name: [tally(rows[slot(name)], rows["series"])] for name in reissued}

        def commonest(counts: pl.DataFrame) -> list[str]:
            ranked = counts.group_by("value").sum().sort("count", "value", descending=[True, False])
            return ranked["value"].head(MAX_CATEGORIES).to_list()

        return cls(
            {name: Scaling.learn(pl.concat(parts)) for name, parts in tallies.items() if name not in data.categories},
            {name: commonest(pl.concat(tallies[name])) for name in data.categories},
            keys if 1 < len(keys) <= min(MAX_CATEGORIES, observed / MIN_ROWS_TO_KNOW_A_SERIES) else None,
            choose_cycles(data.grid, origin - first + 1),
            choose_holidays(data.columns.holidays, data.grid, first, origin),
        )

    def inputs(self, columns: Columns, panel: Panel) -> Inputs:
        def sizes(names: list[str]) -> list[int]:
            return [len(self.vocabularies[name]) + 1 for name in names if name in self.vocabularies]

        return Inputs(
            calendar=panel.calendar.shape[1],
            slow_cycles=count_slow_features(self.cycles),
            known=panel.known.shape[1] // 2,
            known_codes=sizes(columns.known),
            past=panel.past.shape[1] // 2,
            past_codes=sizes(columns.past),
            static=panel.static.shape[1],
            static_codes=sizes(columns.static) + ([len(self.series) + 1] if self.series else []),
            events=bool(columns.known or self.holidays),
        )

    def panel(self, shard: Shard, steps: range) -> Panel:
        """Of a shard that `Shard.take` has cut to `steps`."""
        columns, (_, first, end) = shard.columns, shard.spans
        static, static_codes = self._encode(shard.series, columns.static)
        if self.series is not None:
            static_codes = torch.cat([static_codes, _tensor(_codes(_keys(shard), self.series))[:, None]], 1)
        calendar = calendar_features(shard.grid, steps, tuple(self.cycles), columns.holidays, tuple(self.holidays))
        return Panel(
            _tensor(shard.rows["target"]),
            _tensor(shard.rows["level"].cast(pl.Float32)),
            *self._encode(shard.rows, columns.known),
            *self._encode(shard.rows, columns.past),
            static=static[:, : static.shape[1] // 2].asinh(),
            static_codes=static_codes,
            first=torch.from_numpy(first - steps.start),
            length=torch.from_numpy(end - first + 1),
            calendar=torch.from_numpy(calendar),
        )

    def training_panel(self, data: Dataset, origin: int) -> tuple[Panel, pl.DataFrame]:
        """All that is known at `origin`, and each series' id and static columns. Many shards are mapped from files."""
        steps, attributes, groups = range(data.first, origin + 1), [], []
        files = {name: data.scratch.path() for name in STACKED if len(data.shards) > 1}
        heights = Counter[str]()
        for whole in data:
            shard = whole.take(whole.begun(origin), steps)
            panel = self.panel(shard, steps)
            attributes.append(shard.attributes(data.schema.names()))
            groups += [_tensor(data.reissued.groups(shard))] if data.reissued else []
            for name, file in files.items():
                heights[name] += len(getattr(panel, name))
                with file.open("ab") as stream:
                    stream.write(getattr(panel, name).numpy().tobytes())
        mapped: dict[str, Any] = {}
        for name, file in files.items():
            like = getattr(panel, name)
            flat = torch.from_file(str(file), True, file.stat().st_size // like.element_size(), dtype=like.dtype)
            mapped[name] = flat.view(heights[name], *like.shape[1:])
            file.unlink()  # the mapping keeps it for as long as the panel lives
        versions = self._versions(data, steps, torch.cat(groups)) if groups else None
        return replace(panel, **mapped, versions=versions), pl.concat(attributes)

    def _versions(self, data: Dataset, steps: range, groups: Tensor) -> Versions:
        assert data.reissued
        names, numbers = data.reissued.names, [name for name in data.columns.known if name in self.scalings]
        rows = data.reissued.rows.filter(
            pl.col("step").is_between(steps[0], steps[-1]), pl.col("available") <= steps[-1]
        )
        if rows.is_empty():
            raise InputError(
                f"no version of {', '.join(names)} was available by {data.grid.time(steps[-1])} to learn from"
            )
        places = [numbers.index(name) + half for half in (0, len(numbers)) for name in names]
        step, available = (_tensor(rows[name] - steps.start) for name in ("step", "available"))
        keys = Versions.key(_tensor(rows["series"]), step, available, len(steps))
        return Versions(keys, self._encode(rows, names)[0], torch.tensor(places), groups, len(steps))

    def _encode(self, table: pl.DataFrame, names: list[str]) -> tuple[Tensor, Tensor]:
        standard, moves, codes = [], [], []
        for name in names:
            column = table[slot(name)]
            if (column.dtype == pl.String) != (name in self.vocabularies) and column.is_not_null().any():
                trained, found = ("categories", "numbers") if name in self.vocabularies else ("numbers", "text")
                raise InputError(f"column {name!r} holds {found}, but the model was trained on {trained} there")
            if name in self.vocabularies:
                codes.append(_codes(column.cast(pl.String), self.vocabularies[name]).to_numpy())
            else:
                values = column.cast(pl.Float64)
                standard.append(self.scalings[name].standard(values).fill_null(0).to_numpy())
                moves.append(self.scalings[name].moves(values).fill_null(0).to_numpy())

        def matrix(columns: list[np.ndarray], dtype: type) -> Tensor:
            return torch.from_numpy(np.array(columns, dtype=dtype).reshape(len(columns), table.height).T.copy())

        return matrix(standard + moves, np.float32), matrix(codes, np.int32)


def _keys(shard: Shard) -> pl.Series:
    if not shard.ids.width:
        return pl.Series([""] * shard.series.height, dtype=pl.String)
    return shard.ids.select(pl.concat_str(pl.all(), separator="\x1f")).to_series()


def _codes(column: pl.Series, vocabulary: list[str]) -> pl.Series:
    return (column.cast(pl.Enum(vocabulary), strict=False).to_physical().cast(pl.Int32) + 1).fill_null(0)


def _tensor(column: pl.Series) -> Tensor:
    return torch.from_numpy(column.to_numpy(writable=True))
