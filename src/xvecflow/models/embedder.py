"""The interface that training, extraction, diarization and export use to run any network."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Protocol, Self

from torch import Tensor, nn

from xvecflow.arrays import Float32s, Indexes
from xvecflow.models.spec import NetworkSpec

# oneDNN's cache, and that of ideep, through which torch calls it.
_KERNEL_CACHE_SIZES = ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY")


class PooledPieces(Protocol):
    """The sums of a recording's frame-level outputs over each of its pieces."""

    def has_frames(self, group: Indexes) -> bool:
        """Return False for a group so near the recording's edge that it has no output frame."""

    def embed(self, groups: Sequence[Indexes]) -> list[Tensor]:
        """Return [groups, size] x-vectors for each layer."""


class Embedder(nn.Module, ABC):
    """A network that computes embeddings. The loss applies its output layer, `classifier`."""

    classifier: nn.Linear
    code: Path | None = None
    """The folder of the user's Python files that define the network, if there are any."""
    replayable = False
    """Whether every training step runs the same kernels, so that a CUDA graph can replay it."""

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

    def with_embedding(self, features: Tensor) -> list[Tensor]:
        """Return the classifier's input and the default layer's x-vectors, from one pass."""
        return self.forward(features) * 2

    @abstractmethod
    def modules_of(self, part: str) -> list[nn.Module]:
        """Return the modules that hold the weights of one of the spec's `parts`."""

    def embed_for_export(self, inputs: Tensor, layer: str) -> Tensor:
        """Return one layer's x-vectors for a batch with no padding. ONNX export traces this."""
        return self.forward(inputs, None, [layer])[0]

    def freeze(self, parts: Sequence[str], batch_norms: bool = False) -> None:
        """Stop training these layers. With `batch_norms`, also freeze all batch-norm statistics."""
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
        """Move the weights towards their constraints, if any. Training calls it every few steps."""

    def folded(self) -> AbstractContextManager[None]:
        """Return a context for faster inference on a CPU, in which the weights must not change."""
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
    """Limit oneDNN's kernel caches. The limits are read when the first kernel runs.

    By default each cache keeps 1,024 kernels, each compiled for one input length. They fragment the
    heap, so that a ResNet grows by 3 MB with every new length.
    """
    for name in _KERNEL_CACHE_SIZES:
        os.environ.setdefault(name, "32")
