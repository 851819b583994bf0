"""Muon (Jordan and others, 2024): momentum, with each matrix's update made nearly orthogonal.

Like Kaldi's natural gradient, it stops a few directions from dominating the updates. torch has a
Muon, but it works in bfloat16, which most CPUs only emulate.
"""

import math
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from xvecflow.training.step_values import Scalar

_MOMENTUM = 0.9
# The published quintic Newton-Schulz iteration.
_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
_ITERATIONS = 5
# About the size of an AdamW update, so that one learning rate serves both.
_UPDATE_RMS = 0.2


class Muon:
    """A parameter with more axes, such as a convolution's, counts as a row per output."""

    def __init__(self, matrices: Mapping[str, nn.Parameter], weight_decay: float) -> None:
        self._matrices, self._weight_decay = matrices, weight_decay
        self.momenta = {name: torch.zeros_like(matrix) for name, matrix in matrices.items()}

    @torch.no_grad()
    def step(self, learning_rate: Scalar) -> None:
        """Use up the matrices' gradients, which leaves another optimiser only the rest."""
        for name, matrix in self._matrices.items():
            if matrix.grad is None:
                continue
            # An overflow in fp16 must not stay in the momentum, and asking would wait for the GPU.
            gradient, matrix.grad = matrix.grad.nan_to_num_(0, 0, 0), None
            momentum = self.momenta[name].lerp_(gradient, 1 - _MOMENTUM)
            update = orthogonalise(gradient.lerp_(momentum, _MOMENTUM).flatten(1))
            length = learning_rate * _UPDATE_RMS * math.sqrt(max(update.shape))
            matrix.mul_(1 - learning_rate * self._weight_decay)
            if isinstance(length, Tensor):
                matrix.addcmul_(update.reshape(matrix.shape), length, value=-1)
            else:
                matrix.sub_(update.reshape(matrix.shape), alpha=length)


def orthogonalise(matrix: Tensor) -> Tensor:
    """Keep the singular vectors, and bring the singular values near 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalise(matrix.T).T
    a, b, c = _COEFFICIENTS
    matrix = matrix / (torch.linalg.matrix_norm(matrix) + 1e-7)
    for _ in range(_ITERATIONS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix
