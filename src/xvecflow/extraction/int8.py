"""Extraction on a CPU with the dense frame layers in 8-bit integers."""

from collections.abc import Sequence

import numpy as np
import torch

from xvecflow.arrays import Float32s
from xvecflow.extraction.extractor import Extractor
from xvecflow.models.embedder import Embedder


class Int8Extractor(Extractor):
    """A layer's input is scaled by its own range, so each chunk runs alone."""

    def __init__(
        self, network: Embedder, layers: Sequence[str], min_chunk: int = 25, max_chunk: int = 10000
    ) -> None:
        super().__init__(network, layers, torch.device("cpu"), min_chunk, max_chunk)
        self._rounded = network.in_int8(layers)

    def _run(self, longest_first: Sequence[Float32s]) -> list[torch.Tensor]:
        found = map(self._rounded, longest_first)
        return [torch.from_numpy(np.concatenate(layer)) for layer in zip(*found, strict=True)]
