"""Scoring by the cosine of the angle between two vectors."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from xvecflow.backend.statistics import Floats
from xvecflow.backend.steps import NormalizeLength


@dataclass(frozen=True, eq=False)
class Cosine:
    def factors(
        self, enroll: Floats, counts: NDArray[np.int64], test: Floats
    ) -> tuple[Floats, Floats]:
        """Return a row for each vector, such that a score is the dot product of two rows."""
        normalize = NormalizeLength().apply
        return normalize(enroll) / enroll.shape[1], normalize(test)
