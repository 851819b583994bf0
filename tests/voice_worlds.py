"""Unit vectors of made-up speakers, with chosen mean cosines."""

import numpy as np


def world(sizes, same=0.7, strangers=0.1, dim=128, seed=0, shuffled=False):
    """Return the vectors and the number of each one's speaker."""
    random = np.random.default_rng(seed)
    speakers = np.repeat(np.arange(len(sizes)), sizes)
    speakers = random.permutation(speakers) if shuffled else speakers
    vectors = (
        strangers**0.5 * np.ones(dim)
        + (same - strangers) ** 0.5 * random.normal(size=(len(sizes), dim))[speakers]
        + (1 - same) ** 0.5 * random.normal(size=(len(speakers), dim))
    )
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32), speakers
