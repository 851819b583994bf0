"""X-vectors of many overlapping groups of the pieces of one recording."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import cast

import numpy as np
import torch
from numpy.typing import NDArray

from xvecflow.extraction.extractor import Extractor, Floats, evaluating
from xvecflow.features.cmn import normalise_and_select
from xvecflow.models.xconfig import operations as op
from xvecflow.models.xconfig.cpu.shared_frames import PieceSums
from xvecflow.models.xconfig.interpreter.attentive_pooling import AttentivePooling
from xvecflow.models.xconfig.interpreter.network import module_name
from xvecflow.models.xconfig.locality import Locality, locality

Indexes = NDArray[np.int64]
Embed = Callable[[Sequence[Indexes]], dict[str, Floats]]

_GROUPS_PER_BLOCK = 2048
# A chunk is at least this many times the context that is computed again on each side of it.
_CHUNK_TO_REACH = 16


class PieceExtractor:
    """Runs the frame layers once for all groups where the graph allows it, and else for each.

    Shared frames have the recording's own neighbours as context, where a group alone would have
    none. A mean that the network subtracts from its input becomes one that slides over
    `mean_frames`.
    """

    def __init__(self, extractor: Extractor, mean_frames: int, share: bool = True) -> None:
        self._extractor, self._mean_frames = extractor, mean_frames
        self._locality = locality(extractor.network.graph, extractor.layers) if share else None

    @property
    def shares(self) -> bool:
        return self._locality is not None

    def prepare(self, frames: Floats, cuts: Indexes) -> Embed:
        """Piece n runs from cut n to the next. The result turns groups of pieces into x-vectors,
        a row each for every layer."""
        if self._locality is None or len(frames) < self._extractor.min_chunk:
            return partial(self._alone, frames, cuts)
        with evaluating(self._extractor.network, self._extractor.device):
            sums = self._sums(self._locality, frames, cuts)
        return partial(self._from_sums, sums, frames, cuts)

    def _alone(self, frames: Floats, cuts: Indexes, groups: Sequence[Indexes]) -> dict[str, Floats]:
        joined = (np.concatenate([frames[cuts[n] : cuts[n + 1]] for n in each]) for each in groups)
        found = list(self._extractor.extract(joined))
        return {layer: np.array([each[layer] for each in found]) for layer in found[0]}

    def _sums(self, local: Locality, frames: Floats, cuts: Indexes) -> list[PieceSums]:
        network, device = self._extractor.network, self._extractor.device
        inputs = {network.graph.input.name: frames}
        if local.mean_norms:
            every = np.ones(len(frames), dtype=bool)
            centred = normalise_and_select(frames.copy(), self._mean_frames, every)
            inputs |= {node.name: centred for node in local.mean_norms}
        sums = [PieceSums(node, cuts) for node in local.poolings]
        for start, stop in self._chunks(local, len(frames)):
            rows = slice(max(0, start - local.reach), stop + local.reach)
            known = {name: torch.tensor(x[None, rows], device=device) for name, x in inputs.items()}
            pooled = network.frames_to_pool(known, local.poolings)
            for node, values, totals in zip(local.poolings, pooled, sums, strict=True):
                times = rows.start + node.left + node.input_stride * np.arange(values.shape[1])
                kept = slice(*np.searchsorted(times, [start, stop]))
                scores = None
                if isinstance(node.operation, op.AttentivePooling):
                    module = cast(AttentivePooling, network.get_submodule(module_name(node.name)))
                    scores = module.scores(values[:, kept], None)[0]
                totals.add(times[kept], values[0, kept], scores)
        return sums

    def _chunks(self, local: Locality, frames: int) -> Iterator[tuple[int, int]]:
        size = max(self._extractor.batch_frames, _CHUNK_TO_REACH * local.reach)
        size -= size % local.stride
        # The last takes what is left over, and any values beyond the last frame.
        starts = range(0, max(1, frames - size // 2), size)
        return zip(starts, [*starts[1:], frames + local.reach], strict=True)

    def _from_sums(
        self, sums: list[PieceSums], frames: Floats, cuts: Indexes, groups: Sequence[Indexes]
    ) -> dict[str, Floats]:
        extractor, blocks = self._extractor, []
        with evaluating(extractor.network, extractor.device):
            for first in range(0, len(groups), _GROUPS_PER_BLOCK):
                block = groups[first : first + _GROUPS_PER_BLOCK]
                pooled = {each.node.name: each.pool(block).to(extractor.device) for each in sums}
                blocks.append(extractor.network.after_pooling(pooled, extractor.layers))
            layers = (torch.cat(each).cpu().numpy() for each in zip(*blocks, strict=True))
            vectors = dict(zip(extractor.layers, layers, strict=True))
        # A short group at the recording's edge may lie wholly in the network's context.
        empty = [n for n, each in enumerate(groups) if not all(s.has_frames(each) for s in sums)]
        if empty:
            for layer, rows in self._alone(frames, cuts, [groups[n] for n in empty]).items():
                vectors[layer][empty] = rows
        return vectors
