"""A trial list with its enrollments, and a hash of what the two say."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain
from json.encoder import encode_basestring_ascii as _json_string
from pathlib import Path
from typing import NamedTuple

import numpy as np

from xvecflow.corpus.assist import read_marks
from xvecflow.corpus.enrollments import read_enrollments
from xvecflow.corpus.trials import TrialList, read_trials
from xvecflow.formats.column import Column, joined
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
    content = _digest(
        listed,
        {model: [utterance for utterance, _ in each] for model, each in models.items()},
        *([[str(marks[line]) for each in models.values() for _, line in each]] if marks else []),
    )
    return listed, Enrollments(enrollments, models, marks) if enrollments else None, content


def _digest(listed: TrialList, *others: object) -> str:
    """Equal `digest([enroll, test, labels], *others)`, without holding all of its JSON."""
    labels: Iterable[bytes] = [b"null"]
    if listed.labels is not None:
        codes = np.frombuffer(bytes(listed.labels), np.uint8)
        labels = _json_list(Column(["false", "true"], codes), str)
    enroll, test = (
        _json_list(Column.of(ids), _json_string) for ids in (listed.enroll, listed.test)
    )
    rest = json.dumps(others, sort_keys=True).removeprefix("[").encode()
    hashed = hashlib.sha256()
    for piece in chain([b"[["], enroll, [b", "], test, [b", "], labels, [b"], ", rest]):
        hashed.update(piece)
    return hashed.hexdigest()[: len(digest())]


def _json_list(column: Column, as_json: Callable[[str], str]) -> Iterator[bytes]:
    blocks = column.spelled(lambda name: f", {as_json(name)}".encode())
    yield b"[" + joined(next(blocks)).removeprefix(b", ")
    yield from map(joined, blocks)
    yield b"]"
