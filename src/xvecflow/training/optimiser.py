"""From a loss to new weights: scaling, clipping, and AdamW, Muon or SGD."""

from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from xvecflow.config.training import TrainSettings
from xvecflow.training.checkpoints import named_under, under
from xvecflow.training.muon import Muon
from xvecflow.training.step_values import Scalar


class Optimiser:
    def __init__(
        self,
        parameters: Mapping[str, nn.Parameter],
        centres: Collection[str],
        settings: TrainSettings,
        scaler: torch.GradScaler,
    ) -> None:
        """`centres` names the parameters that hold a row per speaker, which Muon does not suit."""
        self._parameters, self._settings, self._scaler = parameters, settings, scaler
        self._torch = _fused_optimiser(list(parameters.values()), settings)
        hidden_matrices = {
            name: each
            for name, each in parameters.items()
            if settings.optimizer == "muon" and each.ndim >= 2 and name not in centres
        }
        self._muon = Muon(hidden_matrices, settings.weight_decay)

    def descend(self, loss: Tensor, learning_rate: Scalar) -> None:
        for group in self._torch.param_groups:
            group["lr"] = learning_rate
            # The fused kernels are the same either way, but torch objects to each mismatch.
            group["capturable"] = loss.is_cuda and torch.cuda.is_current_stream_capturing()
        self._torch.zero_grad()
        torch.autograd.backward(self._scaler.scale(loss))
        self._scaler.unscale_(self._torch)
        nn.utils.clip_grad_norm_(self._parameters.values(), self._settings.max_gradient_norm)
        self._muon.step(learning_rate)
        self._scaler.step(self._torch)
        self._scaler.update()

    def state(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        tensors = named_under("muon/", self._muon.momenta)
        for name, parameter in self._parameters.items():
            tensors |= named_under(f"optimiser/{name}/", self._torch.state.get(parameter, {}))
        return tensors, self._scaler.state_dict()

    def restore(self, tensors: dict[str, Tensor], scaler: dict[str, Any]) -> None:
        state = self._torch.state_dict()
        for number, name in enumerate(self._parameters):
            if moments := under(f"optimiser/{name}/", tensors):
                state["state"][number] = moments
        self._torch.load_state_dict(state)
        for name, momentum in self._muon.momenta.items():
            momentum.copy_(tensors[f"muon/{name}"])
        # A run may go on from a device that did not scale its loss.
        if scaler:
            self._scaler.load_state_dict(scaler)


def _fused_optimiser(
    parameters: list[nn.Parameter], settings: TrainSettings
) -> torch.optim.Optimizer:
    """A fused optimiser skips an overflowed fp16 step without asking the host."""
    rate, decay = settings.lr, settings.weight_decay
    if settings.optimizer != "sgd":
        return torch.optim.AdamW(parameters, rate, weight_decay=decay, fused=True)
    sgd = torch.optim.SGD(
        parameters, rate, settings.momentum, weight_decay=decay, nesterov=True, fused=True
    )
    # Left to torch, these would stay uninitialised if the first step were skipped.
    for parameter in parameters:
        sgd.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    return sgd
