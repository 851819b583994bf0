"""Linear discriminant analysis, and the fallbacks for training data that is too small for it."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from xvecflow.arrays import Float64s
from xvecflow.backend.statistics import SpeakerStatistics

# Kaldi's floor under the within-speaker variances, as a share of the largest.
_KALDI_FLOOR = 1e-6

# A direction with less than this share of the largest variance holds only rounding errors.
_NO_VARIANCE = 1e-11
# Whitening by a sample covariance keeps about 1 - dimensions / samples of the separation.
SAMPLES_PER_DIMENSION = 2
# LDA is reduced to fit the speakers only if it keeps this share of its size, and has this many
# samples to choose by. Otherwise it throws away most of what tells unseen speakers apart.
_MIN_LDA_SHARE = 0.5
_SAMPLES_PER_DIMENSION_TO_REDUCE = 4


def train_lda(statistics: SpeakerStatistics, span: Float64s, size: int) -> Float64s:
    """Return the LDA matrix with `size` rows, within the space spanned by the rows of `span`."""
    total = span @ statistics.total_scatter() @ span.T / statistics.utterances
    within = span @ statistics.within_scatter() @ span.T / statistics.utterances
    transform, _ = diagonalize(within, total - within, _KALDI_FLOOR)
    return transform[:size] @ span


def diagonalize(within: Float64s, between: Float64s, floor: float) -> tuple[Float64s, Float64s]:
    """Return a transform that whitens `within` and diagonalises `between`, and that diagonal.

    The diagonal is in descending order. Within-speaker variances are floored at `floor` times the
    largest.
    """
    variances, axes = np.linalg.eigh(within)
    whiten = (axes / np.sqrt(np.maximum(variances, floor * variances[-1]))).T
    ratios, rotation = np.linalg.eigh(whiten @ between @ whiten.T)
    return rotation.T[::-1] @ whiten, np.maximum(ratios[::-1], 0)


@dataclass(frozen=True, eq=False)
class Method:
    """How a back end is trained: as in Kaldi, with shrinkage, or not at all (plain cosine)."""

    name: Literal["kaldi", "shrinkage", "cosine"]
    notes: tuple[str, ...]
    """A warning for each departure from the settings."""
    span: Float64s
    """Orthonormal rows that span the directions in which the data varies."""
    lda_dim: int = 0
    samples: int = 0
    """The within-speaker degrees of freedom: independent differences within speakers."""


def choose_method(statistics: SpeakerStatistics, lda_dim: int) -> Method:
    """Choose the method that the amount and the rank of the training data can support."""
    variances, axes = np.linalg.eigh(statistics.total_scatter())
    least = _NO_VARIANCE * variances[-1]
    span = axes.T[variances > least]
    within_rank = int(np.sum(np.linalg.eigvalsh(statistics.within_scatter()) > least))
    samples = statistics.utterances - statistics.speakers
    samples = min(samples, within_rank) if within_rank < max(1, len(span)) else samples
    if reason := _why_no_speaker_model(statistics, within_rank):
        note = f"{reason}, so scores are cosines of centred x-vectors."
        return Method("cosine", (note,), span, samples=samples)

    wanted = min(lda_dim or len(span), len(span))
    if reason := _why_shrink(statistics, len(span), within_rank, wanted):
        note = (
            f"{reason}, so all {statistics.dim} dimensions are kept and the covariances are "
            "regularised by shrinkage."
        )
        return Method("shrinkage", (note,), span, samples=samples)

    size = min(lda_dim, len(span), statistics.speakers - 1)
    return Method("kaldi", _reductions(statistics, len(span), lda_dim, size), span, size, samples)


def _why_no_speaker_model(statistics: SpeakerStatistics, within_rank: int) -> str | None:
    if statistics.speakers == 1:
        return "The training data has only one speaker"
    if statistics.speakers == statistics.utterances:
        return "Every training speaker has only one utterance"
    if within_rank == 0:
        return "The x-vectors of each training speaker are identical"
    return None


def _why_shrink(
    statistics: SpeakerStatistics, rank: int, within_rank: int, wanted: int
) -> str | None:
    speakers, utterances = statistics.speakers, statistics.utterances
    if utterances - speakers < SAMPLES_PER_DIMENSION * rank:
        return (
            f"{utterances} utterances of {speakers} speakers are too few for LDA and PLDA on "
            f"x-vectors of size {statistics.dim}"
        )
    if within_rank < rank:
        return "The within-speaker covariance is singular"
    may_reduce = utterances - speakers >= _SAMPLES_PER_DIMENSION_TO_REDUCE * rank
    if speakers - 1 < (_MIN_LDA_SHARE * wanted if may_reduce else wanted):
        return f"{speakers} speakers are too few for LDA and PLDA of size {wanted}"
    return None


def _reductions(
    statistics: SpeakerStatistics, rank: int, lda_dim: int, size: int
) -> tuple[str, ...]:
    """Return warnings about dimensions that were dropped."""
    notes = []
    if rank < statistics.dim:
        notes.append(
            f"The training x-vectors vary in only {rank} of their {statistics.dim} dimensions, "
            "so the others are left out."
        )
    if size < lda_dim:
        limit = (
            f"the x-vectors have {rank} dimensions"
            if size == rank
            else f"there are {statistics.speakers} training speakers"
        )
        notes.append(f"The LDA size is reduced from {lda_dim} to {size}, because {limit}.")
    return tuple(notes)
