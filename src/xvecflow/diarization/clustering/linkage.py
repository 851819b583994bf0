"""Average-linkage clustering, as Kaldi's agglomerative-cluster does it.

A long recording is clustered in stages, in time that grows in proportion to its length. First the
windows of each block are gathered into small groups of one voice. The groups of all blocks are
then clustered together, so a speaker has one name throughout.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xvecflow.arrays import Float64s
from xvecflow.backend.backend import Backend
from xvecflow.backend.steps import apply_steps
from xvecflow.diarization.clustering.labels import (
    Labels,
    Vectors,
    blocks,
    directions,
    in_order,
    means_of,
    members_of,
)

_ROWS_PER_BLOCK = 1024

MOST_AT_ONCE = 4000
"""The most windows that are clustered in one stage, which by default is 50 minutes of speech. Their
score matrix takes 64 MB."""

_ROWS_PER_BLOCK = 1500
# A block keeps far more groups than it has speakers. If that leaves too many, another pass follows.
_MOST_ROWS_PER_GROUP = 16


class Cluster(NamedTuple):
    """A node of the tree. It is a cluster at any threshold where `absorbed < threshold <=
    formed`."""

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
        """Return the distinct clusters of all cuts of the tree into 1 to `most` clusters.

        There are 2 x most - 1 of them, and the whole recording comes last. The clusters of the
        finest cut count as formed at any threshold.
        """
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


def link_vectors(backend: Backend, vectors: Vectors, most: int = MOST_AT_ONCE) -> Tree:
    """Cluster by average linkage. More than `most` rows are first gathered into groups."""
    if len(vectors) <= most:
        return link(pair_scores(backend, vectors))
    groups = group_similar(backend, vectors, most)
    above, members = link_groups(backend, vectors, groups), members_of(groups)
    first_merge = np.full(len(members), -np.inf)
    np.maximum.at(first_merge, above.pairs, above.scores[:, None])
    # Outliers also end up in a group. A threshold must split that, or it would become a speaker.
    joins = np.empty(len(vectors))
    for rows, floor in zip(members, first_merge, strict=True):
        joins[rows] = np.maximum(_scores_within(backend, vectors, rows), floor)
    firsts = np.array([rows[0] for rows in members])
    others = np.flatnonzero(firsts[groups] != np.arange(len(vectors)))
    pairs = np.concatenate([np.column_stack([firsts[groups[others]], others]), firsts[above.pairs]])
    scores = np.concatenate([joins[others], above.scores])
    order = np.argsort(-scores, kind="stable")
    return Tree(pairs[order], scores[order])


def link_groups(backend: Backend, vectors: Vectors, groups: Labels) -> Tree:
    """Return the tree of average linkage whose members are the groups.

    A score is a product of two factors, so the mean over two groups' pairs is the product of
    their mean factors. A threshold thus means the same as in one stage.
    """
    members = members_of(groups)
    means = np.array([_mean_factors(backend, vectors, rows) for rows in members], np.float32)
    scores = means[:, 0] @ means[:, 1].T
    scores += scores.T
    scores /= 2
    return link(scores, np.bincount(groups))


def group_similar(backend: Backend, vectors: Vectors, most: int) -> Labels:
    """Label the rows with at most `most` groups, in order of appearance."""
    groups, rows = np.arange(len(vectors)), vectors
    while len(rows) > most:
        share = max(most / len(rows), 1 / _MOST_ROWS_PER_GROUP)
        merged = np.empty(len(rows), np.int64)
        for block in blocks(len(rows), _ROWS_PER_BLOCK):
            count = max(1, math.floor(share * (block.stop - block.start)))
            merged[block] = block.start + _ward(backend, rows[block], count)
        groups = in_order(merged[groups])
        rows = means_of(vectors, groups)
    return groups


def _ward(backend: Backend, vectors: Vectors, count: int) -> Labels:
    """Group by Ward's method, whose groups are of similar size. Average linkage would keep a group
    for every outlier, and merge speakers to make room."""
    # Imported here: it is slow to load, and most recordings are short.
    from scipy.cluster.hierarchy import linkage
    from scipy.spatial.distance import squareform

    units = directions(backend, vectors)
    distances = np.sqrt(np.maximum(2 - 2 * squareform(units @ units.T, checks=False), 0))
    merges = linkage(distances, "ward")[: len(vectors) - count, :2].astype(np.int64)
    # scipy's own cuts take quadratic time, or give too few groups where distances tie.
    roots = np.arange(len(vectors) + len(merges))
    for n in reversed(range(len(merges))):
        roots[merges[n]] = roots[len(vectors) + n]
    return in_order(roots[: len(vectors)])


def _scores_within(backend: Backend, vectors: Vectors, rows: Labels) -> Float64s:
    """Return each row's mean score against the others."""
    total = len(rows) * _mean_factors(backend, vectors, rows)[1]
    sums = [np.vecdot(enroll, total - test) for enroll, test in _factors(backend, vectors, rows)]
    means: Float64s = np.concatenate(sums) / max(1, len(rows) - 1)
    return means


def _mean_factors(backend: Backend, vectors: Vectors, rows: Labels) -> Float64s:
    sums = [block.sum(axis=1) for block in _factors(backend, vectors, rows)]
    means: Float64s = np.sum(sums, axis=0) / len(rows)
    return means


def _factors(backend: Backend, vectors: Vectors, rows: Labels) -> Iterator[Float64s]:
    """For each block of `rows`, yield its enroll factors stacked on its test factors."""
    one = np.ones(1, np.int64)
    for block in blocks(len(rows), _ROWS_PER_BLOCK):
        raw = vectors[rows[block]].astype(np.float64)
        prepared = apply_steps(backend.steps, raw)
        enroll = backend.scorer.enroll_factors(prepared, np.ones(len(raw), np.int64), one)
        factors = np.stack([enroll, backend.scorer.test_factors(prepared, one)])
        # As in the back end, a zero vector scores 0.
        yield factors * (raw.any(axis=1, keepdims=True) & prepared.any(axis=1, keepdims=True))
