"""The jobs that diarize a dataset from its stored x-vectors, and that tune the threshold for it."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from xvecflow.backend.backend import Backend
from xvecflow.backend.evaluation import read_choice
from xvecflow.config.datasets import RttmSettings
from xvecflow.config.diarization import DiarizationSettings
from xvecflow.corpus.recordings import Recording, read_recordings
from xvecflow.diarization.clustering.labels import SpeakerCount
from xvecflow.diarization.embedded import Embedded, start_of, tree_of, turns_of
from xvecflow.diarization.scoring import against_reference, write_results
from xvecflow.diarization.shards import read_segments
from xvecflow.diarization.thresholds import best_threshold, read_diarization, write_threshold
from xvecflow.diarization.turns import Segment, to_turns
from xvecflow.errors import InputError

EmbeddedRecording = tuple[Recording, list[Embedded]]

# The threshold is searched for among each recording's last merges, this many for each speaker.
_MERGES_PER_SPEAKER = 3


def with_segments(
    recordings: Sequence[Recording], windows: Sequence[Path], speech: Sequence[Path], layer: str
) -> Iterator[EmbeddedRecording]:
    """Yield each recording with its embedded segments. Skipped audio comes last, with none."""
    place = {utterance: n for n, each in enumerate(recordings) for utterance in each.utterances}
    waiting: dict[int, list[Embedded]] = {n: [] for n in range(len(recordings))}

    def finished(n: int) -> EmbeddedRecording:
        return recordings[n], sorted(waiting.pop(n), key=start_of)

    for utterance, segment in read_segments(windows, speech, layer):
        if (n := place.get(utterance)) is not None:
            waiting[n].append(segment)
            if len(waiting[n]) == len(recordings[n].utterances):
                yield finished(n)
    yield from map(finished, list(waiting))


def tune_threshold(
    embedded: Iterator[EmbeddedRecording],
    backend: Backend,
    settings: DiarizationSettings,
    scoring: RttmSettings,
) -> float | None:
    """Return the threshold with the lowest DER, or None if no scored recording has speech."""
    scored = [(each, segments) for each, segments in embedded if each.reference and segments]
    trees = [tree_of(segments, backend) for _, segments in scored]
    # Cached by recording and cluster count, since many thresholds cut a tree in the same place.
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
    embedded = with_segments(read_recordings(recordings), windows, speech, layer)
    threshold = tune_threshold(embedded, Backend.load(backend), diarization, settings)
    if threshold is None:
        raise InputError(
            f"diarization.tune_on: no recording of '{recordings.stem}' has both speech and turns "
            "in its reference. Name another dataset."
        )
    write_threshold(output, threshold)


def write_rttm(
    system: Path,
    recordings: Path,
    windows: list[Path],
    speech: list[Path],
    output: Path,
    outcome: Path,
    settings: RttmSettings,
) -> None:
    """Fill the folder `output`, which is named for the dataset, with a file for each recording."""
    choice, own = read_choice(system), read_diarization(system)
    backend = Backend.load(system / "backend.safetensors")
    threshold = own.threshold if settings.threshold is None else settings.threshold
    found = []
    for each, segments in with_segments(read_recordings(recordings), windows, speech, choice.layer):
        count = SpeakerCount.of(each.speakers, settings.min_speakers, settings.max_speakers)
        found.append((each, turns_of(segments, backend, own.settings, count, threshold)))
    write_results(output, outcome, found, settings, choice.model, threshold, own.settings.tune_on)
