"""Dot products of chosen pairs of rows, in bounded memory."""

from itertools import pairwise

import numpy as np

from xvecflow.arrays import Float64s, Indexes

# A band of the left rows stays in the processor's cache while the right rows pass by in order.
_ROWS_PER_BAND = 4096
_COLUMNS_PER_TILE = 512
_PAIRS_PER_GATHER = 128
# Fetching the two rows of one pair costs about as much as this many cells of a matrix product.
_CELLS_PER_PAIR = 16


def pair_products(
    left: Float64s, right: Float64s, left_index: Indexes, right_index: Indexes
) -> Float64s:
    """Return `left[i] @ right[j]` for each pair of indexes, in their order."""
    products = np.empty(len(left_index))
    for number, pairs in enumerate(_groups(left_index // _ROWS_PER_BAND)):
        first = number * _ROWS_PER_BAND
        i, j = left_index.take(pairs) - first, right_index.take(pairs)
        products[pairs] = _band(left[first : first + _ROWS_PER_BAND], right, i, j)
    return products


def _band(left: Float64s, right: Float64s, left_index: Indexes, right_index: Indexes) -> Float64s:
    """Use a matrix product for tiles that hold many pairs, and single dot products for the rest."""
    products = np.empty(len(left_index))
    sparse = [np.zeros(0, np.intp)]
    for number, pairs in enumerate(_groups(right_index // _COLUMNS_PER_TILE)):
        first = number * _COLUMNS_PER_TILE
        tile = right[first : first + _COLUMNS_PER_TILE]
        if len(left) * len(tile) <= _CELLS_PER_PAIR * len(pairs):
            products[pairs] = (left @ tile.T)[left_index[pairs], right_index[pairs] - first]
        else:
            sparse.append(pairs)
    pairs = np.concatenate(sparse)
    products[pairs] = _one_by_one(left, right, left_index.take(pairs), right_index.take(pairs))
    return products


def _groups(numbers: Indexes) -> list[Indexes]:
    """Return the positions that hold 0, those that hold 1, and so on."""
    counts = np.bincount(numbers)
    # In a small type, the stable sort is a radix sort.
    order = np.argsort(numbers.astype(np.min_scalar_type(len(counts))), kind="stable")
    return [order[start:end] for start, end in pairwise([0, *np.cumsum(counts).tolist()])]


def _one_by_one(
    left: Float64s, right: Float64s, left_index: Indexes, right_index: Indexes
) -> Float64s:
    products = np.empty(len(left_index))
    for start in range(0, len(products), _PAIRS_PER_GATHER):
        pairs = slice(start, start + _PAIRS_PER_GATHER)
        rows = left.take(left_index[pairs], axis=0), right.take(right_index[pairs], axis=0)
        np.vecdot(*rows, out=products[pairs])
    return products
