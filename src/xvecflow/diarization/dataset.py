"""Diarizing a dataset's recordings from stored windows, and tuning the threshold on one."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from xvecflow.backend.backend import Backend
from xvecflow.config.datasets import RttmSettings
from xvecflow.config.diarization import DiarizationSettings
from xvecflow.corpus.recordings import Recording, read_recordings
from xvecflow.diarization.count import SpeakerCount
from xvecflow.diarization.scoring import against_reference
from xvecflow.diarization.shards import read_segments
from xvecflow.diarization.speakers import Segment, to_turns
from xvecflow.diarization.stretches import Stretch, start_of, tree_of, turns_of
from xvecflow.diarization.thresholds import best_threshold, write_threshold
from xvecflow.errors import InputError

Heard = tuple[Recording, list[Stretch]]

# A threshold is looked for among each recording's last merges: this many for each speaker.
_MERGES_PER_SPEAKER = 3


def with_segments(
    recordings: Sequence[Recording], windows: Sequence[Path], speech: Sequence[Path], layer: str
) -> Iterator[Heard]:
    """Yield each recording once its segments have been read. Skipped ones have none to read."""
    place = {utterance: n for n, each in enumerate(recordings) for utterance in each.utterances}
    waiting: dict[int, list[Stretch]] = {n: [] for n in range(len(recordings))}

    def finished(n: int) -> Heard:
        return recordings[n], sorted(waiting.pop(n), key=start_of)

    for utterance, segment in read_segments(windows, speech, layer):
        if (n := place.get(utterance)) is not None:
            waiting[n].append(segment)
            if len(waiting[n]) == len(recordings[n].utterances):
                yield finished(n)
    yield from map(finished, list(waiting))


def tune_threshold(
    heard: Iterator[Heard], backend: Backend, settings: DiarizationSettings, scoring: RttmSettings
) -> float | None:
    """Return the threshold with the lowest DER, or None if no scored recording has speech."""
    scored = [(each, segments) for each, segments in heard if each.reference and segments]
    trees = [tree_of(segments, backend) for _, segments in scored]
    # By recording and number of clusters: thresholds that cut its tree alike give the same turns.
    known: dict[tuple[int, int], float] = {}

    def wrong_seconds(n: int, threshold: float) -> float:
        (recording, stretches), count = scored[n], trees[n].count_at(threshold)
        if (n, count) not in known:
            windows = [each for each in stretches if isinstance(each, Segment)]
            if windows and settings.method == "ahc":
                turns = to_turns(windows, trees[n].labels(count), backend, settings)
            else:
                turns = turns_of(stretches, backend, settings, SpeakerCount(), threshold)
            known[n, count] = against_reference(recording, turns, scoring).errors.wrong
        return known[n, count]

    def error(threshold: float) -> float:
        return sum(wrong_seconds(n, threshold) for n in range(len(scored)))

    speakers = (len({turn.speaker for turn in each.reference or ()}) for each, _ in scored)
    merges = [t.scores[-_MERGES_PER_SPEAKER * n :] for t, n in zip(trees, speakers, strict=True)]
    return best_threshold(merges, error)[0] if scored else None


def tune_rttm(
    recordings: Path,
    windows: list[Path],
    speech: list[Path],
    backend: Path,
    output: Path,
    layer: str,
    diarization: DiarizationSettings,
    settings: RttmSettings,
) -> None:
    """Find the clustering threshold that gives a dataset with a reference its lowest DER."""
    heard = with_segments(read_recordings(recordings), windows, speech, layer)
    threshold = tune_threshold(heard, Backend.load(backend), diarization, settings)
    if threshold is None:
        raise InputError(
            f"diarization.tune_on: no recording of '{recordings.stem}' has both speech and turns "
            "in its reference. Name another dataset."
        )
    write_threshold(output, threshold)
