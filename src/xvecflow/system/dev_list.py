"""Taking a system's dev scores from the workflow's files for the list that chose it."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from xvecflow.arrays import Float32s, Float64s, Indexes
from xvecflow.backend.backend import Backend
from xvecflow.backend.dev_scores import (
    DevScores,
    ImpostorScores,
    pairs_of,
    score_larger_enrollments,
)
from xvecflow.backend.evaluation_stage import score_columns
from xvecflow.backend.statistics import Counts
from xvecflow.backend.xvector_set import Xvectors, XvectorSet, side_rows
from xvecflow.corpus.selection import Selection
from xvecflow.corpus.trials.resolved import ResolvedTrials
from xvecflow.formats.scores import UNSCORED

logger = logging.getLogger(__name__)

# The job runs on a cluster's head node, so it scores only part of a very long list again.
_MOST_RESCORED = 1_000_000


def read_dev_scores(
    name: str,
    trials: Path,
    scores: Path,
    backend: Path,
    layer: str,
    shards: Sequence[Path],
    sides: tuple[Selection, Selection] | None,
) -> DevScores | None:
    """Return the list's non-target scores, or None if it has none.

    With the x-vectors' `shards` and the list's `sides`, they are also found for larger enrollments.
    """
    # These files are not the rule's inputs, so Snakemake does not make a deleted one again.
    if lacking := [path for path in (trials, scores, *shards) if not path.exists()]:
        logger.warning("%s: is missing, so the system gets no dev scores.", lacking[0])
        return None
    resolved = ResolvedTrials.load(trials)
    assert resolved.labels is not None
    values, pairs = score_columns([scores], resolved)[:, 0], pairs_of(resolved)
    rows = np.flatnonzero(~resolved.labels & (values != UNSCORED))
    if not (as_listed := ImpostorScores.of(values[rows], pairs[rows])):
        return None
    sizes = [len(each) for each in resolved.enroll.utterances]
    found = {int(np.median(sizes)): as_listed}
    if sides and max(sizes) == 1:
        enroll = XvectorSet(shards, sides[0], layer).whole()
        test = enroll if sides[0] == sides[1] else XvectorSet(shards, sides[1], layer).whole()
        rows = rows[:: 1 + len(rows) // _MOST_RESCORED]
        found |= _rescore(Backend.load(backend), resolved, rows, pairs[rows], enroll, test)
    return DevScores(name, found)


def _rescore(
    backend: Backend,
    resolved: ResolvedTrials,
    rows: Indexes,
    pairs: Indexes,
    enroll: Xvectors,
    test: Xvectors,
) -> dict[int, ImpostorScores]:
    model_of = side_rows(resolved.enroll, enroll).rows[resolved.enroll.of_trial[rows]]
    test_of = side_rows(resolved.test, test).rows[resolved.test.of_trial[rows]]

    def score(models: Float32s, counts: Counts) -> Float64s:
        return backend.score(models, counts, test.vectors, model_of, test_of)

    return score_larger_enrollments(enroll.vectors, enroll.speakers, score, pairs)
