"""The jobs that train a back end and score a trial list."""

import logging
from collections.abc import Sequence
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np

from xvecflow.arrays import Float32s, Float64s
from xvecflow.backend.backend import Backend, train_backend
from xvecflow.backend.quality import measure_tests
from xvecflow.backend.statistics import Batches
from xvecflow.backend.xvector_set import SideRows, XvectorSet, side_rows
from xvecflow.config.backends import BackendSettings
from xvecflow.corpus.selection import Selection
from xvecflow.corpus.trials.resolved import ResolvedTrials, Side
from xvecflow.formats.scores import UNSCORED, write_durations, write_scores
from xvecflow.formats.tsv import gc_paused
from xvecflow.formats.xvectors import XvectorShard
from xvecflow.speech.quality import combined, read_qualities

logger = logging.getLogger(__name__)


def fit_backend(
    shards: list[Path],
    output: Path,
    layer: str,
    backend: BackendSettings,
    data: Selection,
    center: Selection | None = None,
    adapt: Selection | None = None,
    cohort: Selection | None = None,
    copies: Sequence[Path] = (),
) -> None:
    """Train a back end on one layer's x-vectors, a shard at a time.

    `copies` says which of `shards` hold augmented copies of `data`.
    """
    clean = [path for path in shards if path not in copies]

    def batches(dataset: Selection, extra: Sequence[Path] = ()) -> Batches:
        xvectors = XvectorSet(clean, dataset, layer)
        return lambda: chain(
            ((part.vectors, part.speakers) for part in xvectors.by_shard()),
            ((shard.vectors(layer), shard.speakers) for shard in map(XvectorShard, extra)),
        )

    train_backend(
        backend,
        batches(data, copies),
        XvectorSet(clean, center, layer).mean() if center else None,
        adapt=batches(adapt) if adapt else None,
        cohort=batches(cohort) if cohort else None,
    ).save(output)


@gc_paused()
def score_trials(
    trials: Path,
    backend: Path,
    shards: list[Path],
    output: Path,
    layer: str,
    enroll: Selection,
    test: Selection,
    durations: Path | None = None,
    quality: Sequence[Path] = (),
) -> None:
    """Score every trial. One whose audio was skipped gets a score that no threshold accepts.

    With the `quality` of the test audio, the file of durations gets each trial's measures too.
    """
    resolved, loaded = ResolvedTrials.load(trials), Backend.load(backend)
    enroll_set = XvectorSet(shards, enroll, layer).whole()
    test_set = enroll_set if test == enroll else XvectorSet(shards, test, layer).whole()
    models, tests = side_rows(resolved.enroll, enroll_set), side_rows(resolved.test, test_set)
    scores = _scores(resolved, loaded, models, tests)
    if unscored := np.count_nonzero(scores == UNSCORED):
        logger.warning(
            "%s: %d of %d trials have audio that was skipped, and score %g.",
            *(output, unscored, len(scores), UNSCORED),
        )
    write_scores(output, resolved.enroll.name_per_trial(), resolved.test.name_per_trial(), scores)
    if durations:
        write_durations(
            durations,
            models.seconds.astype(np.float32).take(resolved.enroll.of_trial),
            tests.seconds.astype(np.float32).take(resolved.test.of_trial),
            _measures(resolved.test, loaded, tests, test_set.utterances, quality)
            if quality
            else None,
        )
    logger.info("scored %d trials", len(scores))


def _measures(
    side: Side, backend: Backend, tests: SideRows, embedded: list[str], files: Sequence[Path]
) -> Float32s:
    measured = {name: each for path in files for name, each in read_qualities(path).items()}
    usable = {name: measured[name] for name in embedded}
    audio = [combined(list(map(usable.get, names))) for names in side.utterances]
    rows = measure_tests(backend, tests.vectors[tests.rows], audio)
    return rows.astype(np.float32)[side.of_trial]


def _scores(
    resolved: ResolvedTrials, backend: Backend, models: SideRows, tests: SideRows
) -> Float64s:
    model_of, test_of = (
        models.rows.take(resolved.enroll.of_trial),
        tests.rows.take(resolved.test.of_trial),
    )
    score = partial(backend.score, models.vectors, models.counts, tests.vectors)
    scorable = (model_of >= 0) & (test_of >= 0)
    if scorable.all():
        return score(model_of, test_of)
    scores = np.full(len(scorable), UNSCORED)
    model_of, test_of = model_of[scorable], test_of[scorable]
    scores[scorable] = score(model_of, test_of)
    return scores
