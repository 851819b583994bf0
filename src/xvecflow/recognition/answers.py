"""The results that a system returns, and the rule that turns scores into decisions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from xvecflow.errors import InputError
from xvecflow.speech.quality import AudioQuality

DEFAULT_PRIOR = 0.5


@dataclass(frozen=True, eq=False)
class Voice:
    """An enrolled speaker. It can be used only with a system of the model that enrolled it."""

    xvector: NDArray[np.float32]
    """The mean of the recordings' x-vectors."""
    recordings: int
    seconds: float
    """The total length of the recordings."""
    model: str | None = None
    """A hash of the model, by which any other refuses the voice. With None, any takes it."""
    quality: AudioQuality | None = None
    """Measures of the audio, if the calibration uses them. With None, the audio counts as clean."""


@dataclass(frozen=True)
class Enrolled:
    """What became of one recording that was given to `Gallery.enroll`."""

    speaker: str
    file: str
    """Its path, or what stands for one in messages."""
    id: int | None = None
    """Its number in the gallery, or None if it could not be used."""
    is_new: bool = False
    """False if the person already had the same audio, or if it could not be used."""
    warnings: tuple[str, ...] = ()
    """Reasons to doubt that it is of this person, such as a match with someone else."""
    error: str | None = None
    """Why it could not be used."""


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
    """The enrolled speakers, the best first. From a gallery, the best 100 by default."""

    def __bool__(self) -> bool:
        raise TypeError("An Identification is neither true nor false. Test its 'speaker'.")


class Unlisted(NamedTuple):
    """The enrolled speakers who score too low to be candidates, but who share the prior."""

    people: int = 0
    llr: float = -math.inf
    """The logarithm of the sum of their likelihood ratios."""


_NOBODY = Unlisted()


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
        self,
        speakers: Sequence[str],
        scores: Sequence[float],
        llrs: Sequence[float] | None,
        unlisted: Unlisted = _NOBODY,
    ) -> Identification:
        """The enrolled speakers share the prior equally, and a stranger has the rest."""
        none = None
        if llrs is None:
            candidates = [Candidate(*row, None, None) for row in zip(speakers, scores, strict=True)]
        else:
            each = math.log(self.prior) - math.log(len(speakers) + unlisted.people)
            joint = np.append(np.add([*llrs, unlisted.llr], each), math.log1p(-self.prior))
            *chances, _, none = np.exp(joint - np.logaddexp.reduce(joint)).tolist()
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
