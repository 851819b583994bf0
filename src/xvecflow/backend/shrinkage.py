"""A speaker model for data too scarce for LDA and PLDA as they stand.

Sample covariances of few vectors are near zero in directions that merely went unseen, and LDA
prefers exactly those. Here both covariances are drawn towards a sphere, the further the less
data there is. With spheres for both, PLDA ranks trials as the cosine does.
"""

import numpy as np

from xvecflow.arrays import Float64s
from xvecflow.backend.plda import Plda
from xvecflow.backend.statistics import SpeakerStatistics

# Speakers that look no further apart than chance must still leave scores that vary.
_LEAST_PSI = 0.01
# Less would magnify the faint directions that a margin loss leaves unused, and lose to cosine.
_LEAST_SHRINKAGE = 0.75
# Keeps a singular covariance invertible.
_LEAST_ASKED_SHRINKAGE = 1e-6


def train_shrunk_plda(statistics: SpeakerStatistics, samples: int) -> Plda:
    """Fit a model of centred vectors. `samples` independent ones make up the within scatter."""
    within = statistics.within_scatter() / (statistics.utterances - statistics.speakers)
    variances, axes = np.linalg.eigh(within)
    shrunk = _shrink(variances, samples)
    whiten = (axes / np.sqrt(shrunk)).T

    means = statistics.speaker_means() @ whiten.T
    means -= means.mean(axis=0)
    spreads, rotation = np.linalg.eigh(means.T @ means / (statistics.speakers - 1))
    # A direction in which the means spread may be a channel that the within scatter missed.
    psi = np.maximum(_shrink(spreads, min(statistics.speakers - 1, samples)), _LEAST_PSI)
    # Part of the spread is only the noise of averaging few utterances.
    noise = np.mean(variances / shrunk) * np.mean(1 / statistics.counts)
    psi *= max(psi.mean() - noise, _LEAST_PSI) / psi.mean()
    return Plda(np.zeros(statistics.dim), rotation.T[::-1] @ whiten, psi[::-1])


def whitening(statistics: SpeakerStatistics, samples: int, shrinkage: float | None) -> Float64s:
    """Return the matrix that makes the shrunk within-speaker covariance the unit matrix."""
    within = statistics.within_scatter() / (statistics.utterances - statistics.speakers)
    variances, axes = np.linalg.eigh(within)
    if shrinkage is None:
        shrunk = _shrink(variances, samples)
    else:
        weight = max(shrinkage, _LEAST_ASKED_SHRINKAGE)
        shrunk = (1 - weight) * variances + weight * variances.mean()
    matrix: Float64s = (axes / np.sqrt(shrunk)).T
    return matrix


def _shrink(variances: Float64s, samples: int) -> Float64s:
    """Move the eigenvalues of a sample covariance towards their mean."""
    dim, mean = len(variances), variances.mean()
    # Oracle approximating shrinkage (Chen and others, 2010): the share of their scatter that
    # sampling alone explains.
    square = np.mean(variances**2) / dim
    excess = (samples + 1) * (square - mean**2 / dim)
    by_chance = (square + mean**2) / excess if excess > square + mean**2 else 1.0
    # That suits a covariance, and is too little for one that will be inverted.
    weight = max(by_chance, dim / (dim + samples), _LEAST_SHRINKAGE)
    shrunk: Float64s = (1 - weight) * variances + weight * mean
    return shrunk
