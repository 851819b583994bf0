"""Two-covariance PLDA (Ioffe, 2006), trained and scored as Kaldi does."""

from dataclasses import dataclass

import numpy as np

from xvecflow.arrays import Float64s
from xvecflow.backend.lda import diagonalize
from xvecflow.backend.statistics import Counts, SpeakerStatistics
from xvecflow.backend.steps import scale_to_unit_variance

# Length normalisation can remove all variation within speakers, as it does in one dimension.
# Its output has unit variance, against which this is far below anything real.
_LEAST_VARIANCE = 1e-10


@dataclass(frozen=True, eq=False)
class Plda:
    """After `transform @ (x - mean)`, variance is 1 within a speaker and `psi` between them.

    A score is the log ratio of the test vector's density given a speaker's utterances to its
    density given nothing. It equals the dot product of an enroll factor and a test factor that
    were made with the same `all_counts`: the distinct numbers of enrollment utterances.
    """

    mean: Float64s
    transform: Float64s
    psi: Float64s

    def enroll_factors(self, vectors: Float64s, counts: Counts, all_counts: Counts) -> Float64s:
        """Return a row for each model, which is the mean of `counts` utterances."""
        # Where all have one count, as is usual, its terms are worked out once.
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
        transform, psi = diagonalize(within + _LEAST_VARIANCE * unit, between, _LEAST_VARIANCE)
    return Plda(mean, transform, psi)


def _uncertainty(psi: Float64s, counts: Counts) -> Float64s:
    """Return the variances of a speaker's true mean after `counts` utterances."""
    return psi / (1 + counts * psi)
