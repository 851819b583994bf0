"""The diarization error rate, as NIST's md-eval defines it."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from xvecflow.formats.rttm import Span, Turn


class Errors(NamedTuple):
    """In seconds. Where two people speak at once, both count."""

    speech: float = 0.0
    missed: float = 0.0
    false_alarm: float = 0.0
    confusion: float = 0.0

    @property
    def wrong(self) -> float:
        return self.missed + self.false_alarm + self.confusion

    @property
    def rate(self) -> float | None:
        return self.wrong / self.speech if self.speech else None


class Comparison(NamedTuple):
    errors: Errors
    names: dict[str, str]
    """The reference's name for each of our speakers who was matched to one."""


def total_errors(errors: Iterable[Errors]) -> Errors:
    return Errors(*map(sum, zip(*errors, strict=True)))


def compare(
    reference: Sequence[Turn],
    found: Sequence[Turn],
    scored: Sequence[Span] | None = None,
    collar: float = 0.25,
    overlap: bool = True,
) -> Comparison:
    """Match speakers one to one so that most time agrees, and count the errors within `scored`.

    `collar` seconds on each side of every reference boundary are left out; pyannote.metrics
    calls twice this the collar. Without `overlap`, so is all where the reference has several.
    """
    reference = [turn for turn in reference if turn.end > turn.start]
    collars = [(time - collar, time + collar) for turn in reference for time in turn[:2]]
    spans = [*(turn[:2] for turn in (*reference, *found)), *collars, *(scored or ())]
    # Between neighbouring times, nothing changes.
    times = np.unique(np.array([*spans, (0.0, 0.0)]))
    theirs, ours = _by_speaker(reference), _by_speaker(found)
    speaking = np.zeros((len(theirs), len(times) - 1), dtype=bool)
    for row, turns in zip(speaking, theirs.values(), strict=True):
        row[:] = _covered(times, turns)
    wanted = speaking.sum(axis=0)
    seconds = np.diff(times) * ~_covered(times, collars) * (overlap | (wanted < 2))
    if scored is not None:
        seconds *= _covered(times, scored)

    given, agreement = np.zeros_like(wanted), np.zeros((len(theirs), len(ours)))
    for column, turns in enumerate(ours.values()):
        active = _covered(times, turns)
        given += active
        agreement[:, column] = speaking[:, active] @ seconds[active]
    # Imported here: it takes most of a second, and audio with no reference is not scored.
    from scipy.optimize import linear_sum_assignment

    rows, columns = linear_sum_assignment(agreement, maximize=True)
    paired = seconds @ np.minimum(wanted, given)
    errors = Errors(
        speech=float(seconds @ wanted),
        missed=float(seconds @ np.maximum(wanted - given, 0)),
        false_alarm=float(seconds @ np.maximum(given - wanted, 0)),
        confusion=max(0.0, float(paired - agreement[rows, columns].sum())),
    )
    their_names, our_names = list(theirs), list(ours)
    matches = zip(rows, columns, strict=True)
    return Comparison(errors, {our_names[c]: their_names[r] for r, c in matches if agreement[r, c]})


def _by_speaker(turns: Iterable[Turn]) -> dict[str, list[Span]]:
    spans: dict[str, list[Span]] = {}
    for turn in turns:
        spans.setdefault(turn.speaker, []).append((turn.start, turn.end))
    return spans


def _covered(times: NDArray[np.float64], spans: Sequence[Span]) -> NDArray[np.bool_]:
    starts, ends = np.searchsorted(times, np.reshape(spans, (-1, 2))).T
    opened = np.bincount(starts, minlength=len(times)) - np.bincount(ends, minlength=len(times))
    return np.cumsum(opened)[:-1] > 0
