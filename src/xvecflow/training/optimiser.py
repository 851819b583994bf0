"""The weight update: loss scaling, gradient clipping, and AdamW, Muon or SGD."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from xvecflow.config.training import CpuPrecision, TrainSettings
from xvecflow.hardware.device import training_dtype
from xvecflow.training.checkpoints import add_prefix, with_prefix
from xvecflow.training.schedule import Scalar

_ENCODER = "encoder.backbone."

# Muon's constants.
_MOMENTUM = 0.9
# The published quintic Newton-Schulz iteration.
_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
_ITERATIONS = 5
# About the size of an AdamW update, so that one learning rate serves both.
_UPDATE_RMS = 0.2
# A GPU's fastest kernels need rows that are a multiple of this long.
_ALIGNMENT = 8


class Optimiser:
    def __init__(
        self,
        parameters: Mapping[str, nn.Parameter],
        centres: Collection[str],
        settings: TrainSettings,
        scaler: torch.GradScaler,
    ) -> None:
        """`centres` names the parameters that hold a row per speaker, which Muon does not suit."""
        # A pretrained encoder's weights come last, in a group with its own learning rate.
        pretrained = {k: each for k, each in parameters.items() if k.startswith(_ENCODER)}
        parameters = {k: each for k, each in parameters.items() if k not in pretrained}
        tuned = {name: each for name, each in pretrained.items() if each.requires_grad}
        self._parameters, self._settings, self._scaler = parameters | tuned, settings, scaler
        groups = [{"params": list(each.values())} for each in (parameters, tuned) if each]
        self._fused = _fused_optimiser(groups, settings)
        hidden_matrices = {
            name: each
            for name, each in parameters.items()
            if settings.optimizer == "muon" and each.ndim >= 2 and name not in centres
        }
        self._muon = Muon(hidden_matrices, settings.weight_decay, settings.cpu_precision)

    def step(self, loss: Tensor, learning_rate: Scalar) -> None:
        """Backpropagate `loss` and update the weights."""
        share = self._settings.encoder.peak_lr / self._settings.lr
        for number, group in enumerate(self._fused.param_groups):
            group["lr"] = learning_rate * share if number else learning_rate
            # The fused kernels are the same either way, but torch complains if this is wrong.
            group["capturable"] = loss.is_cuda and torch.cuda.is_current_stream_capturing()
        self._fused.zero_grad()
        torch.autograd.backward(self._scaler.scale(loss))
        self._scaler.unscale_(self._fused)
        nn.utils.clip_grad_norm_(self._parameters.values(), self._settings.max_gradient_norm)
        self._muon.step(learning_rate)
        self._scaler.step(self._fused)
        self._scaler.update()

    def state(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        tensors = add_prefix("muon/", self._muon.momenta)
        for name, parameter in self._parameters.items():
            tensors |= add_prefix(f"optimiser/{name}/", self._fused.state.get(parameter, {}))
        return tensors, self._scaler.state_dict()

    def restore(self, tensors: dict[str, Tensor], scaler: dict[str, Any]) -> None:
        state = self._fused.state_dict()
        for number, name in enumerate(self._parameters):
            if moments := with_prefix(f"optimiser/{name}/", tensors):
                state["state"][number] = moments
        self._fused.load_state_dict(state)
        for name, momentum in self._muon.momenta.items():
            momentum.copy_(tensors[f"muon/{name}"])
        # The checkpoint may come from a device that did not scale its loss.
        if scaler:
            self._scaler.load_state_dict(scaler)


def _fused_optimiser(
    groups: list[dict[str, Any]], settings: TrainSettings
) -> torch.optim.Optimizer:
    """A fused optimiser skips an overflowed fp16 step without synchronising the GPU."""
    rate, decay = settings.lr, settings.weight_decay
    if settings.optimizer != "sgd":
        return torch.optim.AdamW(groups, rate, weight_decay=decay, fused=True)
    sgd = torch.optim.SGD(
        groups, rate, settings.momentum, weight_decay=decay, nesterov=True, fused=True
    )
    # Left to torch, these would stay uninitialised if the first step were skipped.
    for parameter in (each for group in groups for each in group["params"]):
        sgd.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    return sgd


class Muon:
    """Momentum, with each matrix's update made nearly orthogonal (Jordan and others, 2024).

    Like Kaldi's natural gradient, it stops a few directions from dominating the updates. torch has
    a Muon, but it works in bfloat16, which most CPUs only emulate. A parameter with more than two
    axes, such as a convolution's, is flattened to a row per output.
    """

    def __init__(
        self,
        matrices: Mapping[str, nn.Parameter],
        weight_decay: float,
        cpu_precision: CpuPrecision = "float32",
    ) -> None:
        self._matrices, self._weight_decay = matrices, weight_decay
        self._cpu_precision = cpu_precision
        self.momenta = {name: torch.zeros_like(matrix) for name, matrix in matrices.items()}

    @torch.no_grad()
    def step(self, learning_rate: Scalar) -> None:
        """Update the matrices and clear their gradients, so that AdamW then skips them."""
        matrices: list[Tensor] = []
        gradients, momenta = [], []
        for name, matrix in self._matrices.items():
            if matrix.grad is not None:
                # An fp16 overflow must not stay in the momentum, and checking for overflow would
                # synchronise the GPU.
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
        if training_dtype(device, self._cpu_precision) == torch.bfloat16:
            updates = orthogonalise_batched(flat, torch.bfloat16)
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


def orthogonalise_batched(matrices: Sequence[Tensor], dtype: torch.dtype) -> list[Tensor]:
    """Orthogonalise matrices with the same shorter side as one batch, for fewer GPU kernels.

    They are padded with zeros, which stay zero and do not affect the result.
    """
    tall = [each.shape[0] > each.shape[1] for each in matrices]
    wide = [each.T if transposed else each for each, transposed in zip(matrices, tall, strict=True)]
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
    return [each.T if transposed else each for each, transposed in zip(wide, tall, strict=True)]
