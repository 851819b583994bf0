"""Average-linkage clustering, as Kaldi's agglomerative-cluster does it."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xvecflow.backend.backend import Backend

_ROWS_PER_BLOCK = 1024


class Cluster(NamedTuple):
    """A threshold leaves this cluster standing if `absorbed < threshold <= formed`."""

    members: NDArray[np.bool_]
    formed: float
    absorbed: float


@dataclass(frozen=True)
class Tree:
    pairs: NDArray[np.int64]
    """For each merge, best first: the first member of each of the two clusters, in order."""
    scores: NDArray[np.float64]
    """The mean score between those clusters."""

    def __len__(self) -> int:
        return len(self.scores) + 1

    def count_at(self, threshold: float) -> int:
        return 1 + int(np.count_nonzero(self.scores < threshold))

    def labels(self, count: int) -> NDArray[np.int64]:
        """Number `count` clusters, or as many as there are members, in order of appearance."""
        return np.unique(self._first_members(count), return_inverse=True)[1]

    def candidates(self, most: int) -> list[Cluster]:
        """Return each distinct cluster of the cuts into 1 to `most`, of which there are 2 x most
        - 1. The whole comes last. Those of the finest cut count as formed at any threshold."""
        count = min(most, len(self))
        firsts, done = self._first_members(count), len(self) - count
        standing = {int(first): (firsts == first, np.inf) for first in np.unique(firsts)}
        clusters = []
        for pair, score in zip(self.pairs[done:], self.scores[done:].tolist(), strict=True):
            # Among tied merges, a pair's first member may already belong to another cluster.
            first, second = sorted(firsts[pair].tolist())
            parts = [Cluster(*standing.pop(each), score) for each in (first, second)]
            standing[first] = parts[0].members | parts[1].members, score
            firsts[parts[1].members] = first
            clusters += parts
        return [*clusters, Cluster(*standing[0], -np.inf)]

    def _first_members(self, count: int) -> NDArray[np.int64]:
        firsts = np.arange(len(self))
        kept, absorbed = self.pairs[: max(0, len(self) - count)].T
        firsts[absorbed] = kept
        while not np.array_equal(firsts, further := firsts[firsts]):
            firsts = further
        return firsts


def link(scores: NDArray[np.floating[Any]], sizes: NDArray[np.int64] | None = None) -> Tree:
    """Cluster by a symmetric matrix of scores, which is overwritten. A row may stand for a
    cluster of several, as `sizes` says.

    This follows chains of nearest neighbours in place, where scipy would hold the matrix twice
    in double precision.
    """
    size = len(scores)
    np.fill_diagonal(scores, -np.inf)
    members = np.ones(size) if sizes is None else sizes.astype(np.float64)
    gone = np.zeros(size, scores.dtype)
    pairs: list[tuple[int, int]] = []
    merged_at, chain = [], [0]
    while len(pairs) < size - 1:
        row = scores[chain[-1]] + gone
        nearest = int(row.argmax())
        if len(chain) == 1 or row[nearest] > row[chain[-2]]:
            chain.append(nearest)
            continue
        kept, absorbed = sorted(chain[-2:])
        pairs.append((kept, absorbed))
        merged_at.append(row[chain[-2]])
        total = members[kept] + members[absorbed]
        means = (members[kept] * scores[kept] + members[absorbed] * scores[absorbed]) / total
        scores[kept] = scores[:, kept] = means
        members[kept], gone[absorbed] = total, -np.inf
        chain = chain[:-2] or [0]
    heights = np.array(merged_at, dtype=np.float64)
    order = np.argsort(-heights, kind="stable")
    return Tree(np.array(pairs, dtype=np.int64).reshape(-1, 2)[order], heights[order])


def pair_scores(backend: Backend, vectors: NDArray[np.float32]) -> NDArray[np.float32]:
    """Score all pairs, without a cohort, in 4 bytes each. The result is exactly symmetric."""
    backend, size = backend.without_cohort(), len(vectors)
    scores = np.empty((size, size), np.float32)
    for start in range(0, size, _ROWS_PER_BLOCK):
        rows = slice(start, start + _ROWS_PER_BLOCK)
        count = len(vectors[rows])
        block = backend.score_matrix(vectors[rows], np.ones(count), vectors[start:])
        block[:, :count] = (block[:, :count] + block[:, :count].T) / 2
        scores[rows, start:], scores[start:, rows] = block, block.T
    return scores
