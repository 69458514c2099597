"""The network of Wen et al.: an encoder, a global MLP and a local MLP. The axes are named in panel.py.

Two parts are ours. A step MLP estimates the effect of each step's known inputs, which is taken out of the history and
added to the forecast, so that last week's promotion is not read as a higher level. And the median starts from a
weighted mean of anchors, such as last season's value.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from mqrnn.anchors import Anchors
from mqrnn.encoders import ENCODERS
from mqrnn.history import ROUGHNESSES, History, Scale, pick, roughness
from mqrnn.layers import ByHorizon, Dropout, Embedding, Linear
from mqrnn.plan import Plan
from mqrnn.prior import Prior
from mqrnn.quantiles import LEVELS, Ladder
from mqrnn.readers import DIGEST, EMBEDDING, STEP_WIDTH, Reader, StepMLP
from mqrnn.windows import Windows

HORIZON_CONTEXT = 16
DROPOUT = 0.15


class GlobalMLP(nn.Module):
    """From the encoder's state and the known inputs of all horizons, a context for each horizon and one for all."""

    def __init__(self, plan: Plan, members: int) -> None:
        super().__init__()
        width = plan.width
        self.hidden = Linear(members, width + plan.reach * DIGEST * plan.inputs.events, 2 * width, gain=1.4)
        self.residual = Linear(members, 2 * width, width, gain=0.5)
        self.shared = Linear(members, width, width, gain=0.5)
        self.specific = ByHorizon(members, plan.horizon, HORIZON_CONTEXT * width, 0.5 / width**0.5)
        self.dropout = Dropout(DROPOUT)

    def forward(self, states: Tensor, future: Tensor, horizons: Tensor) -> tuple[Tensor, Tensor]:
        """c_k [M, B, F, K, HORIZON_CONTEXT] and c_a [M, B, F, 1, W]."""
        states = self.dropout(states + self.residual(self.dropout(self.hidden(states, future).relu())))
        specific = states.flatten(1, 2) @ self.specific(horizons).view(len(states), -1, states.shape[-1]).mT
        return specific.view(*states.shape[:3], len(horizons), -1), self.shared(states)[..., None, :]


@dataclass(frozen=True)
class Cells:
    """What the local MLP knows of each forecast step besides its contexts. All are [M, B, F, K or 1, ·]."""

    step: Tensor
    effect: Tensor
    anchors: Tensor
    observed: Tensor
    roughness: Tensor


class LocalMLP(nn.Module):
    """From both contexts and one step's own inputs, that step's quantiles. Its weights serve every horizon."""

    def __init__(self, plan: Plan, members: int, anchors: Anchors) -> None:
        super().__init__()
        self.seasonal = anchors.seasonal
        inputs = HORIZON_CONTEXT + STEP_WIDTH + 2 + ROUGHNESSES + anchors.count + anchors.seasonal
        self.input = Linear(members, inputs, plan.width)
        self.horizon = ByHorizon(members, plan.horizon, plan.width, 0.1)
        self.hidden = Linear(members, plan.width, plan.width, gain=1.4)
        self.output = Linear(members, plan.width, len(LEVELS) + anchors.count, gain=0.1)
        self.ladder = Ladder()

    def forward(self, specific: Tensor, shared: Tensor, cells: Cells, horizons: Tensor) -> Tensor:
        anchors, observed = cells.anchors, cells.observed
        middle = mean_where(anchors.detach(), observed)
        discord = (mean_where((anchors.detach() - middle).abs(), observed) + 0.02).log()
        absent = 1 - observed[..., : self.seasonal]
        hidden = self.input(specific, cells.step, cells.effect, discord / 2, cells.roughness / 2, anchors / 2, absent)
        hidden = self.hidden(hidden.add_(shared).add_(self.horizon(horizons)[:, None, None]).relu_()).relu()
        with torch.autocast(hidden.device.type, enabled=False):  # three digits are too few for the forecast itself
            offset, gaps, trust = self.output(hidden.float()).split([1, len(LEVELS) - 1, anchors.shape[-1]], -1)
            start = ((2 * trust + 30 * (observed - 1)).softmax(-1) * anchors).sum(-1, keepdim=True) + cells.effect
            # Where repeating a step or a season errs little, the corrections and the intervals start small too.
            unit = (0.7 * cells.roughness[..., :2].amin(-1, keepdim=True)).exp()
            ladder: Tensor = start + unit * self.ladder(offset, gaps)
        return ladder


class Network(nn.Module):
    """An ensemble of `members`, which share no weights."""

    def __init__(self, plan: Plan, members: int) -> None:
        super().__init__()
        self.plan, self.members = plan, members
        self.embedding = Embedding(members, plan.inputs.static_codes, EMBEDDING)
        self.static = Linear(members, plan.inputs.static + self.embedding.outputs, STEP_WIDTH + plan.width)
        self.step_mlp = StepMLP(plan, members)
        self.reader = Reader(plan, members)
        self.encoder = ENCODERS[plan.encoder](members, plan.width, plan.warmup, DROPOUT)
        self.global_mlp = GlobalMLP(plan, members)
        self.anchors = Anchors(plan)
        self.local_mlp = LocalMLP(plan, members, self.anchors)

    def forward(self, windows: Windows, prior: Prior, horizons: Tensor) -> tuple[Tensor, Scale]:
        """Quantiles [M, B, F, K, Q] at `horizons` [K], as (y − location) / spread, and each fork's scale."""
        plan, history = self.plan, History(windows, self.plan, prior)
        static = self.static(windows.static, self.embedding(windows.static_codes))[:, :, None]
        origins = history.ends - plan.context + plan.lags - 1  # the positions' places among the steps
        forks = slice(plan.warmup, None)
        targets = origins[forks, None] + plan.lead + 1 + horizons  # [F, K]
        wanted = torch.cat([origins, targets.flatten()])
        steps, effects, digests = self.step_mlp(windows, static[..., :STEP_WIDTH], wanted)
        at_origins, at_targets = steps.split([len(origins), targets.numel()], 2)

        # The lags, clear of events. The location already holds the usual effect, so effects count from that.
        lag_effects = effects[..., : -plan.reach].unfold(-1, plan.lags, plan.stride)
        lags, usual = history.lags, lag_effects[..., :1]
        if plan.inputs.events:
            usual = mean_where(lag_effects, history.seen)
            lags = lags - (lag_effects - usual) * (history.effect_unit * history.seen)
        rough = roughness(lags.detach(), history.seen, plan)

        positions = self.reader(windows, history, lags, rough, at_origins, digests[:, :, : -plan.reach])
        states = self.encoder(positions + static[..., STEP_WIDTH:])

        future = digests[:, :, plan.lags + plan.warmup * plan.stride :].unfold(2, plan.reach, plan.stride).flatten(-2)
        specific, shared = self.global_mlp(states, future, horizons)

        effect = ((pick(effects, targets) - usual[:, :, forks]) * history.effect_unit[:, :, forks])[..., None]
        anchors, observed = self.anchors(history, lags[:, :, forks], effect, horizons)
        cells = Cells(at_targets.unflatten(2, targets.shape), effect, anchors, observed, rough[:, :, forks, None])
        scale = history.scale.last(windows.forks)
        return scale.unbend(self.local_mlp(specific, shared, cells, horizons)), scale


def mean_where(values: Tensor, mask: Tensor) -> Tensor:
    return (values * mask).sum(-1, keepdim=True) / mask.sum(-1, keepdim=True).clamp(min=1)
