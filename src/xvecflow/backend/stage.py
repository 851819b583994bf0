"""The jobs that train a back end and score a trial list."""

import logging
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from xvecflow.backend.backend import Backend, train_backend
from xvecflow.config.backends import BackendSettings
from xvecflow.corpus.resolved_trials import ResolvedTrials, Side
from xvecflow.corpus.selection import Selection
from xvecflow.corpus.xvector_set import Xvectors, XvectorSet
from xvecflow.formats.scores import UNSCORED, write_scores

logger = logging.getLogger(__name__)


def fit_backend(
    shards: list[Path],
    output: Path,
    layer: str,
    backend: BackendSettings,
    data: Selection,
    center: Selection | None = None,
) -> None:
    """Train a back end on one layer's x-vectors, a shard at a time."""
    training = XvectorSet(shards, data, layer)
    mean = XvectorSet(shards, center, layer).mean() if center else None
    train_backend(
        backend, lambda: ((part.vectors, part.speakers) for part in training.by_shard()), mean
    ).save(output)


def score_trials(
    trials: Path,
    backend: Path,
    shards: list[Path],
    output: Path,
    layer: str,
    enroll: Selection,
    test: Selection,
) -> None:
    """Score every trial. One whose audio was skipped gets a score that no threshold accepts."""
    resolved = ResolvedTrials.load(trials)
    enroll_set = XvectorSet(shards, enroll, layer).whole()
    test_set = enroll_set if test == enroll else XvectorSet(shards, test, layer).whole()
    models, tests = _average(resolved.enroll, enroll_set), _average(resolved.test, test_set)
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
    logger.info("scored %d trials", len(scores))


class _Averages(NamedTuple):
    vectors: NDArray[np.float32]
    counts: NDArray[np.int64]


def _average(side: Side, xvectors: Xvectors) -> _Averages:
    rows = {utterance: row for row, utterance in enumerate(xvectors.utterances)}
    vectors = np.zeros((len(side.names), xvectors.vectors.shape[1]), dtype=np.float32)
    counts = np.zeros(len(side.names), dtype=np.int64)
    for position, utterances in enumerate(side.utterances):
        if found := [rows[utterance] for utterance in utterances if utterance in rows]:
            vectors[position], counts[position] = xvectors.vectors[found].mean(axis=0), len(found)
    wanted = np.array([len(utterances) for utterances in side.utterances])
    if reduced := np.count_nonzero((counts > 0) & (counts < wanted)):
        logger.warning("%d models are enrolled without some audio that was skipped.", reduced)
    return _Averages(vectors, counts)
