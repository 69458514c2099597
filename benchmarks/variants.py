"""The alternatives that the paper compares its design with. Each changes one part of the product's network."""

import torch
from torch import nn

from mqrnn.forks import Forks
from mqrnn.layers import Linear
from mqrnn.network import HORIZON_CONTEXT, Cells, GlobalMLP, Network
from mqrnn.quantiles import LEVELS, MEDIAN, Ladder

SCORES = torch.special.ndtri(torch.tensor(LEVELS))
LOW, HIGH = LEVELS.index(0.1), LEVELS.index(0.9)


class Cutting(Forks):
    """As many sequences, each with one origin."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.forks = 1


def _logs(ladders, scale):
    values = (scale.location[..., None] + scale.spread[..., None] * ladders).float()
    return values.sign() * values.abs().log1p()


class Gaussian(Network):
    """Its outputs are read as the mean and deviation of a Gaussian on log(y + 1)."""

    def forward(self, *arguments):
        ladders, scale = super().forward(*arguments)
        logs = _logs(ladders, scale)
        deviation = (logs[..., HIGH, None] - logs[..., LOW, None]) / (SCORES[HIGH] - SCORES[LOW]) + 1e-3
        self.moments = logs[..., MEDIAN], deviation[..., 0]
        values = (logs[..., MEDIAN, None] + deviation * SCORES).clamp(max=30).expm1()
        return ((values - scale.location[..., None]) / scale.spread[..., None]).float(), scale


class Likelihood(Forks):
    def loss(self, network):
        self.network = network
        return super().loss(network)

    def errors(self, ladders, scale, target):
        mean, deviation = self.network.moments
        return deviation.log() + ((target.nan_to_num(0).log1p().float() - mean) / deviation) ** 2 / 2


class FedBack(nn.Module):
    """The local MLP, with the context of each horizon from a GRU that reads the median of the horizon before."""

    def __init__(self, local, width):
        super().__init__()
        self.local, self.output, self.cell = local, local.output, nn.GRUCell(width + 1, HORIZON_CONTEXT)

    def forward(self, specific, shared, cells, horizons):
        state, before, ladders = specific[0, :, 0].T, torch.zeros_like(specific[0, :1, 0]), []
        parts = [part.expand(-1, -1, len(horizons), -1).split(1, 2) for part in vars(cells).values()]
        for horizon, *step in zip(horizons, *parts, strict=True):
            state = self.cell(torch.cat([shared[0, :, 0], before]).T, state)
            ladders.append(self.local(state.T[None, :, None], shared, Cells(*step), horizon[None]))
            before = ladders[-1][0, MEDIAN]
        return torch.cat(ladders, 2)


class Recurrent(Network):
    def __init__(self, plan, members):
        super().__init__(plan, members)
        self.local_mlp = FedBack(self.local_mlp, plan.local_width)


class EveryHorizon(Forks):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.horizons = self.plan.horizon


class Direct(nn.Module):
    def __init__(self, members, width):
        super().__init__()
        self.output, self.ladder = Linear(members, HORIZON_CONTEXT + width, len(LEVELS), gain=0.1), Ladder()

    def forward(self, specific, shared, cells, horizons):
        contexts = torch.cat([specific[:, :, horizons], shared.expand(-1, -1, len(horizons), -1)], 1)
        outputs = self.output.columns(contexts.flatten(2)).unflatten(2, contexts.shape[2:])
        return self.ladder(*outputs.tensor_split([1], 1))


class GlobalOnly(Network):
    """The global MLP gives the quantiles, with weights of its own for every horizon."""

    def __init__(self, plan, members):
        super().__init__(plan, members)
        self.global_mlp, self.local_mlp = GlobalMLP(plan, members, plan.horizon), Direct(members, plan.local_width)
