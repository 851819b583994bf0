"""What a system answers, and how scores become decisions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from xvecflow.errors import InputError

DEFAULT_PRIOR = 0.5


@dataclass(frozen=True, eq=False)
class Voice:
    """One speaker, as the system that enrolled them has heard them."""

    xvector: NDArray[np.float32]
    """The mean over the recordings."""
    recordings: int
    seconds: float
    """Of audio, in all."""


@dataclass(frozen=True)
class Verification:
    """Whatever needs calibration is None without it."""

    score: float
    llr: float | None
    """The natural logarithm of the likelihood ratio."""
    prior: float | None
    probability: float | None
    """That it is one speaker, given the prior."""
    threshold: float | None
    """On the score, if that decided."""
    same: bool | None
    """None if there is neither a calibration nor a threshold."""

    def __bool__(self) -> bool:
        raise TypeError("A Verification is neither true nor false. Test its 'same'.")


@dataclass(frozen=True)
class Candidate:
    speaker: str
    score: float
    llr: float | None
    probability: float | None


@dataclass(frozen=True)
class Identification:
    """Whatever needs calibration is None without it."""

    speaker: str | None
    """None for none of them, and where nothing was decided."""
    decided: bool
    """False if there is neither a calibration nor a threshold."""
    prior: float | None
    probability_of_none: float | None
    threshold: float | None
    candidates: tuple[Candidate, ...]
    """Every enrolled speaker, the best first."""

    def __bool__(self) -> bool:
        raise TypeError("An Identification is neither true nor false. Test its 'speaker'.")


@dataclass(frozen=True)
class DecisionRule:
    """A threshold on the score decides if there is one, and otherwise the likeliest answer."""

    prior: float = DEFAULT_PRIOR
    threshold: float | None = None

    def __post_init__(self) -> None:
        if not 0 < self.prior < 1:
            raise InputError(f"The prior should lie between 0 and 1, like 0.01, not {self.prior}.")
        if self.threshold is not None and not math.isfinite(self.threshold):
            raise InputError(f"The threshold should be a score, not {self.threshold}.")

    def verify(self, score: float, llr: float | None) -> Verification:
        found = self.identify([""], [score], None if llr is None else [llr])
        same = found.speaker is not None if found.decided else None
        probability = found.candidates[0].probability
        return Verification(score, llr, found.prior, probability, self.threshold, same)

    def identify(
        self, speakers: Sequence[str], scores: Sequence[float], llrs: Sequence[float] | None
    ) -> Identification:
        """The enrolled speakers share the prior equally, and a stranger has the rest."""
        none = None
        if llrs is None:
            candidates = [Candidate(*row, None, None) for row in zip(speakers, scores, strict=True)]
        else:
            each = math.log(self.prior) - math.log(len(speakers))
            joint = np.append(np.add(llrs, each), math.log1p(-self.prior))
            *chances, none = np.exp(joint - np.logaddexp.reduce(joint)).tolist()
            rows = zip(speakers, scores, llrs, chances, strict=True)
            candidates = [Candidate(*row) for row in rows]
        by_score = self.threshold is not None
        candidates.sort(key=lambda c: (0 if by_score else -(c.llr or 0), -c.score))
        best = candidates[0]
        if self.threshold is not None:
            accepted = best.score >= self.threshold
        else:
            accepted = (best.probability or 0) > (none or 0)
        return Identification(
            speaker=best.speaker if accepted else None,
            decided=by_score or llrs is not None,
            prior=None if llrs is None else self.prior,
            probability_of_none=none,
            threshold=self.threshold,
            candidates=tuple(candidates),
        )
