"""Running the frame layers once over a recording, and keeping only sums over its pieces."""

from collections.abc import Iterator, Sequence
from typing import cast

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_array
from torch import Tensor

from xvecflow.arrays import Float32s, Indexes
from xvecflow.features.cmn import normalise_and_select
from xvecflow.models.xconfig import operations as op
from xvecflow.models.xconfig.interpreter.network import Network
from xvecflow.models.xconfig.interpreter.pooling import AttentivePooling
from xvecflow.models.xconfig.nodes import Node, module_name
from xvecflow.models.xconfig.operations import VARIANCE_FLOOR
from xvecflow.models.xconfig.spec import Locality, locality

# Log weights are limited to this, so that the sums of their exponentials fit float32.
_MAX_LOG_WEIGHT = 50.0
# A block is at least this many times the context that is computed again on each side of it.
_BLOCK_TO_REACH = 16


class SharedFrames:
    """Implements `PooledPieces`. A window's edge frames get their context from the recording."""

    def __init__(
        self,
        network: Network,
        layers: Sequence[str],
        frames: Float32s,
        cuts: Indexes,
        mean_frames: int,
        block: int,
    ) -> None:
        local = locality(network.graph, layers)
        assert local is not None
        self._network, self._layers = network, layers
        self._device = device = network.classifier.weight.device
        self._sums = [PieceSums(node, cuts) for node in local.poolings]
        inputs = {network.graph.input.name: frames}
        if local.mean_norms:
            every = np.ones(len(frames), dtype=bool)
            centred = normalise_and_select(frames.copy(), mean_frames, every)
            inputs |= {node.name: centred for node in local.mean_norms}
        for start, stop in _blocks(local, len(frames), block):
            rows = slice(max(0, start - local.reach), stop + local.reach)
            known = {name: torch.tensor(x[None, rows], device=device) for name, x in inputs.items()}
            pooled = network.frames_to_pool(known, local.poolings)
            for node, values, totals in zip(local.poolings, pooled, self._sums, strict=True):
                times = rows.start + node.left + node.input_stride * np.arange(values.shape[1])
                kept = slice(*np.searchsorted(times, [start, stop]))
                scores = None
                if isinstance(node.operation, op.AttentivePooling):
                    module = cast(AttentivePooling, network.get_submodule(module_name(node.name)))
                    scores = module.scores(values[:, kept], None)[0]
                totals.add(times[kept], values[0, kept], scores)

    def has_frames(self, group: Indexes) -> bool:
        return all(each.has_frames(group) for each in self._sums)

    def embed(self, groups: Sequence[Indexes]) -> list[Tensor]:
        pooled = {each.node.name: each.pool(groups).to(self._device) for each in self._sums}
        return self._network.after_pooling(pooled, self._layers)


def _blocks(local: Locality, frames: int, least: int) -> Iterator[tuple[int, int]]:
    size = max(least, _BLOCK_TO_REACH * local.reach)
    size -= size % local.stride
    # The last block takes the remainder, and any outputs beyond the last input frame.
    starts = range(0, max(1, frames - size // 2), size)
    return zip(starts, [*starts[1:], frames + local.reach], strict=True)


class PieceSums:
    """Each piece's sums of weights, weighted values and weighted squares."""

    def __init__(self, node: Node, cuts: NDArray[np.int64]) -> None:
        self.node, self._cuts = node, cuts
        self._heads = node.operation.heads if isinstance(node.operation, op.AttentivePooling) else 1
        self._sums = np.zeros((len(cuts) - 1, self._heads + 2 * node.input_dim), np.float32)
        # Both come from the first frames, and keep the sums near zero, where they are precise.
        self._origin: Tensor | None = None
        self._score_origin: Tensor | None = None

    def add(self, times: NDArray[np.int64], frames: Tensor, scores: Tensor | None) -> None:
        """Add [time, dim] frames, weighted by attention's [time, head] scores if there are any."""
        if self._origin is None:
            self._origin = frames.mean(0)
            self._score_origin = None if scores is None else scores.mean(0)
        weighted = centred = frames - self._origin
        if scores is None or self._score_origin is None:
            weights = frames.new_ones(len(frames), 1)
        else:
            weights = (scores - self._score_origin).clamp_(-_MAX_LOG_WEIGHT, _MAX_LOG_WEIGHT).exp_()
            weighted = (
                torch.unflatten(centred, 1, (self._heads, -1)) * weights[:, :, None]
            ).flatten(1)
        pieces = np.searchsorted(self._cuts[1:-1], times, side="right")
        count, rows = pieces[-1] - pieces[0] + 1, torch.tensor(pieces - pieces[0]).to(frames.device)
        totals = [
            each.new_zeros(count, each.shape[1]).index_add_(0, rows, each)
            for each in (weights, weighted, weighted * centred)
        ]
        self._sums[pieces[0] : pieces[-1] + 1] += torch.cat(totals, 1).cpu().numpy()

    def has_frames(self, group: NDArray[np.int64]) -> bool:
        return bool(self._sums[group, 0].any())

    def pool(self, groups: Sequence[NDArray[np.int64]]) -> Tensor:
        """Return what the pooling gives for all the frames of each group of pieces."""
        assert self._origin is not None
        pieces, ends = np.concatenate(groups), np.cumsum([0, *map(len, groups)])
        shape = len(groups), len(self._sums)
        choice = csr_array((np.ones(len(pieces), np.float32), pieces, ends), shape)
        sums = torch.from_numpy(choice @ self._sums)
        weights, moments = sums[:, None, : self._heads, None], sums[:, self._heads :]
        mean, square = (
            (torch.unflatten(moments, 1, (2, self._heads, -1)) / weights).flatten(2).unbind(1)
        )
        deviation = (square - mean.square()).clamp_min_(VARIANCE_FLOOR).sqrt_()
        return torch.cat([mean + self._origin.cpu(), deviation], 1)[:, : self.node.dim]
