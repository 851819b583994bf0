"""The job that turns a score file into error rates."""

import logging
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from xvecflow.corpus.resolved_trials import ResolvedTrials, Side
from xvecflow.formats.scores import UNSCORED, read_scores
from xvecflow.formats.versioned import damaged
from xvecflow.metrics.evaluation import Evaluation, error_rates, histogram, write_evaluation

logger = logging.getLogger(__name__)


def evaluate_scores(
    scores: Path, trials: Path, output: Path, model: str, layer: str, backend: str, name: str
) -> None:
    """Measure the scores of the trial list called `name`."""
    resolved, values = ResolvedTrials.load(trials), read_scores(scores)
    if len(values) != len(resolved.test.of_trial):
        raise damaged(scores, f"{len(values)} scores for {len(resolved.test.of_trial)} trials")
    labels, rates = resolved.labels, None
    numbers: dict[str, int] = {}
    enroll_speakers = _number_speakers(resolved.enroll, numbers)
    speakers = len(numbers) if enroll_speakers is not None else None
    if labels is not None and labels.any() and not labels.all():
        rates = error_rates(
            values, labels, enroll_speakers, _number_speakers(resolved.test, numbers)
        )
    elif labels is not None:
        logger.warning("The list '%s' has only one kind of trial, so no error rates.", name)
    evaluation = Evaluation(
        model=model,
        layer=layer,
        backend=backend,
        trials=name,
        count=len(values),
        targets=None if labels is None else int(labels.sum()),
        unscored=int(np.count_nonzero(values == UNSCORED)),
        speakers=speakers,
        rates=rates,
        histogram=histogram(values, labels),
    )
    write_evaluation(output, evaluation)


def _number_speakers(side: Side, numbers: dict[str, int]) -> NDArray[np.int64] | None:
    """Return each trial's speaker, or None for a side that is mostly unlabelled."""
    if 2 * side.speakers.count("") > len(side.speakers):
        return None
    numbered = [numbers.setdefault(speaker, len(numbers)) for speaker in side.speakers]
    return np.array(numbered, dtype=np.int64)[side.of_trial]
