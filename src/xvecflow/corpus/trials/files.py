"""A trial list with its enrollments, and a hash of what the two say."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from json.encoder import encode_basestring_ascii as _json_string
from pathlib import Path

import numpy as np

from xvecflow.corpus.channels import parse_channel
from xvecflow.corpus.trials.assist import read_assisted_enrollments
from xvecflow.corpus.trials.enrollments import Enrollments, read_enrollments
from xvecflow.corpus.trials.lists import TrialList, read_trials
from xvecflow.formats.digests import digest
from xvecflow.formats.table import Column

_CELLS_PER_BLOCK = 1 << 14


def read_lists(
    trials: Path, enrollments: Path | None, assisted: bool = False
) -> tuple[TrialList, Enrollments | None, str]:
    """The hash is the same whatever the files' paths, encodings and layouts."""
    listed = read_trials(trials)
    enrolled = (
        (read_assisted_enrollments if assisted else read_enrollments)(enrollments)
        if enrollments
        else None
    )
    models = enrolled.models if enrolled else {}
    lines = [line for each in models.values() for _, line in each]
    others: list[object] = [{model: [name for name, _ in each] for model, each in models.items()}]
    if enrolled and enrolled.marks:
        others.append([str(enrolled.marks[line]) for line in lines])
    if enrolled and enrolled.channels:
        others.append({"enrolled channels": [enrolled.channels[line] for line in lines]})
    for name, sides in (("enroll sides", listed.enroll_sides), ("test sides", listed.test_sides)):
        if sides is not None:
            others.append({name: digest(sides[:])})
    return listed, enrolled, _digest(listed, *others)


def named_channels(listed: TrialList, enrolled: Enrollments | None) -> list[set[int | None]]:
    """Return the channels named for enrollments and for tests, with None for an empty cell."""
    enroll, test = (
        {parse_channel(cell) for cell in sides.names} if sides else set()
        for sides in (listed.enroll_sides, listed.test_sides)
    )
    return [enroll.union(enrolled.channels.values() if enrolled else ()), test]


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
    items = np.array([f", {as_json(name)}".encode() for name in column.names], dtype=object)
    yield b"[" + as_json(column[0]).encode()
    for start in range(1, len(column), _CELLS_PER_BLOCK):
        yield b"".join(items[column.codes[start : start + _CELLS_PER_BLOCK]].tolist())
    yield b"]"
