"""A trial list with its enrollments, and a hash of what the two say."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from xvecflow.corpus.enrollments import read_enrollments
from xvecflow.corpus.trials import TrialList, read_trials
from xvecflow.formats.digests import digest


class Enrollments(NamedTuple):
    path: Path
    models: Mapping[str, list[tuple[str, int]]]


def read_lists(trials: Path, enrollments: Path | None) -> tuple[TrialList, Enrollments | None, str]:
    """The hash is the same whatever the files' paths, encodings and layouts."""
    listed = read_trials(trials)
    models = read_enrollments(enrollments) if enrollments else {}
    content = digest(
        [listed.enroll, listed.test, listed.labels],
        {model: [utterance for utterance, _ in each] for model, each in models.items()},
    )
    return listed, Enrollments(enrollments, models) if enrollments else None, content
