"""The jobs that train a back end and score a trial list."""

import logging
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from xvecflow.backend.backend import Backend, train_backend
from xvecflow.backend.batches import Batches
from xvecflow.config.backends import BackendSettings
from xvecflow.corpus.resolved_trials import ResolvedTrials, Side
from xvecflow.corpus.selection import Selection
from xvecflow.corpus.xvector_set import Xvectors, XvectorSet
from xvecflow.formats.durations import write_durations
from xvecflow.formats.scores import UNSCORED, write_scores
from xvecflow.formats.xvectors import XvectorShard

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


def score_trials(
    trials: Path,
    backend: Path,
    shards: list[Path],
    output: Path,
    layer: str,
    enroll: Selection,
    test: Selection,
    durations: Path | None = None,
) -> None:
    """Score every trial. One whose audio was skipped gets a score that no threshold accepts."""
    resolved = ResolvedTrials.load(trials)
    enroll_set = XvectorSet(shards, enroll, layer).whole()
    test_set = enroll_set if test == enroll else XvectorSet(shards, test, layer).whole()
    models, tests = average_side(resolved.enroll, enroll_set), average_side(resolved.test, test_set)
    model_of, test_of = resolved.enroll.of_trial, resolved.test.of_trial
    scorable = (models.counts[model_of] > 0) & (tests.counts[test_of] > 0)
    scores = np.full(len(scorable), UNSCORED)
    scores[scorable] = Backend.load(backend).score(
        models.vectors, models.counts.clip(1), tests.vectors, model_of[scorable], test_of[scorable]
    )
    if not scorable.all():
        logger.warning(
            "%s: %d of %d trials have audio that was skipped, and score %g.",
            *(output, np.count_nonzero(~scorable), len(scorable), UNSCORED),
        )
    write_scores(output, resolved.enroll.name_per_trial(), resolved.test.name_per_trial(), scores)
    if durations:
        write_durations(durations, models.seconds[model_of], tests.seconds[test_of])
    logger.info("scored %d trials", len(scores))


class Averages(NamedTuple):
    vectors: NDArray[np.float32]
    counts: NDArray[np.int64]
    seconds: NDArray[np.float64]


def average_side(side: Side, xvectors: Xvectors) -> Averages:
    rows = {utterance: row for row, utterance in enumerate(xvectors.utterances)}
    vectors = np.zeros((len(side.names), xvectors.vectors.shape[1]), dtype=np.float32)
    counts, seconds = np.zeros(len(side.names), dtype=np.int64), np.zeros(len(side.names))
    for position, utterances in enumerate(side.utterances):
        if found := [rows[utterance] for utterance in utterances if utterance in rows]:
            vectors[position], counts[position] = xvectors.vectors[found].mean(axis=0), len(found)
            seconds[position] = xvectors.seconds[found].sum()
    wanted = np.array([len(utterances) for utterances in side.utterances])
    if reduced := np.count_nonzero((counts > 0) & (counts < wanted)):
        logger.warning("%d models are enrolled without some audio that was skipped.", reduced)
    return Averages(vectors, counts, seconds)
