"""Muon for the hidden weight matrices and AdamW for the rest, with a running average of the weights.

torch.optim.Muon takes two-dimensional weights only, and ours have a leading axis of members.
"""

import copy

import torch
from torch import Tensor

from mqrnn.layers import Linear
from mqrnn.network import Network

ADAM_RATE, MUON_RATE = 7e-3, 8e-3
MOMENTUM, WEIGHT_DECAY = 0.9, 0.4
WARMUP_STEPS = 30
AVERAGING = 4  # the average at step n spans about the last n / AVERAGING steps
MIN_MUON_SIDE = 8


class Optimizer:
    """The rate stays constant and `average` does the settling, so training can stop at any step."""

    def __init__(self, network: Network) -> None:
        self.network, self.average = network, copy.deepcopy(network).eval().requires_grad_(False)
        layers = [layer for layer in network.modules() if isinstance(layer, Linear)]
        hidden = [layer.weight for layer in layers if layer is not network.local_mlp.output]
        self.momenta = {weight: torch.zeros_like(weight) for weight in hidden if min(weight.shape[1:]) >= MIN_MUON_SIDE}
        rest = [weight for weight in network.parameters() if weight not in self.momenta]
        self.adam = torch.optim.AdamW(rest, ADAM_RATE, (MOMENTUM, 0.98), weight_decay=WEIGHT_DECAY, fused=True)
        self.steps = 0

    def step(self, loss: Tensor) -> None:
        self.network.zero_grad()
        torch.autograd.backward(loss)
        self.steps += 1
        warmth = min(1.0, self.steps / WARMUP_STEPS)
        self.adam.param_groups[0]["lr"] = warmth * ADAM_RATE
        self.adam.step()
        with torch.no_grad():
            for weight, momentum in self.momenta.items():
                if weight.grad is not None:
                    momentum.lerp_(weight.grad, 1 - MOMENTUM)
                    fan_out = max(1, weight.shape[2] / weight.shape[1]) ** 0.5
                    update = _orthogonalise(weight.grad.lerp(momentum, MOMENTUM))
                    weight.mul_(1 - warmth * MUON_RATE * WEIGHT_DECAY).sub_(update, alpha=warmth * MUON_RATE * fan_out)
            share = AVERAGING / (self.steps + AVERAGING - 1)
            for mean, latest in zip(self.average.parameters(), self.network.parameters(), strict=True):
                mean.lerp_(latest, share)


def _orthogonalise(matrices: Tensor) -> Tensor:
    """Push every singular value towards 1, by the Newton–Schulz iteration of Jordan et al."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalise(matrices.mT.contiguous()).mT
    matrices = matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-12)
    for _ in range(5):
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=3.4445)
    return matrices
