"""The interface that training, extraction, diarization and export use to run any network."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Protocol, Self

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from xvecflow.arrays import Float32s
from xvecflow.models.spec import NetworkSpec

Indexes = NDArray[np.int64]


# oneDNN's cache, and that of ideep, through which torch calls it.
_CAPACITIES = ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY")


class PooledPieces(Protocol):
    """A recording whose frame layers have been run, kept as sums over its pieces."""

    def has_frames(self, group: Indexes) -> bool:
        """A short group at the recording's edge may lie wholly in the network's context."""

    def embed(self, groups: Sequence[Indexes]) -> list[Tensor]:
        """Return [groups, size] for each layer."""


class Embedder(nn.Module, ABC):
    """A network up to its classifier, whose weights are in `classifier` for a loss to use."""

    classifier: nn.Linear
    code: Path | None = None
    """The folder of the user's Python files that define the network, if there are any."""
    replayable = False
    """Whether a step is known to run the same kernels each time, as a CUDA graph needs."""

    def __init__(self, spec: NetworkSpec) -> None:
        super().__init__()
        limit_kernel_caches()
        self.spec = spec
        self.frozen: set[nn.Module] = set()

    @abstractmethod
    def forward(
        self, features: Tensor, lengths: Tensor | None = None, layers: Sequence[str] | None = None
    ) -> list[Tensor]:
        """Return the named layers, or else the classifier's input, as [batch, size].

        `features` is [batch, frames, features]. Frames past a row's length change nothing.
        """

    @abstractmethod
    def modules_of(self, part: str) -> list[nn.Module]:
        """Return what holds the weights of one of the spec's `parts`."""

    def embed_for_export(self, inputs: Tensor, layer: str) -> Tensor:
        """Return one layer's x-vectors for a batch with no padding. ONNX export traces this."""
        return self.forward(inputs, None, [layer])[0]

    def freeze(self, parts: Sequence[str], batch_norms: bool = False) -> None:
        """Keep these layers as they are in training, and perhaps all batch-norm statistics."""
        for module in (each for part in parts for each in self.modules_of(part)):
            self.frozen.update(module.requires_grad_(False).modules())
        if batch_norms:
            self.frozen.update(each for each in self.modules() if hasattr(each, "running_mean"))
        self.train(self.training)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for module in self.frozen:
            module.training = False
        return self

    def constrain(self) -> None:
        """Move the weights towards their constraints, if any. Training calls it now and then."""

    def folded(self) -> AbstractContextManager[None]:
        """Evaluate faster on a CPU, for as long as no weight changes and no gradient is needed."""
        return nullcontext()

    def in_int8(self, layers: Sequence[str]) -> Callable[[Float32s], list[Tensor]]:
        """Return a function from one chunk to [1, size] for each layer. See `spec.int8_share`."""
        raise NotImplementedError

    def pool_pieces(
        self, layers: Sequence[str], frames: Float32s, cuts: Indexes, mean_frames: int, block: int
    ) -> PooledPieces:
        """Run the frame layers over a recording, `block` frames at a time.

        See `spec.shares_frames`. Piece n runs from cut n to the next. A mean that the network
        subtracts from its input becomes one that slides over `mean_frames`.
        """
        raise NotImplementedError

    def _add_classifier(self) -> None:
        # A published model has no speakers, and torch warns of an empty layer.
        self.classifier = nn.Linear(self.spec.classifier_input, max(self.spec.classes, 1))
        # From larger random weights, training starts by collapsing the embedding to a few
        # directions, and a short schedule never recovers.
        self.classifier.weight.data *= 0.1


def limit_kernel_caches() -> None:
    """Call before the process's first such kernel runs, which is when the limits are read.

    Each cache keeps 1,024 kernels, compiled for one input length each. Strewn among the
    activations, they fragment the heap: a ResNet grows by 3 MB with every new length.
    """
    for name in _CAPACITIES:
        os.environ.setdefault(name, "32")
