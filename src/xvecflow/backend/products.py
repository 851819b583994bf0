"""Dot products of chosen pairs of rows, in bounded memory."""

import numpy as np
from numpy.typing import NDArray

from xvecflow.backend.statistics import Floats

_CELLS_PER_BLOCK = 1 << 22
_PAIRS_PER_GATHER = 256
# Fetching the two rows of one pair costs about as much as this many cells of a matrix product.
_CELLS_PER_PAIR = 16

Index = NDArray[np.intp]


def pair_products(left: Floats, right: Floats, left_index: Index, right_index: Index) -> Floats:
    """Return `left[i] @ right[j]` for each pair of indexes, in their order."""
    products = np.empty(len(left_index))
    rows = max(1, _CELLS_PER_BLOCK // len(right))
    # In a small type, the stable sort is a radix sort.
    blocks = (left_index // rows).astype(np.min_scalar_type(len(left) // rows))
    order = np.argsort(blocks, kind="stable")
    for number, pairs in enumerate(np.split(order, np.cumsum(np.bincount(blocks))[:-1])):
        block = left[number * rows : (number + 1) * rows]
        i, j = left_index[pairs] - number * rows, right_index[pairs]
        if len(block) * len(right) <= _CELLS_PER_PAIR * len(pairs):
            products[pairs] = (block @ right.T)[i, j]
        else:
            products[pairs] = _one_by_one(block, right, i, j)
    return products


def _one_by_one(left: Floats, right: Floats, left_index: Index, right_index: Index) -> Floats:
    products = np.empty(len(left_index))
    for start in range(0, len(products), _PAIRS_PER_GATHER):
        pairs = slice(start, start + _PAIRS_PER_GATHER)
        products[pairs] = np.vecdot(left[left_index[pairs]], right[right_index[pairs]])
    return products
