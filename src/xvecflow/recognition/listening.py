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
from xvecflow.errors import InputError
from xvecflow.recognition.inputs import Block, FilePath, Input
from xvecflow.recognition.speech_check import SpeechCheck
from xvecflow.speech.marks import SpeechMarks
from xvecflow.speech.regions import Regions, joined

logger = logging.getLogger(__name__)

_ENROLLED_SIDES_MIXED = (
    "the channels differ like the two sides of a call, and were enrolled as one speaker; "
    "choose one with --enroll-channel, or in Python with enroll(channel=...)"
)

Answer = TypeVar("Answer")
OneChannel = int | Literal["mix"] | None
"""Counted from 1. None mixes the channels too, but warns if they differ."""
Channel = OneChannel | Literal["each"]
Marks = FilePath | SpeechMarks | Sequence[Sequence[float]] | None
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
    is_enrolled: bool = False

    @property
    def number(self) -> int | None:
        return None if self.channel in (None, "mix") else int(self.channel or 0)

    @property
    def name(self) -> str:
        return self.audio.side_name(self.number)


class Listener:
    def __init__(self, min_speech: float) -> None:
        self._min_speech = min_speech
        # Once for enrolled audio and once for test audio, since the remedies differ.
        self._warned_of_mixing: set[bool] = set()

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
                if side.channel == "mix" or side.is_enrolled in self._warned_of_mixing:
                    continue
                self._warned_of_mixing.add(side.is_enrolled)
                warning = _ENROLLED_SIDES_MIXED if side.is_enrolled else warning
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
    given = read_marks(marks)
    if channel != "each":
        return answer(marked(Side(audio, channel, progress=progress), given))
    answers: list[Answer | None] = []
    faults = []
    for number in range(1, audio.channels + 1):
        try:
            answers.append(answer(marked(Side(audio, number, progress=progress), given)))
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


def read_marks(marks: Marks) -> SpeechMarks | Regions | None:
    if marks is None or isinstance(marks, SpeechMarks):
        return marks
    if isinstance(marks, str | os.PathLike):
        return SpeechMarks(Path(marks))
    try:
        spans = np.array([tuple(each)[:2] for each in marks], dtype=np.float64)
        return joined(spans.reshape(len(marks), 2))
    except (TypeError, ValueError) as error:
        raise InputError("Give the speech as (start, end) pairs in seconds, or a file.") from error


def marked(side: Side, marks: SpeechMarks | Regions | None, required: bool = True) -> Side:
    """Give a side its marks. A file names a recording by the end of its path, with or without the
    extension. Unless they are `required`, one that it does not name is left to the detector."""
    if not isinstance(marks, SpeechMarks):
        return side._replace(marks=marks)
    parts = PurePath(side.audio.name).parts
    tails = [PurePath(*parts[n:]) for n in range(len(parts))]
    names = [str(name) for tail in tails for name in (tail, tail.parent / tail.stem)]
    if (name := marks.name_among(names)) is None:
        if not required:
            return side
        raise InputError(
            f"{side.name}: no speech: {marks.path} marks none for it, and has names like "
            f"'{marks.first_name}'."
        )
    channel = side.number - 1 if side.number and side.audio.channels > 1 else None
    if not len(regions := marks.regions(name, channel)) and (others := marks.channels(name)):
        raise InputError(
            f"{side.name}: no speech: {marks.path} marks '{name}' on channel {min(others) + 1}, "
            "but not on this one. Check its channel column."
        )
    return side._replace(marks=regions)
