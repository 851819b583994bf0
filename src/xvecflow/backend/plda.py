"""Two-covariance PLDA (Ioffe, 2006), trained and scored as Kaldi does.

With few training vectors, sample covariances are near zero in directions that merely went unseen,
and LDA prefers exactly those. `train_shrunk_plda` therefore shrinks both covariances towards a
multiple of the identity, the more so the less data there is. In the limit, PLDA ranks trials as
the cosine does.
"""

from dataclasses import dataclass

import numpy as np

from xvecflow.arrays import Float64s
from xvecflow.backend.lda import diagonalize
from xvecflow.backend.scorer import Scorer
from xvecflow.backend.statistics import Batches, Counts, SpeakerStatistics, gather
from xvecflow.backend.steps import scale_to_unit_variance
from xvecflow.config.backends import BackendSettings

# Length normalisation can remove all variation within speakers, as it does in one dimension.
# Its output has unit variance, against which this is far below anything real.
_MIN_VARIANCE = 1e-10

# A floor on between-speaker variances, so that scores vary even if the speakers look identical.
_MIN_PSI = 0.01
# With less, the low-variance directions that a margin loss leaves are magnified, and cosine wins.
_MIN_SHRINKAGE = 0.75
# Keeps a singular covariance invertible.
_MIN_REQUESTED_SHRINKAGE = 1e-6


@dataclass(frozen=True, eq=False)
class Plda(Scorer):
    """After `transform @ (x - mean)`, variance is 1 within a speaker and `psi` between speakers.

    A score is the log-likelihood ratio of the test vector given the enrolled speaker's utterances,
    against the same vector from an unknown speaker.
    """

    mean: Float64s
    transform: Float64s
    psi: Float64s

    needs_length_norm = True

    @classmethod
    def train(cls, settings: BackendSettings, batches: Batches) -> "Plda":
        return train_plda(gather(batches), settings.plda_iterations)

    def enroll_factors(self, vectors: Float64s, counts: Counts, all_counts: Counts) -> Float64s:
        # Usually all enrollments have the same count, and its terms are computed only once.
        column = counts[:1, None] if len(all_counts) == 1 else counts[:, None]
        uncertainty = _uncertainty(self.psi, column)
        speaker = column * uncertainty * self._normalize(vectors, self.psi + 1 / column)
        slope = speaker / (1 + uncertainty)
        constant = np.log((1 + self.psi) / (1 + uncertainty)).sum(axis=1)
        constant = (constant - np.vecdot(slope, speaker)) / 2
        return np.column_stack([slope, constant, counts[:, None] == all_counts])

    def test_factors(self, vectors: Float64s, all_counts: Counts) -> Float64s:
        vectors = self._normalize(vectors, 1 + self.psi)
        # The vector's own term depends on the model's count, so it has a column for each.
        curvature = 1 / (1 + self.psi) - 1 / (1 + _uncertainty(self.psi, all_counts[:, None]))
        return np.column_stack([vectors, np.ones(len(vectors)), vectors**2 @ curvature.T / 2])

    def _normalize(self, vectors: Float64s, variances: Float64s) -> Float64s:
        return scale_to_unit_variance((vectors - self.mean) @ self.transform.T, variances)


def train_plda(statistics: SpeakerStatistics, iterations: int) -> Plda:
    """Fit length-normalised vectors by EM, starting from unit covariances."""
    means = statistics.speaker_means()
    mean = means.mean(axis=0)
    means -= mean
    counts, scatter = statistics.counts[:, None], statistics.within_scatter()
    unit = np.eye(statistics.dim)
    transform, psi = unit, np.ones(statistics.dim)
    for _ in range(iterations):
        # In the model's own coordinates, the posterior of every speaker is diagonal.
        observed = means @ transform.T
        uncertainty = _uncertainty(psi, counts)
        speakers = counts * uncertainty * observed
        residuals = np.sqrt(counts) * (observed - speakers)
        between = speakers.T @ speakers + np.diag(uncertainty.sum(axis=0))
        within = residuals.T @ residuals + np.diag((counts * uncertainty).sum(axis=0))

        back = np.linalg.inv(transform)
        between = back @ between @ back.T / statistics.speakers
        within = (back @ within @ back.T + scatter) / statistics.utterances
        transform, psi = diagonalize(within + _MIN_VARIANCE * unit, between, _MIN_VARIANCE)
    return Plda(mean, transform, psi)


def _uncertainty(psi: Float64s, counts: Counts) -> Float64s:
    """Return the variances of a speaker's true mean after `counts` utterances."""
    return psi / (1 + counts * psi)


def train_shrunk_plda(statistics: SpeakerStatistics, samples: int) -> Plda:
    """Fit PLDA to centred vectors. `samples` is the within-speaker degrees of freedom."""
    within = statistics.within_scatter() / (statistics.utterances - statistics.speakers)
    variances, axes = np.linalg.eigh(within)
    shrunk = _shrink(variances, samples)
    whiten = (axes / np.sqrt(shrunk)).T

    means = statistics.speaker_means() @ whiten.T
    means -= means.mean(axis=0)
    spreads, rotation = np.linalg.eigh(means.T @ means / (statistics.speakers - 1))
    # A direction in which the means spread may be a channel that the within scatter missed.
    psi = np.maximum(_shrink(spreads, min(statistics.speakers - 1, samples)), _MIN_PSI)
    # Part of the spread is only the noise of averaging few utterances.
    noise = np.mean(variances / shrunk) * np.mean(1 / statistics.counts)
    psi *= max(psi.mean() - noise, _MIN_PSI) / psi.mean()
    return Plda(np.zeros(statistics.dim), rotation.T[::-1] @ whiten, psi[::-1])


def whitening(statistics: SpeakerStatistics, samples: int, shrinkage: float | None) -> Float64s:
    """Return the matrix that makes the shrunk within-speaker covariance the unit matrix."""
    within = statistics.within_scatter() / (statistics.utterances - statistics.speakers)
    variances, axes = np.linalg.eigh(within)
    if shrinkage is None:
        shrunk = _shrink(variances, samples)
    else:
        weight = max(shrinkage, _MIN_REQUESTED_SHRINKAGE)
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
    # That is enough to estimate a covariance, but too little for one that will be inverted.
    weight = max(by_chance, dim / (dim + samples), _MIN_SHRINKAGE)
    shrunk: Float64s = (1 - weight) * variances + weight * mean
    return shrunk
