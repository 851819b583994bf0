"""The jobs that score a diarized trial list, and that tune where its clustering stops."""

import logging
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from xvecflow.arrays import Float32s
from xvecflow.backend.backend import Backend
from xvecflow.backend.xvector_set import XvectorSet, average_side
from xvecflow.corpus.trials.resolved import ResolvedTrials, Side
from xvecflow.diarization import trials as scoring
from xvecflow.diarization.shards import SystemKey, read_candidates, read_segments
from xvecflow.diarization.side_files import SideFiles
from xvecflow.diarization.thresholds import best_threshold, read_threshold, write_threshold
from xvecflow.errors import InputError
from xvecflow.formats.scores import UNSCORED, write_durations, write_scores
from xvecflow.metrics.detection import equal_error_rate

logger = logging.getLogger(__name__)


class _LoadedSide:
    def __init__(self, side: Side, files: SideFiles, key: SystemKey, backend: Backend) -> None:
        self._side, self._files, self._layer, self._backend = side, files, key.layer, backend
        self.heard = read_candidates(files.candidates, key)

    def options(self, threshold: float | None) -> scoring.Options:
        side, backend = self._side, self._backend
        if not self._files.candidates:
            return self._whole
        if side.marks is None:
            return scoring.any_candidate(side, self.heard, threshold, backend.dim)
        return scoring.marked_candidates(side, self.heard, self._marked, backend, threshold)

    @cached_property
    def _whole(self) -> scoring.Options:
        xvectors = XvectorSet(self._files.shards, self._files.dataset, self._layer).whole()
        vectors, counts, seconds = average_side(self._side, xvectors)
        found = counts > 0
        return scoring.Options(vectors[found], counts[found], seconds[found], found.astype(int))

    @cached_property
    def _marked(self) -> list[Float32s | None]:
        assert self._side.marks is not None
        utterances = [utterance for each in self._side.utterances for utterance in each]
        rows: dict[str, list[int]] = {}
        for row, utterance in enumerate(utterances):
            rows.setdefault(utterance, []).append(row)
        vectors: list[Float32s | None] = [None] * len(utterances)
        for name, segment in read_segments(self._files.windows, self._files.speech, self._layer):
            for row in rows.get(name, ()):
                vectors[row] = scoring.marked_vector(segment, *self._side.marks[row])
        if silent := [row for row, vector in enumerate(vectors) if vector is None]:
            logger.warning(
                "%d marked stretches hold no speech and enroll nobody, such as %g to %g s of %s.",
                *(len(silent), *self._side.marks[silent[0]], utterances[silent[0]]),
            )
        return vectors


class _List:
    def __init__(self, trials: Path, backend: Path, layer: str, *files: SideFiles) -> None:
        self.resolved, self._backend = ResolvedTrials.load(trials), Backend.load(backend)
        key, sides = SystemKey(layer, backend.stem), (self.resolved.enroll, self.resolved.test)
        self.sides = [
            _LoadedSide(*pair, key, self._backend) for pair in zip(sides, files, strict=True)
        ]

    def score(self, threshold: float | None) -> scoring.Scores:
        models, tests = (side.options(threshold) for side in self.sides)
        of_trials = self.resolved.enroll.of_trial, self.resolved.test.of_trial
        return scoring.best_scores(self._backend, models, tests, *of_trials)


def score_diarized(
    trials: Path,
    backend: Path,
    output: Path,
    durations: Path,
    layer: str,
    enroll: SideFiles,
    test: SideFiles,
    threshold: Sequence[Path] = (),
) -> None:
    """Score each trial by its best candidates: all, or those left by a tuned `threshold`."""
    listed = _List(trials, backend, layer, enroll, test)
    found, resolved = listed.score(next(map(read_threshold, threshold), None)), listed.resolved
    if unscored := np.count_nonzero(found.scores == UNSCORED):
        logger.warning(
            "%s: %d of %d trials have audio that was skipped, and score %g.",
            *(output, unscored, len(found.scores), UNSCORED),
        )
    names = resolved.enroll.name_per_trial(), resolved.test.name_per_trial()
    write_scores(output, *names, found.scores)
    write_durations(durations, found.enroll_seconds, found.test_seconds)


def tune_stop(
    trials: Path, backend: Path, output: Path, layer: str, enroll: SideFiles, test: SideFiles
) -> None:
    """Find the clustering threshold that gives a labelled list its lowest EER."""
    listed = _List(trials, backend, layer, enroll, test)
    labels = listed.resolved.labels
    if labels is None:
        raise InputError(f"{trials}: has no labels to tune on. Name another list as 'tune_on'.")
    merges = [each.absorbed for side in listed.sides for each, _ in side.heard.values()]
    threshold, eer = best_threshold(
        merges, lambda value: equal_error_rate(listed.score(value).scores, labels)
    )
    logger.info("threshold %g, with an EER of %.2f%%", threshold, 100 * eer)
    write_threshold(output, threshold)
