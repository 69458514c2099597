"""The network of Wen et al.: an encoder, a global MLP and a local MLP. The axes are named in panel.py.

Two parts are ours. A step MLP estimates the effect of each step's covariates, which is taken out of the history and
added to the forecast, so that last week's promotion or heat wave is not read as a higher level. And the median starts
from a weighted mean of anchors, such as last season's value.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from mqrnn.anchors import Anchors, by_origin
from mqrnn.encoders import ENCODERS
from mqrnn.history import ROUGHNESSES, History, Scale, roughness
from mqrnn.layers import Dropout, Embedding, Knots, Linear, accumulate, side_by_side
from mqrnn.plan import Plan
from mqrnn.prior import Prior
from mqrnn.quantiles import LEVELS, Ladder
from mqrnn.readers import BLIND, DIGEST, EMBEDDING, SIGHTED, STEP_WIDTH, Reader, StepMLP
from mqrnn.windows import Windows

HORIZON_CONTEXT = 16
DROPOUT = 0.15


class GlobalMLP(nn.Module):
    """From the encoder's state and the known inputs of all horizons, a context for each horizon and one for all."""

    def __init__(self, plan: Plan, members: int, knots: int) -> None:
        super().__init__()
        width = plan.width
        self.hidden = Linear(members, width + plan.reach * DIGEST * plan.inputs.events, 2 * width, gain=1.4)
        self.residual = Linear(members, 2 * width, width, gain=0.5)
        self.shared = Linear(members, width, plan.local_width, gain=0.5)
        self.specific = nn.Parameter(torch.randn(members, HORIZON_CONTEXT * knots, width) * 0.5 / width**0.5)
        self.dropout = Dropout(DROPOUT)

    def forward(self, states: Tensor, future: Tensor) -> tuple[Tensor, Tensor]:
        """c_k at the knots [M, HORIZON_CONTEXT, knots, O], and c_a [M, W, 1, O]."""
        hidden = self.dropout(self.hidden(states, future).relu())
        states = self.dropout(states + self.residual(hidden)).flatten(1, 2).mT
        specific = torch.unflatten(self.specific.bmm(states), 1, (HORIZON_CONTEXT, -1))
        return specific, self.shared.columns(states)[:, :, None]


@dataclass(frozen=True)
class Cells:
    """What the local MLP knows of each forecast step besides its contexts.

    The origins come last where the other axes are short, since a CPU works fastest along the last one.
    """

    step: Tensor  # [M, STEP_WIDTH, K, O]
    effect: Tensor  # [M or 1, 1, K, O]
    anchors: Tensor  # [M or 1, anchors, K, O]
    observed: Tensor  # likewise
    roughness: Tensor  # [M or 1, ROUGHNESSES, 1, O]


class LocalMLP(nn.Module):
    """From both contexts and one step's own inputs, that step's quantiles. Its weights serve every horizon."""

    def __init__(self, plan: Plan, members: int, anchors: Anchors) -> None:
        super().__init__()
        self.seasonal, self.knots = anchors.seasonal, Knots(plan.horizon)
        self.widths = [HORIZON_CONTEXT, STEP_WIDTH, 2 + ROUGHNESSES + anchors.count + anchors.seasonal]
        width = plan.local_width
        self.input = Linear(members, sum(self.widths), width)
        self.horizon = nn.Parameter(torch.randn(members, width, self.knots.count, 1) * 0.1)
        self.hidden = Linear(members, width, width, gain=1.4)
        self.output = Linear(members, width, len(LEVELS) + anchors.count, gain=0.1)
        self.ladder = Ladder()

    def forward(self, specific: Tensor, shared: Tensor, cells: Cells, horizons: Tensor) -> Tensor:
        """[M, Q, K, O]"""
        anchors, observed, rough = cells.anchors, cells.observed, cells.roughness
        middle = mean_where(anchors.detach(), observed, 1)
        discord = (mean_where((anchors.detach() - middle).abs_(), observed, 1) + 0.02).log()
        absent, roughs = 1 - observed[:, : self.seasonal], (rough / 2).expand(-1, -1, len(horizons), -1)
        own = side_by_side([cells.effect, discord / 2, roughs, anchors / 2, absent], 1).flatten(2)

        # The first layer is linear, so it reads the contexts at the knots, and the result is interpolated.
        for_context, for_step, for_own = torch.split(self.input.weight.mT, self.widths, 2)
        contexts = torch.unflatten(for_context.bmm(specific.flatten(2)), 2, specific.shape[2:]) + shared
        contexts = contexts + (self.horizon + self.input.bias.mT[..., None])
        hidden = self.knots(contexts, horizons).flatten(2).baddbmm(for_step, cells.step.flatten(2))
        hidden = accumulate(hidden, for_own, own).relu_()
        hidden = self.hidden.columns(hidden).relu_()

        with torch.autocast(hidden.device.type, enabled=False):  # three digits are too few for the forecast itself
            output = self.output.columns(hidden.float()).view(len(hidden), -1, *anchors.shape[2:])
            offset, gaps, trust = torch.split(output, [1, len(LEVELS) - 1, anchors.shape[1]], 1)
            weights = (30 * (observed - 1)).add(trust, alpha=2).softmax(1)
            start = (weights * anchors).sum(1, keepdim=True) + cells.effect
            # Where repeating a step or a season errs little, the corrections and the intervals start small too.
            unit = (0.7 * rough[:, :2].amin(1, keepdim=True)).exp()
            return start.addcmul(unit, self.ladder(offset, gaps))


class Network(nn.Module):
    """An ensemble of `members`, which share no weights."""

    votes: Tensor  # [M] each member's share of the ensemble's forecast

    def __init__(self, plan: Plan, members: int) -> None:
        super().__init__()
        self.plan, self.members = plan, members
        self.register_buffer("votes", torch.full((members,), 1 / members))
        self.embedding = Embedding(members, plan.inputs.static_codes, EMBEDDING)
        self.static = Linear(members, plan.inputs.static + self.embedding.outputs, STEP_WIDTH + plan.width)
        self.step_mlp = StepMLP(plan, members)
        self.reader = Reader(plan, members)
        self.encoder = ENCODERS[plan.encoder](members, plan.width, plan.warmup, DROPOUT)
        self.anchors = Anchors(plan)
        self.local_mlp = LocalMLP(plan, members, self.anchors)
        self.global_mlp = GlobalMLP(plan, members, self.local_mlp.knots.count)

    def favour(self, share: float) -> None:
        """Weigh each member that sees the time of year by `share`, and each of the others by the rest."""
        self.votes[SIGHTED], self.votes[BLIND] = share, 1 - share
        self.votes /= self.votes.sum()

    def forward(self, windows: Windows, prior: Prior, horizons: Tensor) -> tuple[Tensor, Scale]:
        """Quantiles [M, B, F, K, Q] at `horizons` [K], as (y − location) / spread, and each fork's scale."""
        plan, history = self.plan, History(windows, self.plan, prior)
        static = self.static(windows.static, self.embedding(windows.static_codes))[:, :, None]
        origins = history.ends - plan.context + plan.lags - 1  # the positions' places among the steps
        forks = slice(plan.warmup, None)
        targets = origins[forks] + plan.lead + 1 + horizons[:, None]  # [K, F]
        wanted = torch.cat([origins, targets.flatten()])
        steps = self.step_mlp(windows, static[..., :STEP_WIDTH], wanted)
        at_origins, at_targets = steps.states.split([len(origins), targets.numel()], 2)

        # The lags, clear of events. The location already holds the usual effect, so effects count from that.
        lag_effects = steps.hindsight[..., 0].unfold(-1, plan.lags, plan.stride)
        lags, usual = history.lags, lag_effects[..., :1]
        if plan.inputs.events or plan.inputs.hindsight:
            usual = mean_where(lag_effects, history.seen)
            lags = lags - (lag_effects - usual) * (history.effect_unit * history.seen)
        rough = roughness(lags.detach(), history.seen, plan)

        positions = self.reader(history, lags, rough, at_origins, steps.hindsight[..., 1:])
        states = self.encoder(positions + static[..., STEP_WIDTH:])

        future = steps.digests[:, :, plan.lags + plan.warmup * plan.stride :].unfold(2, plan.reach, plan.stride)
        specific, shared = self.global_mlp(states, future.flatten(-2))

        effect = steps.effects[..., len(origins) :].unflatten(2, targets.shape).mT
        effect = by_origin((effect - usual[:, :, forks]) * history.effect_unit[:, :, forks])[:, None]
        anchors, observed = self.anchors(history, lags[:, :, forks], effect, horizons)
        step = at_targets.unflatten(2, targets.shape).transpose(1, 2).flatten(2, 3).movedim(3, 1)
        cells = Cells(step, effect, anchors, observed, by_origin(rough[:, :, forks])[:, :, None])
        ladders = self.local_mlp(specific, shared, cells, horizons).unflatten(3, (-1, windows.forks))
        scale = history.scale.last(windows.forks)
        return scale.unbend(ladders.permute(0, 3, 4, 2, 1)), scale


def mean_where(values: Tensor, mask: Tensor, axis: int = -1) -> Tensor:
    return (values * mask).sum(axis, keepdim=True) / mask.sum(axis, keepdim=True).clamp(min=1)
