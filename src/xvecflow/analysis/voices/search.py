"""Finding similar vectors among millions, without scoring all pairs."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from xvecflow.arrays import Float32s, Indexes, unit_length
from xvecflow.diarization.clustering.labels import blocks, in_order, members_of

MOST_SEARCHED_EXACTLY = 50_000
NONE = -1
"""The neighbour of a vector that has none."""

_SCORES_PER_BLOCK = 1 << 23
_ROWS_PER_FETCH = 8192
_ROWS_PER_CELL, _MOST_BRANCHES = 1200, 256
_SAMPLES_PER_BRANCH, _KMEANS_ITERATIONS = 64, 4
_PARTITIONS = 4


def averaging(labels: Indexes, count: int, rows: Indexes | None = None) -> sparse.csr_array:
    """Return the matrix whose product with some vectors gives the mean of each label's.

    With `rows`, only those are averaged. A label that has none gets a zero vector.
    """
    columns = np.arange(len(labels)) if rows is None else rows
    chosen = labels[columns]
    weights = (1 / np.bincount(chosen)[chosen]).astype(np.float32)
    return sparse.csr_array((weights, (chosen, columns)), shape=(count, len(labels)))


def sums_of_products(units: Float32s, labels: Indexes, rows: Indexes) -> tuple[Float32s, Indexes]:
    """For each unit, sum its cosines with those others among `rows` that have its label.

    Return the sums, and the number of cosines in each.
    """
    count = labels.max() + 1
    average, sizes = averaging(labels, count, rows), np.bincount(labels[rows], minlength=count)
    order, is_counted = labels.argsort(kind="stable"), np.bincount(rows, minlength=len(labels))
    ordered, means = labels[order], np.empty(len(labels), np.float32)
    for some in blocks(count, _ROWS_PER_FETCH):
        centres = average[some] @ units
        members = order[slice(*ordered.searchsorted([some.start, some.stop]))]
        for block in blocks(len(members), _ROWS_PER_FETCH):
            at = members[block]
            means[at] = np.vecdot(units[at], centres[labels[at] - some.start])
    return (means * sizes[labels] - is_counted).astype(np.float32), sizes[labels] - is_counted


def components(pairs: Indexes, count: int) -> Indexes:
    """Label `count` things, so that the two of each pair have the same label."""
    edges = sparse.coo_array((np.ones(len(pairs), bool), tuple(pairs.T)), shape=(count, count))
    labels: Indexes = connected_components(edges, directed=False)[1].astype(np.int64)
    return labels


def row_blocks(rows: int, columns: int) -> Iterator[slice]:
    """Cut rows into blocks whose scores against `columns` vectors take little memory."""
    return blocks(rows, max(1, min(_ROWS_PER_FETCH, _SCORES_PER_BLOCK // max(1, columns))))


def cells(
    fetch: Callable[[Indexes], Float32s],
    count: int,
    random: np.random.Generator,
    size: int = _ROWS_PER_CELL,
) -> Iterator[Indexes]:
    """Partition `count` vectors into cells of at most `size` similar ones, by nested k-means.

    `fetch` returns the vectors of some rows. Each call draws other borders between the cells, so
    neighbours that one call parts are likely to meet in another.
    """
    pending = [np.arange(count)]
    while pending:
        if len(rows := pending.pop()) <= size:
            yield rows
            continue
        centres = _kmeans(fetch, rows, min(_MOST_BRANCHES, 1 + 3 * len(rows) // (2 * size)), random)
        nearest = [
            (fetch(rows[block]) @ centres.T).argmax(axis=1)
            for block in row_blocks(len(rows), len(centres))
        ]
        parts = members_of(in_order(np.concatenate(nearest)))
        if max(map(len, parts)) > 0.95 * len(rows):
            # Copies of one vector, which no centre can part.
            parts = members_of(random.permutation(len(rows)) % 2)
        pending += [rows[part] for part in parts]


def _kmeans(
    fetch: Callable[[Indexes], Float32s], rows: Indexes, count: int, random: np.random.Generator
) -> Float32s:
    """Spherical k-means on a sample. scikit-learn's is Euclidean, and gives uneven cells."""
    sample = fetch(random.choice(rows, min(len(rows), _SAMPLES_PER_BRANCH * count), replace=False))
    centres = unit_length(sample[:count])
    for _ in range(_KMEANS_ITERATIONS):
        centres = unit_length(averaging((sample @ centres.T).argmax(axis=1), count) @ sample)
    return centres


def nearest_within(
    vectors: Float32s, starts: Indexes, stops: Indexes, exact_up_to: int = MOST_SEARCHED_EXACTLY
) -> tuple[Indexes, Float32s]:
    """For each row i, find the other row in `starts[i]:stops[i]` with the largest dot product.

    Return those rows and products. Among more than `exact_up_to` vectors, only those that share a
    cell are compared. Equal vectors always do, and close ones nearly always.
    """
    count, random = len(vectors), np.random.default_rng(0)
    found, best = np.full(count, NONE), np.full(count, -np.inf, np.float32)

    def search(rows: Indexes, members: Float32s) -> None:
        lows, highs = rows.searchsorted(starts[rows]), rows.searchsorted(stops[rows])
        # Short blocks skip most of the pairs that are out of range.
        for block in blocks(len(rows), 256):
            low, high = lows[block].min(), highs[block].max()
            if low >= high:
                continue
            scores, columns = members[block] @ members[low:high].T, np.arange(low, high)
            own = np.arange(block.start, block.stop)[:, None]
            scores[(columns < lows[block, None]) | (columns >= highs[block, None])] = -np.inf
            scores[columns == own] = -np.inf
            at = scores.argmax(axis=1)
            top = scores[np.arange(len(at)), at]
            better = top > best[rows[block]]
            improved = rows[block][better]
            found[improved], best[improved] = rows[low + at[better]], top[better]

    if count > exact_up_to:
        for _ in range(_PARTITIONS):
            for rows in cells(vectors.__getitem__, count, random):
                search(rows, vectors[rows])
    elif count:
        search(np.arange(count), vectors)
    return found, best
