"""The causal encoders. Each maps [M, B, P, W] to a state for every position after the first `warmup`."""

from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from mqrnn.layers import Dropout, Linear

DILATIONS = (1, 2)  # few, since every position reads its lags


class Encoder(nn.Module):
    reads_lags: ClassVar[bool]  # otherwise a position is a single step, and sees that step's target alone

    def __init__(self, members: int, width: int, warmup: int, dropout: float) -> None:
        super().__init__()
        self.warmup, self.dropout = warmup, Dropout(dropout)


class WaveNet(Encoder):
    """Gated dilated convolutions: the paper's MQ-CNN. There is no padding, so each layer shortens the window."""

    reads_lags = True

    def __init__(self, members: int, width: int, warmup: int, dropout: float) -> None:
        super().__init__(members, width, warmup, dropout)
        self.convolutions = nn.ModuleList(Linear(members, 2 * width, width // 2 * 2) for _ in DILATIONS)
        self.residuals = nn.ModuleList(Linear(members, width // 2, width, gain=0.5) for _ in DILATIONS)

    def forward(self, states: Tensor) -> Tensor:
        for dilation, convolution, residual in zip(DILATIONS, self.convolutions, self.residuals, strict=True):
            normed = functional.rms_norm(states, states.shape[-1:])
            gated = functional.glu(convolution(torch.cat([normed[:, :, dilation:], normed[:, :, :-dilation]], -1)))
            states = states[:, :, dilation:] + residual(self.dropout(gated))
        return states


class LSTM(Encoder):
    """The paper's plain MQ-RNN."""

    reads_lags = False
    cell: ClassVar[type[nn.LSTM | nn.GRU]] = nn.LSTM
    skips: ClassVar[bool] = False

    def __init__(self, members: int, width: int, warmup: int, dropout: float) -> None:
        super().__init__(members, width, warmup, dropout)
        self.depth = 1 + warmup * self.skips
        self.cells = nn.ModuleList(self.cell(width, width // 2, batch_first=True) for _ in range(members))
        self.residual = Linear(members, self.depth * (width // 2), width)

    def forward(self, states: Tensor) -> Tensor:
        normed = functional.rms_norm(states, states.shape[-1:]).float()
        with torch.autocast(states.device.type, enabled=False):  # rounding errors would add up along the window
            hidden = torch.stack([cell(member)[0] for cell, member in zip(self.cells, normed, strict=True)])
        recent = self.dropout(hidden)[:, :, self.warmup + 1 - self.depth :].unfold(2, self.depth, 1).flatten(-2)
        change: Tensor = self.residual(recent)
        return states[:, :, self.warmup :] + change


class GRU(LSTM):
    cell = nn.GRU


class NARX(LSTM):
    """An LSTM, then one linear map over its last states."""

    skips = True


class Lag(LSTM):
    """An LSTM that reads the lags beside each target."""

    reads_lags = True


ENCODERS: dict[str, type[Encoder]] = {"wavenet": WaveNet, "lag": Lag, "lstm": LSTM, "gru": GRU, "narx": NARX}
