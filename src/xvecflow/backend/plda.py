"""Two-covariance PLDA (Ioffe, 2006), trained and scored as Kaldi does."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from xvecflow.backend.lda import diagonalize
from xvecflow.backend.statistics import Floats, SpeakerStatistics
from xvecflow.backend.steps import scale_to_unit_variance

# Length normalisation can remove all variation within speakers, as it does in one dimension.
# Its output has unit variance, against which this is far below anything real.
_LEAST_VARIANCE = 1e-10


@dataclass(frozen=True, eq=False)
class Plda:
    """After `transform @ (x - mean)`, variance is 1 within a speaker and `psi` between them."""

    mean: Floats
    transform: Floats
    psi: Floats

    def factors(
        self, enroll: Floats, counts: NDArray[np.int64], test: Floats
    ) -> tuple[Floats, Floats]:
        """Return a row for each vector, such that a score is the dot product of two rows.

        The score is the log ratio of the test vector's density given `counts` utterances of
        its speaker with the mean `enroll`, to its density given nothing.
        """
        sizes, size_of = np.unique(counts, return_inverse=True)
        uncertainty = self.psi / (1 + sizes[:, None] * self.psi)
        given, alone = 1 + uncertainty, 1 + self.psi

        enroll = self._normalize(enroll, self.psi + 1 / counts[:, None])
        speaker = counts[:, None] * uncertainty[size_of] * enroll
        slope = speaker / given[size_of]
        constant = np.log(alone / given).sum(axis=1)[size_of] - (slope * speaker).sum(axis=1)

        # The test vector's own term depends on the count, so it has a column for each.
        test = self._normalize(test, alone)
        own_terms = test**2 @ (1 / alone - 1 / given).T
        return (
            np.column_stack([slope, constant / 2, counts[:, None] == sizes]),
            np.column_stack([test, np.ones(len(test)), own_terms / 2]),
        )

    def _normalize(self, vectors: Floats, variances: Floats) -> Floats:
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
        uncertainty = psi / (1 + counts * psi)
        speakers = counts * uncertainty * observed
        residuals = np.sqrt(counts) * (observed - speakers)
        between = speakers.T @ speakers + np.diag(uncertainty.sum(axis=0))
        within = residuals.T @ residuals + np.diag((counts * uncertainty).sum(axis=0))

        back = np.linalg.inv(transform)
        between = back @ between @ back.T / statistics.speakers
        within = (back @ within @ back.T + scatter) / statistics.utterances
        transform, psi = diagonalize(within + _LEAST_VARIANCE * unit, between, _LEAST_VARIANCE)
    return Plda(mean, transform, psi)
