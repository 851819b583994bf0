"""The mean of the weights over the end of training, and batch-norm statistics to suit it."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from xvecflow.models.embedder import Embedder
from xvecflow.training.step_values import Scalar


class Average:
    def __init__(self, parameters: Mapping[str, nn.Parameter]) -> None:
        self._parameters = parameters
        self.means = {name: each.detach().clone() for name, each in parameters.items()}

    @torch.no_grad()
    def add(self, weight: Scalar) -> None:
        if isinstance(weight, Tensor) or weight:
            for name, mean in self.means.items():
                mean.lerp_(self._parameters[name], weight)

    @torch.no_grad()
    def adopt(self) -> None:
        for name, mean in self.means.items():
            self._parameters[name].copy_(mean)


@torch.no_grad()
def measure_batch_norms(network: Embedder, batches: Iterable[Tensor]) -> None:
    """Replace the running statistics by their plain means over batches, unless they are frozen.

    Dropout is off, as it will be in use. The network is left in evaluation mode.
    """
    norms: list[Any] = [
        each
        for each in network.modules()
        if hasattr(each, "running_mean") and each not in network.frozen
    ]
    momenta = [norm.momentum for norm in norms]
    network.eval()
    for count, features in enumerate(batches if norms else (), 1):
        for norm in norms:
            norm.training, norm.momentum = True, 1 / count
        network(features)
    for norm, momentum in zip(norms, momenta, strict=True):
        norm.training, norm.momentum = False, momentum
