"""The results that a system returns, and the rule that turns scores into decisions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from xvecflow.errors import InputError

DEFAULT_PRIOR = 0.5


@dataclass(frozen=True, eq=False)
class Voice:
    """An enrolled speaker. It can be used only with the system that enrolled it."""

    xvector: NDArray[np.float32]
    """The mean of the recordings' x-vectors."""
    recordings: int
    seconds: float
    """The total length of the recordings."""


@dataclass(frozen=True)
class Verification:
    """The result of `System.verify`. The fields that need a calibration are None without one."""

    score: float
    llr: float | None
    """The natural logarithm of the likelihood ratio."""
    prior: float | None
    probability: float | None
    """The posterior probability of the same speaker, given the prior."""
    threshold: float | None
    """The threshold on the score, if one was given."""
    same: bool | None
    """The decision, or None if there is neither a calibration nor a threshold."""

    def __bool__(self) -> bool:
        raise TypeError("A Verification is neither true nor false. Test its 'same'.")


@dataclass(frozen=True)
class Candidate:
    """One enrolled speaker's result in an `Identification`."""

    speaker: str
    score: float
    llr: float | None
    probability: float | None


@dataclass(frozen=True)
class Identification:
    """The result of `System.identify`. The fields that need a calibration are None without one."""

    speaker: str | None
    """The speaker's name. It is None for a stranger, and also when `decided` is false."""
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
    """Decides by a threshold on the score if there is one, and otherwise by the largest
    posterior."""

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
