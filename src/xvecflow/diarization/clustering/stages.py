"""Clustering a long recording in stages, in time that grows with its length.

First the windows of each block are gathered into small groups of one voice. The groups of all
blocks are then clustered together, so a speaker has one name throughout.
"""

import math

import numpy as np
from numpy.typing import NDArray

from xvecflow.backend.backend import Backend
from xvecflow.backend.statistics import Floats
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
from xvecflow.diarization.tree import Tree, link, pair_scores

MOST_AT_ONCE = 4000
"""Windows, which are 50 minutes of speech by default. Their pairs' scores take 64 MB."""

_ROWS_PER_BLOCK = 1500
# A block keeps far more groups than it has speakers. If that leaves too many, another pass follows.
_MOST_ROWS_PER_GROUP = 16


def link_vectors(backend: Backend, vectors: Vectors, most: int = MOST_AT_ONCE) -> Tree:
    """Cluster by average linkage. More than `most` rows start in groups that no threshold parts."""
    if len(vectors) <= most:
        return link(pair_scores(backend, vectors))
    return link_groups(backend, vectors, group_similar(backend, vectors, most))


def link_groups(backend: Backend, vectors: Vectors, groups: Labels) -> Tree:
    """Go on by average linkage from `groups`, which are numbered in order of appearance."""
    members = members_of(groups)
    above = link(_mean_scores(backend, vectors, members), np.bincount(groups))
    firsts = np.array([rows[0] for rows in members])
    others = np.flatnonzero(firsts[groups] != np.arange(len(vectors)))
    return Tree(
        np.concatenate([np.column_stack([firsts[groups[others]], others]), firsts[above.pairs]]),
        np.concatenate([np.full(len(others), np.inf), above.scores]),
    )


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
    """Ward's groups are even in size. Average linkage would keep a group for every stray window,
    and join speakers to make room."""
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


def _mean_scores(backend: Backend, vectors: Vectors, members: list[Labels]) -> NDArray[np.float32]:
    """A score is a product of two factors, so the mean over two groups' pairs is that of the
    groups' mean factors. A threshold thus means the same as in one stage."""
    means = np.array([_mean_factors(backend, vectors, rows) for rows in members], np.float32)
    scores: NDArray[np.float32] = means[:, 0] @ means[:, 1].T
    scores += scores.T
    scores /= 2
    return scores


def _mean_factors(backend: Backend, vectors: Vectors, rows: Labels) -> Floats:
    """Return a row for the enroll side, and one for the test side."""
    sums, one = [], np.ones(1, np.int64)
    for block in blocks(len(rows), _ROWS_PER_BLOCK):
        raw = vectors[rows[block]].astype(np.float64)
        prepared = apply_steps(backend.steps, raw)
        enroll = backend.scorer.enroll_factors(prepared, np.ones(len(raw), np.int64), one)
        # As in the back end, a zero vector scores 0.
        counted = raw.any(axis=1) & prepared.any(axis=1)
        sums.append([counted @ enroll, counted @ backend.scorer.test_factors(prepared, one)])
    means: Floats = np.sum(sums, axis=0) / len(rows)
    return means
