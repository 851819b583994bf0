"""A trial list with its enrollments, and a hash of what the two say."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from xvecflow.corpus.assist import read_marks
from xvecflow.corpus.enrollments import read_enrollments
from xvecflow.corpus.trials import TrialList, read_trials
from xvecflow.formats.digests import digest
from xvecflow.formats.rttm import Span


class Enrollments(NamedTuple):
    path: Path
    models: Mapping[str, list[tuple[str, int]]]
    marks: Mapping[int, Span] | None = None
    """For assisted enrollment: the stretch that each line marks."""


def read_lists(
    trials: Path, enrollments: Path | None, assisted: bool = False
) -> tuple[TrialList, Enrollments | None, str]:
    """The hash is the same whatever the files' paths, encodings and layouts."""
    listed = read_trials(trials)
    if enrollments and assisted:
        models, marks = read_marks(enrollments)
    else:
        models, marks = read_enrollments(enrollments) if enrollments else {}, None
    content = digest(
        [listed.enroll, listed.test, listed.labels],
        {model: [utterance for utterance, _ in each] for model, each in models.items()},
        *([[str(marks[line]) for each in models.values() for _, line in each]] if marks else []),
    )
    return listed, Enrollments(enrollments, models, marks) if enrollments else None, content
