"""The interface that each kind of back end implements.

To add a kind, write a subclass of `Scorer` in a file of this package, and list it in `KINDS` in
`config/backends.py`. Centring, whitening, LDA, CORAL adaptation, S-norm, storage and calibration
then work for it. `cosine.py` is the smallest example.
"""

import pkgutil
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Self

from xvecflow.arrays import Float64s
from xvecflow.backend.statistics import Batches, Counts
from xvecflow.config.backends import KINDS, BackendSettings


@dataclass(frozen=True, eq=False)
class Scorer(ABC):
    """Scores x-vectors that have been centred, whitened and projected as the settings ask.

    A trial's score is the dot product of a row of `enroll_factors` and a row of `test_factors`,
    so that a whole trial list is scored by matrix products. A subclass is a dataclass whose
    fields are numpy arrays, which are stored under the fields' names.
    """

    needs_length_norm: ClassVar[bool] = False
    """Whether vectors are length-normalised before they reach the scorer."""

    @classmethod
    @abstractmethod
    def train(cls, settings: BackendSettings, batches: Batches) -> Self:
        """Train on the prepared vectors. `statistics.gather(batches)` gives their statistics."""

    @abstractmethod
    def enroll_factors(self, vectors: Float64s, counts: Counts, all_counts: Counts) -> Float64s:
        """Return a row for each enrollment, whose vector is the mean of `counts` utterances.

        `all_counts` holds the distinct counts among all enrollments that are being scored.
        """

    @abstractmethod
    def test_factors(self, vectors: Float64s, all_counts: Counts) -> Float64s:
        """Return a row for each test vector, as wide as those of `enroll_factors`."""


def scorer_class(kind: str) -> type[Scorer]:
    found: type[Scorer] = pkgutil.resolve_name(f"{__package__}.{KINDS[kind].scorer}")
    return found


def kind_of(scorer: Scorer) -> str:
    return next(kind for kind in KINDS if type(scorer) is scorer_class(kind))
