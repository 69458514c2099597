"""Muon for the hidden weight matrices and AdamW for the rest, with a running average of the weights.

torch.optim.Muon takes two-dimensional weights only, and ours have a leading axis of members.
"""

import copy

import torch
from torch import Tensor

from mqrnn import ranks
from mqrnn.layers import Linear
from mqrnn.network import Network

ADAM_RATE, MUON_RATE = 7e-3, 8e-3
MOMENTUM, WEIGHT_DECAY = 0.9, 0.4
WARMUP_STEPS = 30
AVERAGING = 4  # the average at step n spans about the last n / AVERAGING steps
MIN_MUON_SIDE = 8
# Three steps of the Newton–Schulz iteration, steep at first, train as well as the usual five.
NEWTON_SCHULZ = ((4.0848, -6.8946, 2.927), (3.7418, -5.5913, 2.3037), (2.8769, -3.1427, 1.2046))


class Optimizer:
    """`average` does the settling, so that a network can be judged at any step.

    `update` reads nothing from the host, so a GPU can replay it.
    """

    def __init__(self, network: Network) -> None:
        self.network, self.average = network, copy.deepcopy(network).eval().requires_grad_(False)
        layers = [layer for layer in network.modules() if isinstance(layer, Linear)]
        hidden = [layer.weight for layer in layers if layer is not network.local_mlp.output]
        self.momenta = {weight: torch.zeros_like(weight) for weight in hidden if min(weight.shape[1:]) >= MIN_MUON_SIDE}
        rest = [weight for weight in network.parameters() if weight not in self.momenta]
        self.rate, self.share = hidden[0].new_zeros(()), hidden[0].new_zeros(())
        self.adam = torch.optim.AdamW(
            rest, self.rate, (MOMENTUM, 0.98), weight_decay=WEIGHT_DECAY, fused=True, capturable=self.rate.is_cuda
        )
        for weight in rest:
            moments = {name: torch.zeros_like(weight) for name in ("exp_avg", "exp_avg_sq")}
            self.adam.state[weight] = moments | {"step": weight.new_zeros(())}
        self.steps = 0

    def advance(self, pace: float = 1.0, warmup: int = WARMUP_STEPS) -> None:
        """Count a step, and set its learning rate to `pace` times the full one."""
        self.steps += 1
        self.rate.fill_(ADAM_RATE * pace * min(1.0, self.steps / warmup))
        self.share.fill_(AVERAGING / (self.steps + AVERAGING - 1))

    def update(self, loss: Tensor) -> None:
        self.network.zero_grad()
        torch.autograd.backward(loss)
        ranks.average([weight.grad for weight in self.network.parameters() if weight.grad is not None])
        self.adam.step()
        with torch.no_grad():
            rate = self.rate * (MUON_RATE / ADAM_RATE)
            kept = 1 - WEIGHT_DECAY * rate
            for weight, momentum in self.momenta.items():
                if weight.grad is not None:
                    momentum.lerp_(weight.grad, 1 - MOMENTUM)
                    fan_out = max(1, weight.shape[2] / weight.shape[1]) ** 0.5
                    direction = _orthogonalise(weight.grad.lerp(momentum, MOMENTUM))
                    weight.mul_(kept).addcmul_(direction, rate, value=-fan_out)
            for mean, latest in zip(self.average.parameters(), self.network.parameters(), strict=True):
                mean.lerp_(latest, self.share)

    def state(self) -> list[Tensor]:
        """All that a later step depends on, besides `steps`."""
        moments = [tensor for state in self.adam.state.values() for tensor in state.values()]
        return [*self.network.parameters(), *self.average.parameters(), *self.momenta.values(), *moments]


def _orthogonalise(matrices: Tensor) -> Tensor:
    """Push every singular value towards 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalise(matrices.mT.contiguous()).mT
    matrices = matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-12)
    for linear, cubic, quintic in NEWTON_SCHULZ:
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=linear)
    return matrices
