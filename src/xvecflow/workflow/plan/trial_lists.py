"""The trial lists of a run: the user's, checked, and those to be made."""

import math
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from xvecflow.config.datasets import TrialSettings
from xvecflow.corpus.trials.files import named_channels, read_lists
from xvecflow.errors import InputError
from xvecflow.formats.digests import digest, file_digest
from xvecflow.formats.versioned import Format, read_json, write_json
from xvecflow.workflow import paths
from xvecflow.workflow.jobs.step import flags
from xvecflow.workflow.plan.sources import Dataset, absolute, under_key

READING_FORMAT = Format("trial-facts", 1)

_RECORD_KEYS = ("count", "content", "both", "channels")
_MOST_MADE_TRIALS = 20_000


@dataclass(frozen=True)
class Trials:
    name: str
    enroll: Dataset
    test: Dataset
    count: int
    file: Path | None = None
    enrollments: Path | None = None
    content: str = ""
    """A hash of what the files say, whatever their path, encoding or layout."""
    has_both_kinds: bool = True
    """Whether it labels same-speaker and different-speaker trials."""
    diarized: frozenset[str] = frozenset()
    """Of `enroll` and `test`."""
    assisted: bool = False
    """Whether `enrollments` marks stretches."""

    @property
    def is_made_from_reference(self) -> bool:
        return self.file is None and self.enroll.name != self.test.name

    @property
    def sides(self) -> list[Dataset]:
        return [self.enroll, self.test]

    @property
    def synthetic(self) -> bool:
        return self.enroll.synthetic or self.test.synthetic

    @property
    def key(self) -> str:
        """Stands for the files, and for the ids that each side may name."""
        sides = [
            (side.selection.changed(), [source.facts.left_out for source in side.sources])
            for side in self.sides
        ]
        return digest(self.content, sides)

    @property
    def flags(self) -> list[str]:
        return flags(
            trials=self.file,
            enrollments=self.enrollments,
            content=self.content,
            enroll=self.enroll.name,
            test=self.test.name,
            assisted=self.assisted or None,
        )


def load_trials(
    name: str, settings: TrialSettings, datasets: dict[str, Dataset], referenced: Collection[str]
) -> Trials:
    """`referenced` names the datasets that have a reference RTTM."""
    enroll, test = (datasets[side] for side in settings.sides(name))
    if settings.file is None and enroll is not test:
        if test.name not in referenced or enroll.speakers == set():
            raise InputError(
                f"trials.{name}: a list can be made only if '{enroll.name}' is labelled and "
                f"'{test.name}' has a reference. Add 'list: FILE'."
            )
        counts = (sum(each.facts.utterances or 1 for each in x.sources) for x in (enroll, test))
        about = min(_MOST_MADE_TRIALS, 6 * math.prod(counts) // len(enroll.speakers or [""]))
        return Trials(name, enroll, test, about, diarized=settings.diarized)
    if settings.file is None:
        if not test.has_speakers_to_tell_apart:
            raise InputError(
                f"trials.{name}: a list can be made only from two or more labelled speakers, "
                f"which '{test.name}' lacks. Add 'list: FILE'."
            )
        utterances = sum(source.facts.utterances or _MOST_MADE_TRIALS for source in test.sources)
        about = min(_MOST_MADE_TRIALS, utterances**2 // len(test.speakers or [""]))
        return Trials(name, enroll, test, about, diarized=settings.diarized)
    file, enrollments = _files(settings)
    count, content, both, _ = list_facts(name, settings)
    assisted = bool(settings.assist)
    return Trials(
        name, enroll, test, count, file, enrollments, content, both, settings.diarized, assisted
    )


class ListFacts(NamedTuple):
    trials: int
    content: str
    has_both_kinds: bool
    channels: list[list[int | None]]
    """Those named for enrollments and for tests, counted from 0, with None for an empty cell."""


def list_facts(name: str, settings: TrialSettings) -> ListFacts:
    with under_key(f"trials.{name}"):
        return _read_once(*_files(settings), bool(settings.assist))


def _files(settings: TrialSettings) -> tuple[Path, Path | None]:
    assert settings.file
    models = settings.enrollments or settings.assist
    return absolute(settings.file), absolute(models) if models else None


def _read_once(file: Path, enrollments: Path | None, assisted: bool) -> ListFacts:
    """Check a list, and return its facts. Long lists take seconds, so those are kept."""
    record = None
    with suppress(OSError, ValueError, KeyError, InputError):
        checksums = [file_digest(each) for each in (file, enrollments) if each]
        record = paths.LAST_LOOKS / f"trials-{digest(checksums, assisted)}.json"
        known = read_json(record, READING_FORMAT)
        return ListFacts(*(known[key] for key in _RECORD_KEYS))
    listed, models, content = read_lists(file, enrollments, assisted)
    channels = [sorted(each, key=str) for each in named_channels(listed, models)]
    facts = ListFacts(len(listed.lines), content, len(set(listed.labels or ())) == 2, channels)
    if record:
        write_json(record, READING_FORMAT, dict(zip(_RECORD_KEYS, facts, strict=True)))
    return facts
