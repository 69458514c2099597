"""The choices that follow from the frequency, the horizon and the amount of data."""

import math
from dataclasses import dataclass

from mqrnn.encoders import DILATIONS, ENCODERS
from mqrnn.errors import InputError
from mqrnn.panel import Panel
from mqrnn.seasons import natural_seasons

MAX_LAGS, MAX_CONTEXT, MAX_MEMORY = 128, 4096, 24
# Work is counted in training steps of one member. It grows with the square root of the data, within these bounds.
MIN_WORK, MAX_WORK = 4_000, 12_000


@dataclass(frozen=True)
class Inputs:
    """The widths of a panel's arrays, and the number of codes in each of its categories."""

    calendar: int
    slow_cycles: int  # the calendar's last columns, which place a step in its month and year
    known: int  # numeric columns
    known_codes: list[int]
    past: int
    past_codes: list[int]
    static: int
    static_codes: list[int]
    events: bool  # whether anything is known ahead besides the calendar's cycles

    @property
    def hindsight(self) -> bool:
        return bool(self.past or self.past_codes)


@dataclass(frozen=True)
class Plan:
    """All that shapes a network. Lengths are in steps."""

    inputs: Inputs
    encoder: str
    width: int
    horizon: int
    lead: int
    seasons: list[int]
    lags: int  # each position reads this many values one by one,
    context: int  # and this many as means and as values of earlier seasons
    stride: int  # between the positions of a window, and so between its forks
    integer: bool
    nonnegative: bool

    @property
    def reach(self) -> int:
        return self.lead + self.horizon

    @property
    def local_width(self) -> int:
        """The local MLP runs for every horizon, and at half the width it forecasts as well."""
        return self.width // 2

    @property
    def reads_lags(self) -> bool:
        return ENCODERS[self.encoder].reads_lags

    @property
    def warmup(self) -> int:
        """The positions before a window's first fork. An encoder without lags must remember what the others read."""
        return sum(DILATIONS) if self.reads_lags else min(self.lags - 1, MAX_MEMORY)

    @property
    def history(self) -> int:
        """How far before its origin a forecast reads."""
        return max(self.context, 2 * self.lags) + self.warmup * self.stride

    @property
    def comparisons(self) -> list[int]:
        """A covariate is set against its means over this many earlier steps: a promotion's second week is weaker."""
        return [min(span, self.lags) for span in (1, 4, max(4 * self.smoothing, 13))]

    @property
    def smoothing(self) -> int:
        """The steps that make a recent level: one short season, or else a few."""
        short = [season for season in self.seasons if season <= max(12, self.lags // 3)]
        return min(short[0] if short else 4, self.lags)


def choose_plan(
    panel: Panel,
    inputs: Inputs,
    step_seconds: float,
    horizon: int,
    lead: int,
    encoder: str,
    width: int | None = None,
    seasons: list[int] | None = None,
    lags: int | None = None,
    context: int | None = None,
) -> Plan:
    typical, reach = panel.typical_length(), lead + horizon
    if lags and context and lags > context:
        raise InputError(f"model.lags is {lags}, but lags are read from the context, which is {context}")
    limit = context or MAX_CONTEXT
    if seasons is None:
        seasons = [season for season in natural_seasons(step_seconds) if season < min(int(panel.length.max()), limit)]
    elif max(seasons, default=0) > limit:
        raise InputError(f"model.seasons has {max(seasons)}, which is longer than the context of {limit}")
    seasons = sorted(set(seasons))
    shortest, longest = (seasons[0], seasons[-1]) if seasons else (1, 1)

    if lags is None:
        # Four to six seasons where they are short and the series long, and otherwise a little over one.
        few, many = shortest + 8, max(4 * shortest, min(6 * shortest, 48), 16)
        lags = min(max(few, min(many, typical // 2) if many <= MAX_LAGS else few), MAX_LAGS, limit, max(typical, 4))
    if context is None:
        seasons_back = 4 if longest <= 200 else 1.1
        context = max(
            lags, longest, min(max(int(seasons_back * longest), 4 * lags), MAX_CONTEXT, int(panel.length.max()))
        )
    context = max(context, lags)
    # Forks that are spread out share fewer targets. A stride that shares no factor with a season meets all its phases.
    stride = max(1, min(round(reach**0.5), typical // 64)) if ENCODERS[encoder].reads_lags else 1
    while math.gcd(stride, shortest) > 1:
        stride -= 1
    return Plan(
        inputs=inputs,
        encoder=encoder,
        width=width or 64,
        horizon=horizon,
        lead=lead,
        seasons=seasons,
        lags=lags,
        context=context,
        stride=stride,
        integer=bool(panel.census.integer.all()),
        nonnegative=bool(panel.census.nonnegative.all()),
    )


def choose_work(panel: Panel) -> int:
    return min(max(int(13 * math.sqrt(panel.census.count.sum())), MIN_WORK), MAX_WORK)
