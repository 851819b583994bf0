"""Finding new recordings that do not match their speaker's others, or that match someone else."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from xvecflow.arrays import Float32s, Float64s
from xvecflow.backend.backend import Backend
from xvecflow.backend.calibration import Durations
from xvecflow.recognition.answers import Enrolled
from xvecflow.recognition.gallery import Gallery
from xvecflow.system.gallery_store import StoredRecording

if TYPE_CHECKING:
    from xvecflow.recognition.system import System

logger = logging.getLogger(__name__)

_PEOPLE_AT_ONCE = 256
_SCORES_AT_ONCE = 1 << 22
# Without a calibration, thresholds lie this far from the gallery's usual score of two people
# towards its usual score of one person. They need a few people who have several recordings.
_MISMATCH_SHARE, _MATCH_SHARE = 0.4, 0.7
_FEWEST_PEOPLE, _SAMPLED_PEOPLE, _SAMPLED_RECORDINGS = 3, 100, 5


class Thresholds(NamedTuple):
    mismatch: float
    """Below this score, a recording does not match its speaker."""
    match: float
    """From this score, it matches another."""


_FOR_PLAIN_COSINES = Thresholds(0.3, 0.6)


class _Trials(NamedTuple):
    """Some recordings, each against the mean of its speaker's others."""

    recordings: list[StoredRecording]
    scores: Float64s
    seconds: Float64s
    """The length of the others."""


def find_doubts(
    system: "System", gallery: Gallery, new: Sequence[Enrolled], threshold: float | None
) -> dict[int, list[str]]:
    """Return the warnings about these recordings, which are already in the gallery, by their id."""
    if not new:
        return {}
    limits = None if threshold is None else Thresholds(threshold, threshold)
    if not (limits or system.calibrated or (limits := estimate_thresholds(system, gallery))):
        logger.warning(
            "The recordings are not checked against the others, as the system is uncalibrated and "
            "the gallery is too small to show what a match scores. Give --threshold to check them."
        )
        return {}
    doubts: dict[int, list[str]] = defaultdict(list)
    ids, names = {each.id for each in new}, list(dict.fromkeys(each.speaker for each in new))
    for start in range(0, len(names), _PEOPLE_AT_ONCE):
        people = gallery._store.recordings_of(names[start : start + _PEOPLE_AT_ONCE], system._model)
        recordings = [each for own in people.values() for each in own if each.id in ids]
        for recording, warning in (
            *_mismatches(system, _against_own(system._stored.backend, people, ids), limits),
            *_matches(system, gallery, recordings, limits),
        ):
            doubts[recording.id].append(warning)
    return doubts


def estimate_thresholds(system: "System", gallery: Gallery) -> Thresholds | None:
    """Return thresholds for an uncalibrated system, from the scores within the gallery."""
    backend, store = system._stored.backend, gallery._store
    people = store.recordings_of(store.with_several_recordings(_SAMPLED_PEOPLE), system._model)
    if len(people) < _FEWEST_PEOPLE:
        is_plain = system._stored.described.card.speakers == () and not backend.steps
        return _FOR_PLAIN_COSINES if is_plain else None
    people = {name: own[:_SAMPLED_RECORDINGS] for name, own in people.items()}
    same = np.median(_against_own(backend, people, None).scores)
    means = np.array([_xvectors(own).mean(axis=0) for own in people.values()])
    firsts = _xvectors([own[0] for own in people.values()])
    scores = backend.score_matrix(means, list(map(len, people.values())), firsts)
    different = np.median(scores[~np.eye(len(people), dtype=bool)])
    if same <= different:
        return None
    shares = (_MISMATCH_SHARE, _MATCH_SHARE)
    return Thresholds(*(float(different + share * (same - different)) for share in shares))


def _against_own(
    backend: Backend, people: Mapping[str, list[StoredRecording]], ids: set[int | None] | None
) -> _Trials:
    recordings, means, counts, seconds = [], [], [], []
    for own in people.values():
        total, length = _xvectors(own).sum(axis=0, dtype=np.float64), sum(e.seconds for e in own)
        for each in own:
            if len(own) > 1 and (ids is None or each.id in ids):
                recordings.append(each)
                means.append((total - each.xvector) / (len(own) - 1))
                counts.append(len(own) - 1)
                seconds.append(length - each.seconds)
    pairs = np.arange(len(recordings))
    scores = backend.score(np.array(means), counts, _xvectors(recordings), pairs, pairs)
    return _Trials(recordings, scores, np.array(seconds))


def _mismatches(
    system: "System", trials: _Trials, limits: Thresholds | None
) -> Iterator[tuple[StoredRecording, str]]:
    durations = Durations(trials.seconds, [each.seconds for each in trials.recordings])
    values, least = trials.scores, limits.mismatch if limits else 0.0
    if not limits and (calibration := system._stored.calibration):
        values = calibration.llrs(trials.scores, durations)
    for each, value in zip(trials.recordings, values.tolist(), strict=True):
        if value < least:
            evidence = _evidence(value, limits)
            yield each, f"does not match the other recordings of '{each.speaker}' ({evidence})"


def _matches(
    system: "System", gallery: Gallery, recordings: list[StoredRecording], limits: Thresholds | None
) -> Iterator[tuple[StoredRecording, str]]:
    index = system._index_of(gallery)
    roster = index.roster()
    if (others := len(roster.people) - 1) < 1:
        return
    # As in identification, the others share an even prior, so that a crowd gives no false alarms.
    least, step = limits.match if limits else math.log(others), 1 + _SCORES_AT_ONCE // others
    for start in range(0, len(recordings), step):
        some = recordings[start : start + step]
        values = roster.scores(_xvectors(some))
        if not limits and (calibration := system._stored.calibration):
            durations = Durations(roster.seconds[:, None], [each.seconds for each in some])
            values = calibration.llrs(values, durations)
        # One of the best two may be the recording's own speaker.
        best = np.argpartition(-values, 1, axis=0)[:2]
        names = index.names(set(roster.people[best].ravel().tolist()))
        for column, each in enumerate(some):
            for row in best[:, column]:
                name, value = names.get(int(roster.people[row])), values[row, column]
                if name not in (None, each.speaker) and value >= least:
                    evidence = _evidence(value, limits)
                    yield (
                        each,
                        f"is enrolled as '{each.speaker}', but matches '{name}' ({evidence})",
                    )
                    break


def _evidence(value: float, limits: Thresholds | None) -> str:
    return f"score {value:.3f}" if limits else f"LLR {value:+.2f}"


def _xvectors(recordings: Sequence[StoredRecording]) -> Float32s:
    return np.array([each.xvector for each in recordings])
