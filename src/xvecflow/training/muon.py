"""Muon (Jordan and others, 2024): momentum, with each matrix's update made nearly orthogonal.

Like Kaldi's natural gradient, it stops a few directions from dominating the updates. torch has a
Muon, but it works in bfloat16, which most CPUs only emulate.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from xvecflow.hardware.device import training_dtype
from xvecflow.training.step_values import Scalar

_MOMENTUM = 0.9
# The published quintic Newton-Schulz iteration.
_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
_ITERATIONS = 5
# About the size of an AdamW update, so that one learning rate serves both.
_UPDATE_RMS = 0.2
# A GPU's fastest kernels need rows that are a multiple of this long.
_ALIGNMENT = 8


class Muon:
    """A parameter with more axes, such as a convolution's, counts as a row per output."""

    def __init__(self, matrices: Mapping[str, nn.Parameter], weight_decay: float) -> None:
        self._matrices, self._weight_decay = matrices, weight_decay
        self.momenta = {name: torch.zeros_like(matrix) for name, matrix in matrices.items()}

    @torch.no_grad()
    def step(self, learning_rate: Scalar) -> None:
        """Use up the matrices' gradients, which leaves another optimiser only the rest."""
        matrices: list[Tensor] = []
        gradients, momenta = [], []
        for name, matrix in self._matrices.items():
            if matrix.grad is not None:
                # An overflow in fp16 must not stay in the momentum, and asking would wait.
                gradients.append(matrix.grad.nan_to_num_(0, 0, 0))
                momenta.append(self.momenta[name])
                matrices.append(matrix)
                matrix.grad = None
        if not matrices:
            return
        torch._foreach_lerp_(momenta, gradients, 1 - _MOMENTUM)
        torch._foreach_lerp_(gradients, momenta, _MOMENTUM)
        torch._foreach_mul_(matrices, 1 - learning_rate * self._weight_decay)
        flat, device = [each.flatten(1) for each in gradients], matrices[0].device
        if training_dtype(device) == torch.bfloat16:
            updates = orthogonalise_together(flat, torch.bfloat16)
        else:
            updates = [orthogonalise(each) for each in flat]
        rate = learning_rate * _UPDATE_RMS
        for weights, update in zip(matrices, updates, strict=True):
            size = math.sqrt(max(update.shape))
            if isinstance(rate, Tensor):
                weights.addcmul_(update.reshape(weights.shape), rate, value=-size)
            else:
                weights.sub_(update.reshape(weights.shape), alpha=rate * size)


def orthogonalise(matrix: Tensor) -> Tensor:
    """Keep the singular vectors, and bring the singular values near 1. Also takes a stack."""
    if matrix.shape[-2] > matrix.shape[-1]:
        return orthogonalise(matrix.mT).mT
    a, b, c = _COEFFICIENTS
    add_product = torch.addmm if matrix.ndim == 2 else torch.baddbmm
    matrix = matrix / (torch.linalg.matrix_norm(matrix, keepdim=True) + 1e-7)
    for _ in range(_ITERATIONS):
        gram = matrix @ matrix.mT
        matrix = add_product(matrix, add_product(gram, gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix


def orthogonalise_together(matrices: Sequence[Tensor], dtype: torch.dtype) -> list[Tensor]:
    """Stack those of one shorter side, as a GPU's time goes by the number of small products.

    The zeros that pad them stay zeros, and change nothing else.
    """
    tall = [each.shape[0] > each.shape[1] for each in matrices]
    wide = [each.T if turned else each for each, turned in zip(matrices, tall, strict=True)]
    by_rows = defaultdict(list)
    for number, each in enumerate(wide):
        by_rows[len(each)].append(number)
    for rows, numbers in by_rows.items():
        columns = math.ceil(max(wide[n].shape[1] for n in numbers) / _ALIGNMENT) * _ALIGNMENT
        stack = wide[0].new_zeros(len(numbers), rows, columns, dtype=dtype)
        for layer, number in zip(stack, numbers, strict=True):
            layer[:, : wide[number].shape[1]] = wide[number]
        for layer, number in zip(orthogonalise(stack), numbers, strict=True):
            wide[number] = layer[:, : wide[number].shape[1]]
    return [each.T if turned else each for each, turned in zip(wide, tall, strict=True)]
