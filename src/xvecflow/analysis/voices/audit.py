"""The audit of one or more datasets, and its table, which a dataset's `exclude` takes."""

import logging
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple, get_args

import numpy as np

from xvecflow.analysis.voices.duplicates import find_copies
from xvecflow.analysis.voices.labels import LabelCheck, Labelled, check_labels
from xvecflow.analysis.voices.search import NONE, components
from xvecflow.arrays import Float32s, Indexes
from xvecflow.corpus.utterances import Utterance
from xvecflow.diarization.clustering.labels import members_of
from xvecflow.formats.table import Column
from xvecflow.formats.tsv import gc_paused, write_tsv

logger = logging.getLogger(__name__)

Kind = Literal["mislabelled", "same_person", "duplicate", "shared"]
KINDS: tuple[Kind, ...] = get_args(Kind)


class Item(NamedTuple):
    """A recording or, with no `utterance`, a speaker, whose `path` is then a typical recording."""

    dataset: str = ""
    utterance: str = ""
    speaker: str = ""
    path: str = ""


class Finding(NamedTuple):
    kind: Kind
    item: Item
    """What to leave out, if the finding is right."""
    other: Item
    """What it sounds like. Empty for a recording that sounds like nobody."""
    score: float
    """Higher is more suspect. Only findings of one kind can be compared."""
    own_similarity: float | None = None
    other_similarity: float | None = None

    def cells(self) -> tuple[str | float | None, ...]:
        """Return the values of COLUMNS."""
        numbers = (self.score, self.own_similarity, self.other_similarity)
        rounded = (None if each is None or math.isnan(each) else round(each, 3) for each in numbers)
        return (self.kind, *self.item, *self.other, *rounded)


COLUMNS = (
    *("finding", *Item._fields, *(f"other_{name}" for name in Item._fields)),
    *("score", "own_similarity", "other_similarity"),
)


def write_findings(path: Path, findings: Sequence[Finding]) -> None:
    write_tsv(path, COLUMNS, (each.cells() for each in findings))


@gc_paused()
def audit(
    datasets: Mapping[str, Sequence[Utterance]], units: Float32s, *, copies: bool = True
) -> list[Finding]:
    """Return the findings by kind, and within each kind the most suspect first.

    `units` has a row for each utterance, dataset after dataset. What two datasets share is
    reported against the one that comes first. Only the search for `copies` reads audio.
    """
    corpus = _Corpus(datasets)
    checked = check_labels(Labelled(units, corpus.speakers, corpus.sessions(), corpus.owners))
    if checked is None:
        logger.warning(
            "No speaker has two recordings, so only duplicates are looked for. "
            "'xvecflow cluster' can label the recordings."
        )
    elif unlabelled := int(np.count_nonzero(corpus.speakers == NONE)):
        logger.warning(
            "%d recordings have no speaker, and are checked only for duplicates.", unlabelled
        )
    findings = list(_about_labels(corpus, checked)) if checked else []
    if copies:
        wrong = {each.row for each in checked.suspects} if checked else set()
        findings += sorted(_duplicates(corpus, units, wrong), key=lambda each: -each.score)
    return sorted(findings, key=lambda each: KINDS.index(each.kind))


class _Corpus:
    """The utterances of all datasets, in one list."""

    def __init__(self, datasets: Mapping[str, Sequence[Utterance]]) -> None:
        self._names = list(datasets)
        self.utterances = [each for listed in datasets.values() for each in listed]
        self.datasets = np.repeat(np.arange(len(datasets)), list(map(len, datasets.values())))
        # Of two speakers that match, the higher number is reported. So the last dataset is
        # numbered first, and in each the speaker with the most recordings.
        parts, owners = [], list[int]()
        for place, listed in enumerate(reversed(list(datasets.values()))):
            sizes = Counter(each.speaker for each in listed if each.speaker)
            numbers = {name: n for n, (name, _) in enumerate(sizes.most_common(), len(owners))}
            parts.append(np.array([numbers.get(each.speaker, NONE) for each in listed], np.int64))
            owners += [place] * len(numbers)
        self.speakers: Indexes = np.concatenate(parts[::-1])
        self.owners = np.array(owners, np.int64)

    def sessions(self) -> Indexes:
        """A recording with no session is one of its own."""
        names = Column.of(["", *(each.session for each in self.utterances)]).codes[1:]
        count = len(names)
        keys = np.where(names > 0, names * (count + 1) + self.speakers + 1, -1 - np.arange(count))
        numbers: Indexes = np.unique(keys, return_inverse=True)[1]
        return numbers

    def recording(self, row: int) -> Item:
        each = self.utterances[row]
        return Item(self._names[self.datasets[row]], each.id, each.speaker, each.audio.location)


def _about_labels(corpus: _Corpus, checked: LabelCheck) -> Iterator[Finding]:
    order = np.lexsort((-checked.fits, corpus.speakers))
    typical = order[corpus.speakers[order].searchsorted(np.arange(len(corpus.owners)))]

    def speaker(number: int) -> Item:
        return corpus.recording(typical[number])._replace(utterance="")

    for row, other, own, similarity, suspicion in checked.suspects:
        likely = Item() if other == NONE else speaker(other)
        yield Finding("mislabelled", corpus.recording(row), likely, suspicion, own, similarity)
    for first, second, similarity in checked.same_person:
        yield Finding("same_person", speaker(first), speaker(second), similarity)
    for first, second, similarity in checked.shared:
        yield Finding("shared", speaker(first), speaker(second), similarity)


def _duplicates(corpus: _Corpus, units: Float32s, mislabelled: set[int]) -> Iterator[Finding]:
    """Of each set of copies one is kept: in the last dataset, with a right label, or the first."""
    pairs, correlations = find_copies(units, [each.audio for each in corpus.utterances])
    rows, places = np.unique(pairs, return_inverse=True)
    places, scores = places.reshape(pairs.shape), np.zeros(len(rows))
    np.maximum.at(scores, places, correlations[:, None])
    for group in members_of(components(places, len(rows))) if len(rows) else ():
        kept = min(rows[group], key=lambda row: (-corpus.datasets[row], row in mislabelled, row))
        for row, score in zip(rows[group].tolist(), scores[group].tolist(), strict=True):
            if row != kept:
                yield Finding("duplicate", corpus.recording(row), corpus.recording(kept), score)
