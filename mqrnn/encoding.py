"""Turns a dataset into a panel, with the vocabularies and scalings learnt at training time."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
import torch
from torch import Tensor

from mqrnn.calendars import calendar_features, choose_cycles, choose_holidays, count_slow_features
from mqrnn.config import Columns
from mqrnn.dataset import Dataset, slot
from mqrnn.errors import InputError
from mqrnn.panel import Panel
from mqrnn.plan import Inputs

MAX_CATEGORIES = 20_000  # rarer ones share the unknown category
MIN_ROWS_TO_KNOW_A_SERIES = 100  # on fewer, a series' own embedding only memorises


@dataclass(frozen=True)
class Scaling:
    mean: float
    spread: float
    floor: float | None  # set for a positive column, whose moves are read as ratios: a price cut of 10%
    move: float

    @classmethod
    def learn(cls, values: pl.Series, series: pl.Series) -> Self:
        value = pl.col("value")
        frame = pl.DataFrame({"value": values, "series": series})
        mean, spread, least = frame.select(mean=value.mean(), spread=value.std(ddof=0), least=value.min()).row(0)
        floor = least / 2 if least is not None and least > 0 else None
        moved = value.log() if floor else value - (mean or 0.0)
        move = frame.select((moved - moved.mean().over("series")).std(ddof=0)).item()
        # A column that never moved taught the network nothing, so a unit of 0 silences it.
        noise = 1e-12 * abs(mean or 0.0)
        return cls(
            mean or 0.0,
            spread if (spread or 0) > noise else 0.0,
            floor,
            move if (move or 0) > (1e-12 if floor else noise) else 0.0,
        )

    def standard(self, values: pl.Series) -> pl.Series:
        return (values - self.mean) * (1 / self.spread if self.spread else 0.0)

    def moves(self, values: pl.Series) -> pl.Series:
        moved = (values.clip(self.floor) / self.mean).log() if self.floor else values - self.mean
        return moved * (1 / self.move if self.move else 0.0)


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
        rows = data.rows.filter(pl.col("step") <= origin)
        observed = rows.drop_nulls("target")["series"]
        if len(observed) < 2:
            raise InputError(
                f"{data.columns.target!r} has under two values up to {data.grid.time(origin)} to learn from"
            )
        series = data.series.filter(pl.col("series").is_in(observed.unique().implode()))
        scalings, vocabularies = {}, {}
        for name in (*data.columns.known, *data.columns.past, *data.columns.static):
            table = series if name in data.columns.static else rows
            column = table[slot(name)]
            if column.dtype == pl.String:
                counts = column.drop_nulls().rename("value").value_counts()
                common = counts.sort("count", "value", descending=[True, False]).head(MAX_CATEGORIES)
                vocabularies[name] = common["value"].to_list()
            else:
                scalings[name] = Scaling.learn(column, table["series"])
        known = 1 < series.height <= min(MAX_CATEGORIES, len(observed) / MIN_ROWS_TO_KNOW_A_SERIES)
        first = int(series["first"].to_numpy().min())
        return cls(
            scalings,
            vocabularies,
            _keys(data).gather(series["series"]).to_list() if known else None,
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

    def panel(self, data: Dataset, origin: int, steps: range) -> tuple[Panel, pl.Series]:
        """What is known at `origin` about `steps`, and the numbers of the series that have begun by their end."""
        step = pl.col("step")
        # A series that ended before `steps` keeps its last row, which holds its level.
        rows = data.rows.filter(step < steps.stop, (step >= steps.start) | pl.col("series").is_last_distinct())
        unknown = ["target", "level", *map(slot, data.columns.past)]
        rows = rows.with_columns(pl.when(step <= origin).then(pl.col(name)).alias(name) for name in unknown)
        spans = rows.group_by("series", maintain_order=True).agg(step.first(), pl.len().cast(pl.Int64))
        series = data.series[spans["series"]]
        length = _tensor(spans["len"])

        static, static_codes = self._encode(series, data.columns.static)
        if self.series is not None:
            own = _codes(_keys(data).gather(spans["series"]), self.series)
            static_codes = torch.cat([static_codes, _tensor(own)[:, None]], 1)
        known, known_codes = self._encode(rows, data.columns.known)
        past, past_codes = self._encode(rows, data.columns.past)
        calendar = calendar_features(data.grid, steps, self.cycles, data.columns.holidays, self.holidays)
        panel = Panel(
            target=_tensor(rows["target"]),
            level=_tensor(rows["level"]),
            known=known,
            known_codes=known_codes,
            past=past,
            past_codes=past_codes,
            static=static[:, : static.shape[1] // 2].asinh(),
            static_codes=static_codes,
            offset=length.cumsum(0) - length,
            first=_tensor(spans["step"]) - steps.start,
            length=length,
            calendar=torch.from_numpy(calendar),
        )
        return panel, spans["series"]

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


def _keys(data: Dataset) -> pl.Series:
    if not data.ids.width:
        return pl.Series([""])
    return data.ids.select(pl.concat_str(pl.all(), separator="\x1f")).to_series()


def _codes(column: pl.Series, vocabulary: list[str]) -> pl.Series:
    return (column.cast(pl.Enum(vocabulary), strict=False).to_physical().cast(pl.Int32) + 1).fill_null(0)


def _tensor(column: pl.Series) -> Tensor:
    return torch.from_numpy(column.to_numpy(writable=True))
