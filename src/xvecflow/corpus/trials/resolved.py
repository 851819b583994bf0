"""A trial list whose ids have been matched to utterances."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from xvecflow.corpus.channels import pair_up, parse_channel
from xvecflow.corpus.names import nearest_id, normalize_accents
from xvecflow.corpus.trials.enrollments import Enrollments
from xvecflow.corpus.trials.ids import DatasetIds, UnknownId, UtteranceFinder
from xvecflow.corpus.trials.lists import TrialList
from xvecflow.errors import InputError, did_you_mean
from xvecflow.formats.arrays import Arrays, pack_strings, read_arrays, unpack_strings, write_arrays
from xvecflow.formats.keys import decode_key
from xvecflow.formats.rttm import Span
from xvecflow.formats.scores import SidedIds
from xvecflow.formats.table import Column
from xvecflow.formats.tsv import gc_paused
from xvecflow.formats.versioned import Format

logger = logging.getLogger(__name__)

TRIALS_FORMAT = Format("trials", 1)


@dataclass(frozen=True)
class Side:
    """The distinct enrollments, or the distinct tests, of a list."""

    names: list[str]
    """The ids as they are written in the list."""
    utterances: list[list[str]]
    speakers: list[str]
    """The speaker of each name, or an empty string if unknown."""
    of_trial: NDArray[np.int64]
    """For each trial, an index into `names`."""
    marks: NDArray[np.float64] | None = None
    """For assisted enrollment: a start and an end for each of `utterances`, one after another."""
    channels: list[str] | None = None
    """Each name's side as the list writes it, if it names any beyond the first channel."""

    def name_per_trial(self) -> Column:
        if self.channels is None:
            return Column(self.names, self.of_trial)
        return SidedIds(self.names, self.of_trial, self.channels)


@dataclass(frozen=True)
class ResolvedTrials:
    enroll: Side
    test: Side
    labels: NDArray[np.bool_] | None

    def save(self, path: Path) -> None:
        arrays: Arrays = {} if self.labels is None else {"labels": self.labels}
        for name, side in (("enroll", self.enroll), ("test", self.test)):
            arrays |= {
                f"{name}/names": pack_strings(side.names),
                f"{name}/utterances": pack_strings([u for each in side.utterances for u in each]),
                f"{name}/counts": np.array([len(each) for each in side.utterances]),
                f"{name}/speakers": pack_strings(side.speakers),
                f"{name}/of_trial": side.of_trial,
            }
            if side.channels is not None:
                arrays[f"{name}/channels"] = pack_strings(side.channels)
        if self.enroll.marks is not None:
            arrays["enroll/marks"] = self.enroll.marks
        write_arrays(path, TRIALS_FORMAT, arrays)

    @classmethod
    @gc_paused()
    def load(cls, path: Path) -> Self:
        arrays, _ = read_arrays(path, TRIALS_FORMAT)

        def side(name: str) -> Side:
            flat = unpack_strings(arrays[f"{name}/utterances"])
            ends = np.cumsum(arrays[f"{name}/counts"]).tolist()
            channels = arrays.get(f"{name}/channels")
            return Side(
                unpack_strings(arrays[f"{name}/names"]),
                [flat[start:end] for start, end in pairwise([0, *ends])],
                unpack_strings(arrays[f"{name}/speakers"]),
                arrays[f"{name}/of_trial"],
                arrays.get(f"{name}/marks"),
                None if channels is None else unpack_strings(channels),
            )

        return cls(side("enroll"), side("test"), arrays.get("labels"))


@gc_paused()
def resolve(
    trials: TrialList, enroll: DatasetIds, test: DatasetIds, enrollments: Enrollments | None = None
) -> ResolvedTrials:
    first = UtteranceFinder(enroll)
    second = first if test is enroll else UtteranceFinder(test)
    by_speaker: dict[str, list[str]] = {}
    try:
        enrolled = _resolve_side(trials, trials.enroll, trials.enroll_sides, first, enrollments)
    except InputError:
        # This is decided for the whole list, so that the speaker 7 is never someone's 7.wav.
        if enrollments or not (by_speaker := _named_speakers(trials.enroll, enroll)):
            raise
        enrolled = _resolve_side(
            trials, trials.enroll, trials.enroll_sides, first, None, by_speaker
        )
    tested = _resolve_side(trials, trials.test, trials.test_sides, second, None)
    if by_speaker and test is enroll:
        _warn_of_enrolled_tests(trials.path, enrolled, tested, by_speaker)
    labels = None if trials.labels is None else np.array(trials.labels, dtype=np.bool_)
    return ResolvedTrials(enrolled, tested, labels)


def _named_speakers(written: Sequence[str], dataset: DatasetIds) -> dict[str, list[str]]:
    """Return the utterances of each id that is a speaker of the dataset, and no utterance's id."""
    utterances: dict[str, list[str]] = {}
    for utterance, speaker in dataset.speakers.items():
        utterances.setdefault(speaker, []).append(utterance)
    return {
        name: found
        for name in Column.of(written).names
        if name not in dataset.speakers
        and (found := utterances.get(normalize_accents(name)) or utterances.get(decode_key(name)))
    }


def _warn_of_enrolled_tests(
    path: Path, enrolled: Side, tested: Side, by_speaker: Mapping[str, list[str]]
) -> None:
    numbers = {speaker: n for n, speaker in enumerate(dict.fromkeys(tested.speakers))}
    named = zip(enrolled.names, enrolled.speakers, strict=True)
    models = np.array([numbers.get(who, -1) if name in by_speaker else -1 for name, who in named])
    tests = np.array([numbers[speaker] for speaker in tested.speakers])
    if count := np.count_nonzero(models[enrolled.of_trial] == tests[tested.of_trial]):
        logger.warning(
            "%s: in %d trials the test utterance is among those that its speaker is enrolled on, "
            "so error rates will be too low. Enroll from another dataset, or set 'enrollments'.",
            *(path, count),
        )


def _resolve_side(
    trials: TrialList,
    written: Sequence[str],
    sides: Column | None,
    finder: UtteranceFinder,
    enrollments: Enrollments | None,
    by_speaker: Mapping[str, list[str]] | None = None,
) -> Side:
    column, cells = Column.of(written), None
    channels: list[int | None] = [None] * len(column.names)
    if sides is not None:
        column, cells = pair_up(column, sides)
        channels = list(map(parse_channel, cells))
    first_lines = [trials.lines[row] for row in column.first_rows()]
    lines = zip(column.names, channels, first_lines, strict=True)
    marks: list[Span] = []
    if enrollments:
        utterances, marks = _enrolled(trials.path, lines, finder, enrollments)
    elif by_speaker:
        utterances = [_of_speaker(trials.path, *each, finder, by_speaker) for each in lines]
    else:
        utterances = [[finder.find(name, side, trials.path, line)] for name, side, line in lines]
    return Side(
        column.names,
        utterances,
        [finder.dataset.speakers[each[0]] for each in utterances],
        column.codes,
        np.array(marks, dtype=np.float64) if marks else None,
        cells if any(channels) else None,
    )


def _of_speaker(
    path: Path,
    name: str,
    side: int | None,
    line: int,
    finder: UtteranceFinder,
    by_speaker: Mapping[str, list[str]],
) -> list[str]:
    """Find all of a speaker's utterances, or else the one utterance that has this id."""
    try:
        return [finder.find(each, side, path, line) for each in by_speaker.get(name, [name])]
    except UnknownId:
        speakers = set(finder.dataset.speakers.values()) - {""}
        raise InputError(
            f"{path}, line {line}: '{name}' is neither a speaker nor an utterance of the dataset "
            f"'{finder.dataset.name}'."
            + (nearest_id(name, speakers) or f" Its speakers look like '{min(speakers)}'.")
        ) from None


def _enrolled(
    path: Path,
    lines: Iterable[tuple[str, int | None, int]],
    finder: UtteranceFinder,
    enrollments: Enrollments,
) -> tuple[list[list[str]], list[Span]]:
    """Find each model's utterances. One with no side of its own takes the trial list's side."""
    models = {normalize_accents(name): each for name, each in enrollments.models.items()}
    sides = {line: side for line, side in enrollments.channels.items() if side is not None}
    utterances, marks = [], []
    for name, side, line in lines:
        if normalize_accents(name) not in models:
            raise InputError(
                f"{path}, line {line}: the model '{name}' is not in {enrollments.path}."
                + (did_you_mean(name, models) or " Add it there.")
            )
        named = models[normalize_accents(name)]
        marks += [enrollments.marks[at] for _, at in named] if enrollments.marks else []
        utterances.append(
            [finder.find(each, sides.get(at, side), enrollments.path, at) for each, at in named]
        )
    return utterances, marks
