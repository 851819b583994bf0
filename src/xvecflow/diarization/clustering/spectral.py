"""Spectral clustering of a graph that joins each window to those most like it."""

import math

import numpy as np
from numpy.typing import NDArray

from xvecflow.arrays import Float64s
from xvecflow.diarization.clustering.inputs import ClusteringInput
from xvecflow.diarization.clustering.labels import Labels, means_of
from xvecflow.diarization.clustering.linkage import group_similar, link_groups, pair_scores

# The eigendecomposition takes cubic time, so windows are grouped sooner than for average linkage.
_MOST_AT_ONCE = 2000
# WeSpeaker's values, but short recordings have fewer neighbours, and long ones more speakers.
_NEIGHBOURS, _NEIGHBOURS_SHARE = 10, 0.01
_MOST_ESTIMATED, _ROWS_PER_ESTIMATED = 20, 40
_LEAST_COUNTED = 4


def cluster(given: ClusteringInput) -> Labels:
    """Count the speakers by the threshold or, without one, by the largest eigengap."""
    # Imported here: they are slow to load, and average linkage does without.
    from scipy.linalg import eigh
    from scipy.sparse.csgraph import connected_components, laplacian

    speakers = given.count.known or _count_at_threshold(given)
    groups = group_similar(given.backend, given.vectors, max(_MOST_AT_ONCE, 2 * given.count.least))
    rows = means_of(given.vectors, groups)
    graph = _graph(pair_scores(given.backend, rows))
    most = speakers or max(_MOST_ESTIMATED, len(rows) // _ROWS_PER_ESTIMATED, given.count.least)
    values, vectors = eigh(laplacian(graph), subset_by_index=(0, min(most, len(rows) - 1)))
    parts, part_of = connected_components(graph, directed=False)
    speakers = speakers or given.count.clip(max(parts, 1 + int(np.diff(values).argmax())))
    if parts < speakers:
        return _k_means(vectors[:, :speakers], min(speakers, len(rows)))[groups]
    # The graph does not say which of its unconnected parts are most alike.
    parted: Labels = part_of[groups].astype(np.int64)
    return link_groups(given.backend, given.vectors, parted).labels(speakers)[parted]


def _count_at_threshold(given: ClusteringInput) -> int | None:
    if given.threshold is None:
        return None
    tree, clusters = given.linkage_and_count()
    return given.count.clip(int(np.sum(np.bincount(tree.labels(clusters)) >= _LEAST_COUNTED)))


def _graph(scores: NDArray[np.float32]) -> Float64s:
    """An edge weighs 1 if each is among the other's best neighbours, or 0.5 if only one is."""
    size = len(scores)
    # A row counts as its own neighbour.
    neighbours = max(min(_NEIGHBOURS, size // 2 + 1), math.ceil(_NEIGHBOURS_SHARE * size))
    least = np.partition(scores, -neighbours)[:, -neighbours, None]
    edges: Float64s = np.where(scores >= least, 0.5, 0.0)
    np.fill_diagonal(edges, 0)
    return edges + edges.T


def _k_means(points: Float64s, count: int) -> Labels:
    # Imported here: it takes a second, and the other methods do without.
    from sklearn.cluster import KMeans

    return np.asarray(KMeans(count, n_init=10, random_state=0).fit_predict(points), np.int64)
