"""What a pooling layer needs of each piece of a recording, so that no frame need be kept."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_array
from torch import Tensor

from xvecflow.models.xconfig.interpreter.pooling import VARIANCE_FLOOR
from xvecflow.models.xconfig.nodes import Node
from xvecflow.models.xconfig.operations import AttentivePooling

# Sums of weights within this range of exponents fit float32.
_MOST_LOG_WEIGHT = 50.0


class PieceSums:
    """Each piece's sums of weights, weighted values and weighted squares."""

    def __init__(self, node: Node, cuts: NDArray[np.int64]) -> None:
        self.node, self._cuts = node, cuts
        self._heads = node.operation.heads if isinstance(node.operation, AttentivePooling) else 1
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
            weights = (
                (scores - self._score_origin).clamp_(-_MOST_LOG_WEIGHT, _MOST_LOG_WEIGHT).exp_()
            )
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
