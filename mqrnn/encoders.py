"""The causal encoders. Each maps [M, B, P, W] to a state for every position after the first WARMUP."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from mqrnn.layers import Linear

DILATIONS = (1, 2, 4)
WARMUP = sum(DILATIONS)


class WaveNet(nn.Module):
    """Gated dilated convolutions: the paper's MQ-CNN. There is no padding, so each layer shortens the window."""

    def __init__(self, members: int, width: int, dropout: float) -> None:
        super().__init__()
        self.convolutions = nn.ModuleList(Linear(members, 2 * width, width // 2 * 2) for _ in DILATIONS)
        self.residuals = nn.ModuleList(Linear(members, width // 2, width, gain=0.5) for _ in DILATIONS)
        self.dropout = nn.Dropout(dropout)

    def forward(self, states: Tensor) -> Tensor:
        for dilation, convolution, residual in zip(DILATIONS, self.convolutions, self.residuals, strict=True):
            normed = functional.rms_norm(states, states.shape[-1:])
            gated = functional.glu(convolution(normed[:, :, dilation:], normed[:, :, :-dilation]))
            states = states[:, :, dilation:] + residual(self.dropout(gated))
        return states


class LSTM(nn.Module):
    """The paper's plain MQ-RNN. torch's own LSTM has no axis for members."""

    def __init__(self, members: int, width: int, dropout: float) -> None:
        super().__init__()
        self.input = Linear(members, width, 4 * width)
        self.recurrent = Linear(members, width, 4 * width, gain=0.5)
        self.residual = Linear(members, width, width)
        self.dropout = nn.Dropout(dropout)

    def forward(self, states: Tensor) -> Tensor:
        hidden = cell = torch.zeros_like(states[:, :, 0])
        outputs = []
        for gates in self.input(functional.rms_norm(states, states.shape[-1:])).unbind(2):
            forget, enter, leave, candidate = (gates + self.recurrent(hidden)).chunk(4, -1)
            cell = (forget + 1).sigmoid() * cell + enter.sigmoid() * candidate.tanh()
            hidden = leave.sigmoid() * cell.tanh()
            outputs.append(hidden)
        change: Tensor = self.residual(self.dropout(torch.stack(outputs[WARMUP:], 2)))
        return states[:, :, WARMUP:] + change


ENCODERS = {"wavenet": WaveNet, "lstm": LSTM}
