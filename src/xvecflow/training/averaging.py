"""Averaging the weights over the end of training, and recomputing batch-norm statistics."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from xvecflow.models.embedder import Embedder
from xvecflow.training.schedule import Scalar


class WeightAverage:
    """A running mean. Unlike torch's AveragedModel, it can be updated inside a CUDA graph."""

    def __init__(self, parameters: Mapping[str, nn.Parameter]) -> None:
        self._parameters = parameters
        self.means = {name: each.detach().clone() for name, each in parameters.items()}

    @torch.no_grad()
    def update(self, weight: Scalar) -> None:
        """Move the means towards the current parameters, by the fraction `weight`."""
        if isinstance(weight, Tensor) or weight:
            for name, mean in self.means.items():
                mean.lerp_(self._parameters[name], weight)

    @torch.no_grad()
    def copy_to_network(self) -> None:
        for name, mean in self.means.items():
            self._parameters[name].copy_(mean)


@torch.no_grad()
def update_batch_norms(network: Embedder, batches: Iterable[Tensor]) -> None:
    """Replace the running statistics by their plain means over batches, unless they are frozen.

    Unlike in torch's `update_bn`, dropout is off, as it is in extraction. The network is left in
    evaluation mode.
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
