"""X-vectors of many overlapping groups of the pieces of one recording."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch

from xvecflow.arrays import Float32s
from xvecflow.extraction.extractor import Extractor, evaluating
from xvecflow.models.embedder import Indexes, PooledPieces

Embed = Callable[[Sequence[Indexes]], dict[str, Float32s]]

_GROUPS_PER_BLOCK = 2048


class PieceExtractor:
    """Runs the frame layers once for all groups where the network allows it, and else for each.

    `mean_frames` is as for `Embedder.pool_pieces`.
    """

    def __init__(self, extractor: Extractor, mean_frames: int, share: bool = True) -> None:
        self._extractor, self._mean_frames = extractor, mean_frames
        self.shares = share and extractor.network.spec.shares_frames(extractor.layers)

    def prepare(self, frames: Float32s, cuts: Indexes) -> Embed:
        """Piece n runs from cut n to the next. The result turns groups of pieces into x-vectors,
        a row each for every layer."""
        extractor = self._extractor
        if not self.shares or len(frames) < extractor.min_chunk:
            return partial(self._alone, frames, cuts)
        with evaluating(extractor.network, extractor.device):
            pooled = extractor.network.pool_pieces(
                extractor.layers, frames, cuts, self._mean_frames, extractor.batch_frames
            )
        return partial(self._shared, pooled, frames, cuts)

    def _alone(
        self, frames: Float32s, cuts: Indexes, groups: Sequence[Indexes]
    ) -> dict[str, Float32s]:
        joined = (np.concatenate([frames[cuts[n] : cuts[n + 1]] for n in each]) for each in groups)
        found = list(self._extractor.extract(joined))
        return {layer: np.array([each[layer] for each in found]) for layer in found[0]}

    def _shared(
        self, pooled: PooledPieces, frames: Float32s, cuts: Indexes, groups: Sequence[Indexes]
    ) -> dict[str, Float32s]:
        extractor, firsts = self._extractor, range(0, len(groups), _GROUPS_PER_BLOCK)
        with evaluating(extractor.network, extractor.device):
            blocks = [pooled.embed(groups[first : first + _GROUPS_PER_BLOCK]) for first in firsts]
            layers = (torch.cat(each).cpu().numpy() for each in zip(*blocks, strict=True))
            vectors = dict(zip(extractor.layers, layers, strict=True))
        if empty := [n for n, each in enumerate(groups) if not pooled.has_frames(each)]:
            for layer, rows in self._alone(frames, cuts, [groups[n] for n in empty]).items():
                vectors[layer][empty] = rows
        return vectors
