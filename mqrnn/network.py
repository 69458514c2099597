"""The network of Wen et al.: an encoder, a global MLP and a local MLP. The axes are named in panel.py.

Two parts are ours. A step MLP estimates the effect of each step's known inputs, which is taken out of the history and
added to the forecast, so that last week's promotion is not read as a higher level. And the median starts from a
weighted mean of anchors, such as last season's value.
"""

import torch
from torch import Tensor, nn

from mqrnn.anchors import Anchors
from mqrnn.encoders import ENCODERS, WARMUP
from mqrnn.history import SUMMARIES, History, Scale, block_edges, pick
from mqrnn.layers import Embedding, Linear
from mqrnn.plan import Plan
from mqrnn.prior import Prior
from mqrnn.quantiles import LEVELS, Ladder
from mqrnn.windows import Windows

EMBEDDING = 8
STEP_WIDTH = 32
HORIZON_CONTEXT = 16
DIGEST = 3  # channels that sum up a step's covariates, where many steps are read at once
RECENT = 24  # steps whose covariates and masks a position reads one by one
DROPOUT, LAG_NOISE = 0.15, 0.15


class StepMLP(nn.Module):
    """Reads each step's known inputs once, however many forks look at that step."""

    sight: Tensor

    def __init__(self, plan: Plan, members: int) -> None:
        super().__init__()
        inputs = plan.inputs
        self.embedding = Embedding(members, inputs.known_codes, EMBEDDING)
        self.hidden = Linear(members, inputs.calendar + inputs.known + self.embedding.outputs, STEP_WIDTH, gain=1.4)
        self.output = Linear(members, STEP_WIDTH, 1 + DIGEST, gain=0.3) if inputs.events else None
        # The time of year can teach a season or memorise an accident, so only every other member sees it.
        sight = torch.ones(members, 1, 1, inputs.calendar)
        sight[1::2, ..., inputs.calendar - inputs.slow_cycles :] = 0
        self.register_buffer("sight", sight, persistent=False)

    def forward(self, windows: Windows, static: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each step's state [M, B, L, STEP_WIDTH], effect on the target [M, B, L] and digest [M, B, L, DIGEST or 0]."""
        hidden = self.hidden(windows.calendar * self.sight, windows.known, self.embedding(windows.known_codes))
        states = (hidden + static).relu()
        output = self.output(states).float() if self.output else states.new_zeros(*states.shape[:-1], 1).float()
        return states, output[..., 0], output[..., 1:]


class GlobalMLP(nn.Module):
    """From the encoder's state and the known inputs of all horizons, a context for each horizon and one for all."""

    def __init__(self, plan: Plan, members: int) -> None:
        super().__init__()
        width = plan.width
        self.hidden = Linear(members, width + plan.reach * DIGEST * plan.inputs.events, 2 * width, gain=1.4)
        self.residual = Linear(members, 2 * width, width, gain=0.5)
        self.shared = Linear(members, width, width, gain=0.5)
        self.specific = nn.Parameter(torch.randn(members, plan.horizon, HORIZON_CONTEXT, width) * 0.5 / width**0.5)
        self.dropout = nn.Dropout(DROPOUT)

    def forward(self, states: Tensor, future: Tensor, horizons: Tensor) -> tuple[Tensor, Tensor]:
        """c_k [M, B, F, K, HORIZON_CONTEXT] and c_a [M, B, F, 1, W]."""
        states = self.dropout(states + self.residual(self.dropout(self.hidden(states, future).relu())))
        specific = states.flatten(1, 2) @ self.specific.index_select(1, horizons).flatten(1, 2).mT
        return specific.view(*states.shape[:3], len(horizons), -1), self.shared(states)[..., None, :]


class LocalMLP(nn.Module):
    """From both contexts and one step's own inputs, that step's quantiles. Its weights serve every horizon."""

    def __init__(self, plan: Plan, members: int, anchors: Anchors) -> None:
        super().__init__()
        self.seasonal = anchors.seasonal
        self.input = Linear(members, HORIZON_CONTEXT + STEP_WIDTH + 1 + anchors.count + anchors.seasonal, plan.width)
        self.horizon = nn.Parameter(torch.randn(members, 1, 1, plan.horizon, plan.width) * 0.1)
        self.hidden = Linear(members, plan.width, plan.width, gain=1.4)
        self.output = Linear(members, plan.width, len(LEVELS) + anchors.count, gain=0.1)
        self.ladder = Ladder()

    def forward(
        self,
        contexts: tuple[Tensor, Tensor],
        step: Tensor,
        effect: Tensor,
        anchors: tuple[Tensor, Tensor],
        horizons: Tensor,
    ) -> Tensor:
        (specific, shared), (values, observed) = contexts, anchors
        hidden = self.input(specific, step, effect, 0.5 * values, 1 - observed[..., : self.seasonal])
        hidden = self.hidden((hidden + shared + self.horizon.index_select(3, horizons)).relu_()).relu()
        with torch.autocast(hidden.device.type, enabled=False):  # three digits are too few for the forecast itself
            offset, gaps, trust = self.output(hidden.float()).split([1, len(LEVELS) - 1, values.shape[-1]], -1)
            weights = (2 * trust + 30 * (observed - 1)).softmax(-1)
            ladder: Tensor = self.ladder((weights * values).sum(-1, keepdim=True) + offset + effect, gaps)
        return ladder


class Network(nn.Module):
    """An ensemble of `members`, which share no weights."""

    def __init__(self, plan: Plan, members: int) -> None:
        super().__init__()
        self.plan, self.members, self.recent = plan, members, min(RECENT, plan.lags)
        inputs = plan.inputs
        self.static_embedding = Embedding(members, inputs.static_codes, EMBEDDING)
        self.static = Linear(members, inputs.static + self.static_embedding.outputs, STEP_WIDTH + plan.width)
        self.step_mlp = StepMLP(plan, members)
        self.past_embedding = Embedding(members, inputs.past_codes, EMBEDDING)
        past = inputs.past + self.past_embedding.outputs
        self.past = Linear(members, past, DIGEST) if past else None

        recent = self.recent * (1 + DIGEST * (inputs.events + bool(past)))
        blocks = 2 * (len(block_edges(plan)) - 1)
        self.input = Linear(members, plan.lags + recent + blocks + SUMMARIES + STEP_WIDTH, plan.width)
        self.encoder = ENCODERS[plan.encoder](members, plan.width, DROPOUT)
        self.global_mlp = GlobalMLP(plan, members)
        self.anchors = Anchors(plan)
        self.local_mlp = LocalMLP(plan, members, self.anchors)

    def forward(self, windows: Windows, prior: Prior, horizons: Tensor) -> tuple[Tensor, Scale]:
        """Quantiles [M, B, F, K, Q] at `horizons` [K], as (y − location) / spread, and each fork's scale."""
        plan, history = self.plan, History(windows, self.plan, prior)
        static = self.static(windows.static, self.static_embedding(windows.static_codes))[:, :, None]
        steps, effects, digests = self.step_mlp(windows, static[..., :STEP_WIDTH])
        origins = history.ends - plan.context + plan.lags - 1  # the positions' places among the steps

        lag_effects = effects[..., : -plan.reach].unfold(-1, plan.lags, plan.stride)
        lags, usual = history.lags.expand_as(lag_effects), lag_effects[..., :1]
        if plan.inputs.events:
            usual = (lag_effects * history.seen).sum(-1, True) / history.seen.sum(-1, True).clamp(min=1)
            lags = lags - (lag_effects - usual) * (history.effect_unit * history.seen)

        recent = digests[:, :, : -plan.reach]
        if self.past:
            recent = torch.cat([recent, self.past(windows.past, self.past_embedding(windows.past_codes))], -1)
        positions = self.input(
            0.5 * (lags + LAG_NOISE * torch.randn_like(lags) if self.training else lags),
            1 - history.seen[..., -self.recent :],
            history.blocks,
            history.summaries,
            steps.index_select(2, origins),
            recent[:, :, plan.lags - self.recent :].unfold(2, self.recent, plan.stride).flatten(-2),
        )
        states = self.encoder(positions + static[..., STEP_WIDTH:])

        future = digests[:, :, plan.lags + WARMUP * plan.stride :].unfold(2, plan.reach, plan.stride).flatten(-2)
        contexts = self.global_mlp(states, future, horizons)

        targets = origins[WARMUP:, None] + plan.lead + 1 + horizons  # [F, K]
        step = steps.index_select(2, targets.flatten()).unflatten(2, targets.shape)
        effect = ((pick(effects, targets) - usual[:, :, WARMUP:]) * history.effect_unit[:, :, WARMUP:])[..., None]
        anchors = self.anchors(history, lags[:, :, WARMUP:], effect, horizons)
        scale = history.scale.last(windows.forks)
        return scale.unbend(self.local_mlp(contexts, step, effect, anchors, horizons)), scale
