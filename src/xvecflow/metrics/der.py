"""The diarization error rate, by two definitions, and the Jaccard error rate."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xvecflow.formats.rttm import Span, Turn

# Which tool's DER to reproduce: pyannote.metrics, or NIST's md-eval.pl, version 22.
Definition = Literal["pyannote", "md-eval"]


class Errors(NamedTuple):
    """The parts of the DER, in seconds. Where two people speak at once, both count."""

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


class JaccardErrors(NamedTuple):
    """The parts of the JER, in which every reference speaker has the same weight."""

    speakers: int = 0
    summed: float = 0.0
    """The sum of the speakers' errors, each from 0 to 1."""

    @property
    def rate(self) -> float | None:
        return self.summed / self.speakers if self.speakers else None


class DerComparison(NamedTuple):
    errors: Errors
    names: dict[str, str]
    """The reference speaker for each hypothesis speaker that was matched to one."""


def total_errors(errors: Iterable[Errors]) -> Errors:
    return Errors(*map(sum, zip(*errors, strict=True)))


def total_jaccard(errors: Iterable[JaccardErrors]) -> JaccardErrors:
    return JaccardErrors(*map(sum, zip(*errors, strict=True)))


def compare(
    reference: Sequence[Turn],
    found: Sequence[Turn],
    scored: Sequence[Span] | None = None,
    collar: float = 0.25,
    overlap: bool = True,
    definition: Definition = "pyannote",
) -> DerComparison:
    """Return the DER's parts within `scored`, under the best one-to-one mapping of speakers.

    `collar` seconds on each side of every reference boundary are left out; pyannote.metrics
    calls twice this the collar. Without `overlap`, overlapping speech is left out too.
    """
    is_md_eval = definition == "md-eval"
    if not is_md_eval:
        reference = [turn for turn in reference if turn.end > turn.start]
    elif not reference:
        # md-eval visits only the recordings that have reference turns.
        return DerComparison(Errors(), {})
    elif scored is None:
        scored = [(min(turn.start for turn in reference), max(turn.end for turn in reference))]
    collars = [(time - collar, time + collar) for turn in reference for time in turn[:2]]
    times = _boundaries([*reference, *found], [*collars, *(scored or ())])
    ref, hyp = _activity(times, reference), _activity(times, found)
    ref_count, hyp_count = ref.active.sum(axis=0), hyp.active.sum(axis=0)
    # To md-eval, two turns at once are overlap even if one person speaks both.
    at_once = _depth(times, [turn[:2] for turn in reference]) if is_md_eval else ref_count
    evaluated = _seconds_within(times, scored)
    seconds = evaluated * (_depth(times, collars) == 0) * (overlap | (at_once < 2))

    agreement = _shared_seconds(ref, hyp, seconds)
    # md-eval matches speakers before it removes collars and overlap.
    matched_by = _shared_seconds(ref, hyp, evaluated) if is_md_eval else agreement
    pairs = _best_pairs(matched_by)
    paired = seconds @ np.minimum(ref_count, hyp_count)
    errors = Errors(
        speech=float(seconds @ ref_count),
        missed=float(seconds @ np.maximum(ref_count - hyp_count, 0)),
        false_alarm=float(seconds @ np.maximum(hyp_count - ref_count, 0)),
        confusion=max(0.0, float(paired - sum(agreement[pair] for pair in pairs))),
    )
    return DerComparison(errors, {hyp.names[column]: ref.names[row] for row, column in pairs})


def jaccard_errors(
    reference: Sequence[Turn], found: Sequence[Turn], scored: Sequence[Span] | None = None
) -> JaccardErrors:
    """As DIHARD's dscore: no collar, overlap scored, and the matching with the lowest JER."""
    times = _boundaries([*reference, *found], scored or ())
    ref, hyp = _activity(times, reference), _activity(times, found)
    seconds = _seconds_within(times, scored)
    ref_seconds, hyp_seconds = (
        np.array([seconds[row].sum() for row in side.active]) for side in (ref, hyp)
    )
    speaks = ref_seconds > 0
    shared = _shared_seconds(ref, hyp, seconds)[speaks]
    indices = shared / (ref_seconds[speaks, None] + hyp_seconds - shared)
    right = sum(indices[pair] for pair in _best_pairs(indices))
    return JaccardErrors(len(indices), max(0.0, float(len(indices) - right)))


class _Activity(NamedTuple):
    names: list[str]
    active: NDArray[np.bool_]
    """[speakers, stretches between neighbouring boundaries]"""


def _boundaries(turns: Iterable[Turn], spans: Iterable[Span]) -> NDArray[np.float64]:
    """Return every time at which a turn or span starts or ends, in order."""
    return np.unique(np.array([*(turn[:2] for turn in turns), *spans, (0.0, 0.0)]))


def _activity(times: NDArray[np.float64], turns: Iterable[Turn]) -> _Activity:
    spans: dict[str, list[Span]] = {}
    for turn in turns:
        spans.setdefault(turn.speaker, []).append((turn.start, turn.end))
    active = np.zeros((len(spans), len(times) - 1), dtype=bool)
    for row, own in zip(active, spans.values(), strict=True):
        row[:] = _depth(times, own) > 0
    return _Activity(list(spans), active)


def _depth(times: NDArray[np.float64], spans: Sequence[Span]) -> NDArray[np.intp]:
    """Count the spans that cover each interval between neighbouring `times`."""
    starts, ends = np.searchsorted(times, np.reshape(spans, (-1, 2))).T
    opened = np.bincount(starts, minlength=len(times)) - np.bincount(ends, minlength=len(times))
    return np.cumsum(opened)[:-1]


def _seconds_within(
    times: NDArray[np.float64], scored: Sequence[Span] | None
) -> NDArray[np.float64]:
    return np.diff(times) * (scored is None or _depth(times, scored) > 0)


def _shared_seconds(
    ref: _Activity, hyp: _Activity, seconds: NDArray[np.float64]
) -> NDArray[np.float64]:
    shared = np.zeros((len(ref.names), len(hyp.names)))
    for column, active in enumerate(hyp.active):
        shared[:, column] = ref.active[:, active] @ seconds[active]
    return shared


def _best_pairs(gains: NDArray[np.float64]) -> list[tuple[int, int]]:
    """Match rows to columns one to one for the highest sum, leaving out pairs that gain nothing."""
    # Imported here: it takes most of a second, and audio with no reference is not scored.
    from scipy.optimize import linear_sum_assignment

    pairs = zip(*linear_sum_assignment(gains, maximize=True), strict=True)
    return [pair for pair in pairs if gains[pair]]
