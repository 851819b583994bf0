"""A labelled trial list, together with what is known of its audio and its speakers."""

import math
from collections.abc import Collection
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from xvecflow.analysis.files import GROUPS, DatasetFiles, ListFiles
from xvecflow.analysis.rows import Note
from xvecflow.arrays import Float64s, Indexes
from xvecflow.backend.evaluation import number_speakers
from xvecflow.corpus.channels import split_side_id
from xvecflow.corpus.datasets.extra_columns import ExtraColumns, read_extra_columns
from xvecflow.corpus.metadata import Labels, known_heading
from xvecflow.corpus.trials.resolved import ResolvedTrials, Side
from xvecflow.errors import InputError
from xvecflow.formats.tsv import gc_paused, read_tsv
from xvecflow.metrics.resampling import Draws, Resampled, draw_speakers, resample_errors

_MOST_FILES_NAMED = 5


class Clip(NamedTuple):
    """An utterance. One that was skipped has NaN for its seconds."""

    audio: str
    """Its path or command, followed by its times and channel if it has any."""
    session: str = ""
    seconds: float = math.nan


_NO_CLIP = Clip("")


class DescribedDataset:
    """The utterances of a dataset that a list names, and the columns that describe them."""

    @gc_paused()
    def __init__(
        self, files: DatasetFiles, wanted: Collection[str], metadata: Labels, cache: Path | None
    ) -> None:
        self.sources, self.faults = files.sources, list[str]()
        self._clips: dict[str, Clip] = {}
        self.of_utterances: Labels = {}
        self.of_speakers: Labels = {heading: dict(values) for heading, values in metadata.items()}
        for row in read_tsv(Path(files.table).with_name("skipped.tsv")):
            if row["utterance"] in wanted:
                self._clips[row["utterance"]] = Clip(row["path"])
        for row in read_tsv(Path(files.table)):
            if (name := row["utterance"]) in wanted:
                self._clips[name] = Clip(
                    _audio_in_words(row), row["session"], float(row["seconds"])
                )
                if row["channel"]:
                    self.of_utterances.setdefault("channel", {})[name] = row["channel"]
        for source in files.with_columns:
            try:
                self._add_columns(read_extra_columns(source, cache), wanted)
            except InputError as error:
                # Nobody asked for these columns, so they must not cost anyone their report.
                self.faults.append(f"The dataset's own columns were not read: {error}")

    def _add_columns(self, extra: ExtraColumns, wanted: Collection[str]) -> None:
        for heading, values in extra.of_utterances.items():
            own = self.of_utterances.setdefault(known_heading(heading, self.of_utterances), {})
            for name in wanted:
                # A channel that was split off has the columns of its recording.
                if value := values.get(name) or values.get(split_side_id(name)[0]):
                    own[name] = value
        for heading, values in extra.of_speakers.items():
            known = known_heading(heading, self.of_speakers)
            self.of_speakers[known] = values | self.of_speakers.get(known, {})

    def clip(self, utterance: str) -> Clip:
        return self._clips.get(utterance, _NO_CLIP)


def _audio_in_words(row: dict[str, str]) -> str:
    times = f" [{row['start']} s to {row['end'] + ' s' if row['end'] else 'the end'}]"
    channel = f" [channel {row['channel']}]" if row["channel"].isdecimal() else ""
    return (row["path"] or row["command"]) + (times if row["start"] else "") + channel


class DescribedSide(NamedTuple):
    ids: Side
    dataset: DescribedDataset

    def audio(self, index: int) -> str:
        """Say where the audio of one enrollment or test is."""
        utterances = self.ids.utterances[index]
        named = [self.dataset.clip(each).audio for each in utterances[:_MOST_FILES_NAMED]]
        more = len(utterances) - len(named)
        return " | ".join(named + [f"{more} more"] * bool(more))

    def seconds(self) -> Float64s:
        """Return the usable seconds of each enrollment or test, which are 0 if it was skipped."""
        clip = self.dataset.clip
        lengths = ([clip(each).seconds for each in own] for own in self.ids.utterances)
        return np.array([sum(each for each in own if each > 0) for own in lengths], np.float64)

    def cells(self, heading: str) -> list[set[str]]:
        """Return the values in a column of each enrollment or test, which may have several."""
        of_utterances, of_speakers = (
            labels.get(known_heading(heading, labels), {})
            for labels in (self.dataset.of_utterances, self.dataset.of_speakers)
        )
        return [
            {of_utterances.get(each) or of_speakers.get(speaker, "") for each in own} - {""}
            for own, speaker in zip(self.ids.utterances, self.ids.speakers, strict=True)
        ]


class DescribedList:
    def __init__(self, name: str, files: ListFiles, metadata: Labels, cache: Path | None) -> None:
        resolved = ResolvedTrials.load(Path(files.resolved))
        assert resolved.labels is not None
        self.name, self.resolved, self.labels = name, resolved, resolved.labels
        self.diarized = files.diarized
        sides = (resolved.enroll, files.enroll), (resolved.test, files.test)
        wanted: dict[DatasetFiles, set[str]] = {}
        for side, dataset in sides:
            wanted.setdefault(dataset, set()).update(*side.utterances)
        datasets = {key: DescribedDataset(key, ids, metadata, cache) for key, ids in wanted.items()}
        self.enroll, self.test = (DescribedSide(side, datasets[key]) for side, key in sides)
        self.notes = [
            Note(name, GROUPS, text) for each in datasets.values() for text in each.faults
        ]
        numbers: dict[str, int] = {}
        self.enroll_speakers = number_speakers(resolved.enroll, numbers)
        """A position in `speakers` for each trial, or None if the side is mostly unlabelled."""
        self.test_speakers = number_speakers(resolved.test, numbers)
        self.speakers = list(numbers)

    @property
    def headings(self) -> list[str]:
        """The columns of either side: those of speakers, and then those of utterances."""
        datasets, found = (self.enroll.dataset, self.test.dataset), list[str]()
        for labels in [each.of_speakers for each in datasets] + [d.of_utterances for d in datasets]:
            for heading in labels:
                if known_heading(heading, found) not in found:
                    found.append(heading)
        return found

    def count_speakers(self, rows: Indexes | slice) -> int | None:
        """Count the speakers on either side of these trials."""
        if self.enroll_speakers is None:
            return None
        sides = (each for each in (self.enroll_speakers, self.test_speakers) if each is not None)
        present = sum(np.bincount(each[rows], minlength=len(self.speakers)) for each in sides)
        return int(np.count_nonzero(present))

    def resample(self, scores: Float64s, rows: Indexes | slice, threshold: float) -> Resampled:
        """Measure some of the trials. Every call uses the same resamples of the speakers."""
        if (enroll := self.enroll_speakers) is None:
            return Resampled(*np.full((len(Resampled._fields), 1), np.nan))
        test = enroll if self.test_speakers is None else self.test_speakers
        return resample_errors(
            scores[rows], self.labels[rows], enroll[rows], test[rows], self._draws, threshold
        )

    @cached_property
    def _draws(self) -> Draws:
        return draw_speakers(len(self.speakers))
