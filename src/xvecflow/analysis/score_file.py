"""The workflow's metrics for a score file from any toolkit."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from xvecflow.analysis.operating_points import Errors, errors_at, thresholds_of
from xvecflow.arrays import Float64s, Indexes
from xvecflow.backend.dev_scores import OperatingPoint, speaker_pairs
from xvecflow.backend.evaluation import Costs, costs
from xvecflow.corpus.datasets.kaldi_dir import read_utt2spk
from xvecflow.corpus.trials.ids import IdResolver
from xvecflow.corpus.trials.lists import read_trials
from xvecflow.corpus.trials.score_files import read_score_file, scores_of_key
from xvecflow.errors import InputError
from xvecflow.formats.scores import UNSCORED
from xvecflow.formats.table import Column
from xvecflow.metrics.bootstrap import Intervals, speaker_intervals
from xvecflow.metrics.detection import equal_error_rate, min_dcf

logger = logging.getLogger(__name__)

# What ends the speaker's name at the start of an id, as in id10270/x6u/00001.wav or 103-1240-0001.
_AFTER_SPEAKER = "/-_"


@dataclass(frozen=True)
class LabelledScores:
    path: Path
    """The file that has the labels."""
    scores: Float64s
    labels: NDArray[np.bool_]
    sides: tuple[Column, Column] | None
    """The enrollment and test ids, if there are any."""
    lines: Sequence[int]
    says_llrs: bool


@dataclass(frozen=True)
class FileMetrics:
    """Rates are fractions."""

    count: int
    targets: int
    unscored: int
    speakers: int | None
    """The number of enrolled speakers."""
    eer: float
    min_dcf: float
    other_min_dcfs: dict[float, float]
    """By target prior."""
    intervals: Intervals | None
    costs: Costs | None
    points: list[tuple[float, OperatingPoint, Errors]]
    """For each false-accept rate that the list supports."""


def read_labelled_scores(scores: Path, key: Path | None, allow_missing: bool) -> LabelledScores:
    if key is None:
        file = read_score_file(scores)
        if file.labels is None:
            raise InputError(f"{scores}: has no labels. Name the trial list that has them too.")
        columns = file.columns
        ids = (columns["enroll"], columns["test"]) if "enroll" in columns else None
        lines = file.table.lines
        return LabelledScores(scores, file.scores, file.labels, ids, lines, file.says_llrs)
    try:
        trials = read_trials(key)
    except InputError as error:
        if _has_scores(key):
            raise InputError(f"{key}: has scores. Name the scores first, then the key.") from error
        raise
    if trials.labels is None:
        raise InputError(f"{key}: has no labels. Add a column with target or nontarget.")
    file = read_score_file(scores, trials.test_sides is not None)
    values = scores_of_key(file, trials, allow_missing)
    ids = Column.of(trials.enroll), Column.of(trials.test)
    return LabelledScores(key, values, np.array(trials.labels), ids, trials.lines, file.says_llrs)


def _has_scores(path: Path) -> bool:
    try:
        return bool((read_score_file(path).scores % 1).any())
    except InputError:
        return False


def measure_scores(
    given: LabelledScores, are_llrs: bool, p_targets: Sequence[float], utt2spk: Path | None
) -> FileMetrics:
    scores, labels = given.scores, given.labels
    if labels.all() or not labels.any():
        lacking = "non-target" if labels.any() else "target"
        raise InputError(f"{given.path}: has no {lacking} trials. Error rates need both kinds.")
    speakers = _listed_speakers(given, utt2spk) if utt2spk else _speakers_in_ids(given)
    enroll, test = speakers or (None, None)
    eer, unscored = equal_error_rate(scores, labels), int((scores == UNSCORED).sum())
    if eer > 0.5 and not unscored:
        logger.warning("The EER is over 50%. If the scores are distances, change their sign.")
    points = thresholds_of(scores, labels, speaker_pairs(enroll, test, len(scores)))
    return FileMetrics(
        count=len(scores),
        targets=int(labels.sum()),
        unscored=unscored,
        speakers=None if enroll is None else len(np.unique(enroll)),
        eer=eer,
        min_dcf=min_dcf(scores, labels),
        other_min_dcfs={prior: min_dcf(scores, labels, prior) for prior in p_targets},
        intervals=None if enroll is None else speaker_intervals(scores, labels, enroll, test),
        costs=costs(scores, labels) if are_llrs or given.says_llrs else None,
        points=[
            (rate, point, errors_at(point.threshold, scores, labels))
            for rate, point in points.items()
        ],
    )


def _speakers_in_ids(given: LabelledScores) -> tuple[Indexes, Indexes] | None:
    """Take the speakers from the start of the ids, if that agrees with every label."""
    for separator in _AFTER_SPEAKER if given.sides else "":
        assert given.sides
        names = [[name.partition(separator)[0] for name in side.names] for side in given.sides]
        enroll, test = _numbered(names, given.sides)
        if np.array_equal(enroll == test, given.labels):
            return enroll, test
    return None


def _listed_speakers(given: LabelledScores, utt2spk: Path) -> tuple[Indexes, Indexes]:
    """An id that is not an utterance may be a speaker, as in Kaldi's lists."""
    if given.sides is None:
        raise InputError(f"{given.path}: has no ids to look up in {utt2spk}. Name the key too.")
    speaker_of = read_utt2spk(utt2spk)
    speaker_of = {name: name for name in speaker_of.values()} | speaker_of
    finder, speakers = IdResolver(list(speaker_of), str(utt2spk)), list(speaker_of.values())
    names = [
        [
            speakers[finder.resolve(name, given.path, given.lines[row])]
            for name, row in zip(side.names, side.first_rows(), strict=True)
        ]
        for side in given.sides
    ]
    return _numbered(names, given.sides)


def _numbered(speakers: list[list[str]], sides: tuple[Column, Column]) -> tuple[Indexes, Indexes]:
    numbers: dict[str, int] = {}
    enroll, test = (
        np.array([numbers.setdefault(name, len(numbers)) for name in names])[side.codes]
        for names, side in zip(speakers, sides, strict=True)
    )
    return enroll, test
