"""From the audio that a caller gives to its blocks of speech, one channel or each."""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from numbers import Integral
from pathlib import Path, PurePath
from typing import Literal, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from xvecflow.audio.mixing import SIDES_MIXED
from xvecflow.config.features import FeatureSettings
from xvecflow.corpus.channels import side_id
from xvecflow.errors import InputError
from xvecflow.recognition.inputs import Block, FilePath, Input
from xvecflow.recognition.speech_check import SpeechCheck
from xvecflow.speech.marks import marks_of, read_marks
from xvecflow.speech.regions import Regions, joined

logger = logging.getLogger(__name__)

Answer = TypeVar("Answer")
OneChannel = int | Literal["mix"] | None
"""Counted from 1. None mixes the channels too, but warns if they differ."""
Channel = OneChannel | Literal["each"]
Marks = FilePath | Sequence[Sequence[float]] | None
"""An RTTM or segments file, or the start and end of each stretch of speech, in seconds."""
Progress = Callable[[int, int], None]
"""Is told how many recordings, speakers or seconds are done, and of how many."""


class Speech(NamedTuple):
    block: Block
    frames: NDArray[np.bool_]
    """Those that the network is to be given."""


class Side(NamedTuple):
    """One channel of some audio, or their mix."""

    audio: Input
    channel: OneChannel = None
    marks: Regions | None = None
    progress: Progress | None = None

    @property
    def number(self) -> int | None:
        return None if self.channel in (None, "mix") else int(self.channel or 0)

    @property
    def name(self) -> str:
        return self.audio.side_name(self.number)


class Listener:
    def __init__(self, min_speech: float) -> None:
        self._min_speech, self._has_warned_of_sides = min_speech, False

    def speech(self, side: Side, features: FeatureSettings) -> Iterator[Speech]:
        """Yield the blocks that hold speech. Too little in all is an error, before the last."""
        check, audio = SpeechCheck(features, self._min_speech, side.marks), side.audio
        for block in audio.blocks(features, side.number):
            frames = check.speech(block)
            if block.is_last:
                self._warn(side)
                check.require_enough(side.name)
            if frames is not None:
                yield Speech(block, frames)
            if side.progress:
                done = round(block.offset + len(block.samples) / features.sample_rate)
                # Some formats tell their length only at the end.
                side.progress(done, max(done, round(audio.seconds or 0)) + (not block.is_last))

    def _warn(self, side: Side) -> None:
        for warning in side.audio.warnings:
            if warning == SIDES_MIXED:
                if side.channel == "mix" or self._has_warned_of_sides:
                    continue
                self._has_warned_of_sides = True
            logger.warning("%s: %s.", side.name, warning)


def for_channels(
    audio: Input,
    channel: Channel,
    marks: Marks,
    progress: Progress | None,
    answer: Callable[[Side], Answer],
) -> Answer | list[Answer | None]:
    """With `each`, a side that cannot be used has None and a warning, unless none can be."""
    check_channel(channel)
    if channel != "each":
        return answer(Side(audio, channel, marks_for(audio, channel, marks), progress))
    answers: list[Answer | None] = []
    faults = []
    for number in range(1, audio.channels + 1):
        try:
            regions = marks_for(audio, number, marks)
            answers.append(answer(Side(audio, number, regions, progress)))
        except InputError as fault:
            answers.append(None)
            faults.append(fault)
    if len(faults) == len(answers):
        raise faults[0]
    for each in faults:
        logger.warning("%s", each)
    return answers


def check_channel(channel: object) -> None:
    is_number = (
        isinstance(channel, Integral) and not isinstance(channel, bool) and int(channel) >= 1
    )
    if not (is_number or channel in (None, "mix", "each")):
        raise InputError(
            f"The channel should be a number from 1, 'each' or 'mix', not {channel!r}."
        )


def marks_for(audio: Input, channel: OneChannel, marks: Marks) -> Regions | None:
    if marks is None:
        return None
    if isinstance(marks, str | os.PathLike):
        return _marked_in(Path(marks), Side(audio, channel))
    try:
        spans = np.array([tuple(each)[:2] for each in marks], dtype=np.float64).reshape(
            len(marks), 2
        )
    except (TypeError, ValueError) as error:
        raise InputError("Give the speech as (start, end) pairs in seconds, or a file.") from error
    return joined(spans)


def _marked_in(file: Path, side: Side) -> Regions:
    """A recording is named by the end of its path, with or without the extension."""
    parts = PurePath(side.audio.name).parts
    tails = [PurePath(*parts[n:]) for n in range(len(parts))]
    names = [str(name) for tail in tails for name in (tail, tail.parent / tail.stem)]
    sides = [side_id(name, side.number - 1) for name in names] if side.number else None
    marks = read_marks(file, sides)
    if (found := marks_of(marks, [*(sides or ()), *names])) is None:
        raise InputError(
            f"{side.name}: no speech: {file} marks none for it, and has names like "
            f"'{next(iter(marks))}'."
        )
    return found
