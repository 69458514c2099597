"""A batch: windows on the panel's arrays, each of which serves several forks. The axes are named in panel.py."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from mqrnn.panel import Panel
from mqrnn.plan import Plan
from mqrnn.prior import Prior

COVARIATE_LIMIT = 8.0  # standard deviations


@dataclass(frozen=True)
class Windows:
    """A window has P positions, a stride apart, and the last F are its forks. M is 1 where members share the batch."""

    history: Tensor  # [M, B, L] the target, from the first position's context through the last fork; NaN if unobserved
    level: Tensor  # [M, B, P] the level to assume where the context is empty
    calendar: Tensor  # [M, B, L, ·] from the first position's lags through the last fork's horizon
    known: Tensor  # likewise
    known_codes: Tensor
    past: Tensor  # [M, B, L, ·] from the first position's lags through the last fork
    past_codes: Tensor
    static: Tensor  # [M, B, ·]
    static_codes: Tensor
    forks: int


@dataclass(frozen=True)
class Disguise:
    """Makes training series look like the young and the unfamiliar ones that production meets."""

    visible_from: Tensor  # [M, B] a step
    familiar: Tensor  # [M, B, static categories]


def fork_origins(plan: Plan, end: Tensor, forks: int) -> Tensor:
    """[M, B] to [M, B, F]."""
    return end[..., None] + plan.stride * torch.arange(1 - forks, 1, device=end.device)


def fork_targets(panel: Panel, plan: Plan, series: Tensor, origins: Tensor, horizons: Tensor) -> Tensor:
    """[M, B, F, K], for `horizons` that count from 0."""
    steps = origins[..., None] + plan.lead + 1 + horizons
    return panel.targets(series, steps.flatten(-2)).view(steps.shape)


def cut_windows(
    panel: Panel, plan: Plan, prior: Prior, series: Tensor, end: Tensor, forks: int, disguise: Disguise | None = None
) -> Windows:
    """The windows of `series` [M, B] whose last fork has its origin at `end` [M, B]."""
    span = (plan.warmup + forks - 1) * plan.stride

    def steps(before: int, after: int = 0) -> Tensor:
        return end[..., None] + torch.arange(1 - before - span, after + 1, device=end.device)

    start, codes = panel.first[series], panel.static_codes[series]
    if disguise is not None:
        start, codes = start.maximum(disguise.visible_from), codes * disguise.familiar
    start, static = start[..., None], panel.static[series]
    context, positions = steps(plan.context), fork_origins(plan, end, plan.warmup + forks)
    level = panel.level.take(panel.locate(series, positions)[0]).double()

    # Covariates are read a further `lags` steps back, for the mean that their moves are measured from.
    wide = steps(2 * plan.lags, plan.reach)
    rows, visible = panel.locate(series, wide)[0], (wide >= start)[..., plan.lags : -plan.reach, None]
    known = _gather(panel.known, rows)
    if panel.versions:  # such windows have a single fork
        known = known.index_copy(-1, panel.versions.columns, panel.versions.as_known(series, wide, end))
    return Windows(
        history=panel.targets(series, context).where(context >= start, torch.nan),
        level=level.where((positions >= start) & ~level.isnan(), prior.level(static, codes)[..., None]),
        calendar=_gather(panel.calendar, wide[..., plan.lags :].clamp(0, len(panel.calendar) - 1)),
        known=_against_recent(known, plan),
        known_codes=_gather(panel.known_codes, rows[..., plan.lags :]),
        past=_against_recent(_gather(panel.past, rows[..., : -plan.reach]), plan).mul_(visible),
        past_codes=_gather(panel.past_codes, rows[..., plan.lags : -plan.reach]) * visible,
        static=static,
        static_codes=codes,
        forks=forks,
    )


def _gather(table: Tensor, rows: Tensor) -> Tensor:
    return table.index_select(0, rows.flatten()).view(*rows.shape, table.shape[1])


def _against_recent(numbers: Tensor, plan: Plan) -> Tensor:
    """Drop the first `lags` steps, and measure the second half of the columns from their means over earlier steps."""
    standard, moves = numbers.tensor_split(2, -1)
    totals, lags = functional.pad(moves.mT.double().cumsum(-1), (1, 0)).mT, plan.lags
    parts = [standard[:, :, lags:]]
    for span in plan.comparisons:
        parts.append(
            moves[:, :, lags:] - (totals[:, :, lags:-1] - totals[:, :, lags - span : -1 - span]).float() / span
        )
    return torch.cat(parts, -1).clamp_(-COVARIATE_LIMIT, COVARIATE_LIMIT)
