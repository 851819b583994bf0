"""Linear discriminant analysis."""

import numpy as np

from xvecflow.arrays import Float64s
from xvecflow.backend.statistics import SpeakerStatistics

# Kaldi's floor under the within-speaker variances, as a share of the largest.
_KALDI_FLOOR = 1e-6


def train_lda(statistics: SpeakerStatistics, span: Float64s, size: int) -> Float64s:
    """Return the `size` rows that best separate speakers, from the space of `span`'s rows."""
    total = span @ statistics.total_scatter() @ span.T / statistics.utterances
    within = span @ statistics.within_scatter() @ span.T / statistics.utterances
    transform, _ = diagonalize(within, total - within, _KALDI_FLOOR)
    return transform[:size] @ span


def diagonalize(within: Float64s, between: Float64s, floor: float) -> tuple[Float64s, Float64s]:
    """Return the rows that make `within` unit and `between` diagonal, and that falling diagonal.

    Within-speaker variances are first raised to `floor` times the largest.
    """
    variances, axes = np.linalg.eigh(within)
    whiten = (axes / np.sqrt(np.maximum(variances, floor * variances[-1]))).T
    ratios, rotation = np.linalg.eigh(whiten @ between @ whiten.T)
    return rotation.T[::-1] @ whiten, np.maximum(ratios[::-1], 0)
