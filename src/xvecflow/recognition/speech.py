"""Finding the speech in a caller's audio, on one channel or on each.

Audio without speech is refused, because any two silences have much the same x-vector.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from numbers import Integral
from pathlib import Path, PurePath
from typing import Literal, NamedTuple, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from xvecflow.audio.mixing import SIDES_MIXED
from xvecflow.audio.samples import Samples
from xvecflow.config.features import FeatureSettings, VadSettings
from xvecflow.corpus.channels import parse_channel
from xvecflow.errors import InputError
from xvecflow.features.framing import Framing
from xvecflow.features.front_end import FrontEnd
from xvecflow.recognition.audio_warnings import AudioWarnings
from xvecflow.recognition.inputs import AudioBlock, AudioInput, FilePath
from xvecflow.speech import silero
from xvecflow.speech.marks import SpeechMarks
from xvecflow.speech.quality import QualityMeter
from xvecflow.speech.regions import Regions, joined

MIN_SPEECH = 0.5
"""The seconds of speech that a decision needs, unless the caller says otherwise."""

LITTLE_SPEECH = "the x-vector is unreliable, as the speech is too short for a decision"

# For a system without a VAD, this accepts everything but digital silence.
_ANY_SOUND = VadSettings(energy_threshold=0, energy_mean_scale=0)
# Where the detector selects no frames, this much of the start may show that there is speech.
_START_SECONDS = 2.5

# With probes this long and bands this wide, the level of steady noise varies by about 1 dB.
_PROBE_SECONDS, _PROBE_STEP_SECONDS = 0.128, 0.05
_BAND_EDGES = (200, 600, 1100, 1900, 3400)
_RISE_DB = 4
# A click raises three probes, so more are needed. In short audio, a share of the probes is enough.
_RISING_PROBES, _RISING_SHARE = 5, 0.1
# A floor, as a share of the total power. Without it, a tone's leakage would seem to come and go.
_FLOOR = 1e-4
_PROBES_PER_BLOCK = 256
# One vowel is as steady as a tone. So of less sound than this, Silero has the last word.
_BRIEF_SECONDS = 1.0
# A syllable is too short for those probes. Its level changes by more than this, unlike a beep's.
_LEVEL_SECONDS, _FLAT_DB = 0.05, 2.5
# The longest recording that may be a single word, with the pauses around it.
_WORD_RECORDING_SECONDS = 3.0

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
"""Called with how many recordings, speakers or seconds are done, and how many there are in all."""


class SpeechCheck:
    """Finds the speech in each block of one recording, and checks that there is enough in all."""

    def __init__(
        self,
        settings: FeatureSettings,
        min_speech: float,
        marks: Regions | None,
        is_only_embedded: bool = False,
    ) -> None:
        self._marks, self._min_speech, self._selects = marks, min_speech, settings.vad.enabled
        self._is_only_embedded = is_only_embedded
        if not settings.vad.enabled and settings.vad.kind == "energy":
            settings = settings.model_copy(update={"vad": _ANY_SOUND})
        self._front_end = FrontEnd(settings.with_vad(enabled=True))
        self._frames = self._steady_frames = 0
        self._was_too_brief_to_detect = False

    @property
    def seconds(self) -> float:
        """The speech found so far or, failing that, the steady sound."""
        return self._seconds(self._frames or self._steady_frames)

    @property
    def is_enough_to_decide(self) -> bool:
        return self.seconds >= MIN_SPEECH and not self._was_too_brief_to_detect

    def _seconds(self, frames: int) -> float:
        settings = self._front_end.settings
        return frames * settings.shift_samples / settings.sample_rate

    def speech(self, block: AudioBlock) -> NDArray[np.bool_] | None:
        """Return the frames that the network is to be given, or None if there is no speech."""
        settings, marks = self._front_end.settings, self._marks
        rate, shift = settings.sample_rate, settings.shift_samples
        if not self._selects and marks is None and self._begins_with_speech(block.samples):
            return np.ones(Framing(settings).count(len(block.samples)), np.bool_)
        speech = self._front_end.speech(
            block.samples, None if marks is None else marks - block.offset
        )
        is_whole = block.is_last and not block.offset
        may_be_brief = is_whole and marks is None and self._min_speech < MIN_SPEECH
        if may_be_brief and settings.vad.kind == "silero" and not speech.any():
            self._was_too_brief_to_detect = True
            speech = self._brief_speech(block.samples)
        frames, step = np.flatnonzero(speech), _probe_step(settings)
        if not len(frames):
            return None
        seconds = self._seconds(len(frames))
        sound = block.samples[frames[0] * shift : (frames[-1] + 1) * shift]
        if is_whole and seconds < MIN_SPEECH:
            is_steady = _is_flat(sound, rate)
        else:
            is_steady = _is_steady(block.samples, frames[::step] * shift, rate)
        if is_steady and is_whole and seconds < _BRIEF_SECONDS:
            is_steady = not len(silero.detect_brief(sound, rate))
        if is_steady:
            self._steady_frames += len(frames)
            return None
        self._frames += len(frames)
        return speech if self._selects or marks is not None else np.ones_like(speech)

    def _begins_with_speech(self, samples: Samples) -> bool:
        """Count the speech at the start, if that alone is plenty. Detecting speech in all of a
        recording would take a sixth of the time of embedding it."""
        settings = self._front_end.settings
        rate, shift = settings.sample_rate, settings.shift_samples
        start = samples[: round(_START_SECONDS * rate)]
        if settings.vad.kind != "silero" or len(samples) < 1.5 * len(start):
            return False
        seconds = silero.sure_seconds(start, rate, settings.vad)
        probes = np.arange(0, len(start), shift * _probe_step(settings))
        if seconds < 2 * max(self._min_speech, MIN_SPEECH) or _is_steady(start, probes, rate):
            return False
        self._frames += round(seconds * rate / shift)
        return True

    def _brief_speech(self, samples: Samples) -> NDArray[np.bool_]:
        settings = self._front_end.settings
        rate = settings.sample_rate
        speech = self._front_end.speech(samples, silero.detect_brief(samples, rate))
        may_be_a_word = len(samples) <= _WORD_RECORDING_SECONDS * rate
        if speech.any() or not (self._is_only_embedded and may_be_a_word):
            return speech
        # Silero misses some syllables, and nothing is decided from this one.
        by_energy = FrontEnd(settings.model_copy(update={"vad": VadSettings()})).speech(samples)
        return by_energy if self._seconds(int(by_energy.sum())) < _BRIEF_SECONDS else speech

    def require_enough(self, name: str) -> None:
        settings, seconds = self._front_end.settings, self.seconds
        frames = self._frames or self._steady_frames
        if not frames and self._marks is not None:
            raise InputError(f"{name}: no speech: none is marked within its length.")
        if not frames and settings.vad.kind != "energy":
            raise InputError(f"{name}: no speech: the detector, {settings.vad.kind}, found none.")
        if not frames:
            raise InputError(f"{name}: silent: no frame is loud enough to count as speech.")
        if seconds < self._min_speech:
            raise InputError(
                f"{name}: too short: {seconds:.2f} s of speech, and {self._min_speech:g} s "
                "are needed. Use a longer recording."
            )
        if not self._frames and seconds <= _LEVEL_SECONDS:
            raise InputError(
                f"{name}: too short: {seconds:.2f} s of sound cannot be told from a click. "
                "Use a longer recording."
            )
        if not self._frames:
            raise InputError(f"{name}: no speech: the sound is steady, like noise or a tone.")


def _probe_step(settings: FeatureSettings) -> int:
    return max(1, round(_PROBE_STEP_SECONDS * settings.sample_rate / settings.shift_samples))


def _is_flat(sound: Samples, rate: int) -> bool:
    """Return whether a brief sound is a click, or keeps its level as a beep or a hiss does."""
    # Taking differences removes rumble, whose level wanders.
    power, size = np.diff(sound).astype(np.float64) ** 2, round(_LEVEL_SECONDS * rate)
    audible = np.flatnonzero(power > 0.01 * power.max(initial=0))
    if not len(audible) or audible[-1] - audible[0] < size:
        return True
    probes = np.lib.stride_tricks.sliding_window_view(power[audible[0] : audible[-1]], size)
    levels = probes[:: size // 5] @ np.hanning(size)
    return bool(levels.max() < 10 ** (_FLAT_DB / 10) * levels.min())


def _is_steady(samples: Samples, centres: NDArray[np.intp], rate: int) -> bool:
    """Return whether the sound is stationary, like noise or a tone. Speech keeps rising above its
    median level in one band or another."""
    size = min(len(samples), round(_PROBE_SECONDS * rate))
    probes = np.lib.stride_tricks.sliding_window_view(samples, size)
    starts = np.clip(centres - size // 2, 0, len(probes) - 1)
    hertz, window = np.fft.rfftfreq(size, 1 / rate)[:, None], np.hanning(size)
    bands = (hertz >= _BAND_EDGES[:-1]) & (hertz < _BAND_EDGES[1:])
    # The last column is of all frequencies, for a hum that lies outside the bands.
    bands = np.hstack([bands, hertz > 20]).astype(np.float64)
    blocks = np.array_split(starts, 1 + len(starts) // _PROBES_PER_BLOCK)
    power = np.concatenate(
        [abs(np.fft.rfft(probes[each] * window)) ** 2 @ bands for each in blocks]
    )
    usual = np.median(power, axis=0)
    rising = power[:, :-1] > 10 ** (_RISE_DB / 10) * (usual[:-1] + _FLOOR * usual[-1])
    # Where a tone starts or stops it splashes into other bands, but is no louder.
    rises = rising.any(axis=1) & (power[:, -1] > usual[-1])
    return bool(rises.sum() < min(_RISING_PROBES, _RISING_SHARE * len(starts)))


class SpeechBlock(NamedTuple):
    block: AudioBlock
    frames: NDArray[np.bool_]
    """Which frames the network is to be given."""


class AudioSide(NamedTuple):
    """One channel of some audio, or their mix."""

    audio: AudioInput
    channel: OneChannel = None
    marks: Regions | None = None
    progress: Progress | None = None
    is_enrolled: bool = False
    is_only_embedded: bool = False
    """Whether its x-vector is all that is wanted, and no decision."""

    @property
    def number(self) -> int | None:
        return None if self.channel in (None, "mix") else int(self.channel or 0)

    @property
    def name(self) -> str:
        return self.audio.side_name(self.number)


class SpeechReader:
    """Without `min_speech`, decisions need `MIN_SPEECH`, and an x-vector alone needs any speech."""

    def __init__(self, min_speech: float | None) -> None:
        self._min_speech = min_speech
        self.warnings = AudioWarnings()

    def speech(
        self, side: AudioSide, features: FeatureSettings, meter: QualityMeter | None = None
    ) -> Iterator[SpeechBlock]:
        """Yield the blocks that hold speech. Too little in all is an error, before the last.

        A `meter` is given every block.
        """
        usual = 0 if side.is_only_embedded else MIN_SPEECH
        least = usual if self._min_speech is None else self._min_speech
        check, audio = SpeechCheck(features, least, side.marks, side.is_only_embedded), side.audio
        for block in audio.blocks(features, side.number):
            frames = check.speech(block)
            if meter:
                meter.add(block.samples)
            if block.is_last:
                self._warn(side)
                check.require_enough(side.name)
                if self._min_speech is None and not check.is_enough_to_decide:
                    short = f" ({check.seconds:.2f} s)" * (check.seconds < MIN_SPEECH)
                    self.warnings.add(side.name, LITTLE_SPEECH, short)
            if frames is not None:
                yield SpeechBlock(block, frames)
            if side.progress:
                done = round(block.offset + len(block.samples) / features.sample_rate)
                # Some formats tell their length only at the end.
                side.progress(done, max(done, round(audio.seconds or 0)) + (not block.is_last))

    def _warn(self, side: AudioSide) -> None:
        for warning in side.audio.warnings:
            if warning == SIDES_MIXED:
                if side.channel == "mix":
                    continue
                warning = _ENROLLED_SIDES_MIXED if side.is_enrolled else warning
            self.warnings.add(side.name, warning)


def for_channels(
    audio: AudioInput,
    channel: Channel,
    marks: Marks,
    progress: Progress | None,
    answer: Callable[[AudioSide], Answer],
    warnings: AudioWarnings,
) -> Answer | list[Answer | None]:
    """Return the `answer` for one channel, or with `each` a list of them.

    A channel that cannot be used gets None and a warning. If none can be used, that is an error.
    """
    check_channel(channel)
    given = read_marks(marks)
    if channel != "each":
        return answer(marked(AudioSide(audio, channel, progress=progress), given))
    answers: list[Answer | None] = []
    faults: dict[str, InputError] = {}
    for number in range(1, audio.channels + 1):
        try:
            answers.append(answer(marked(AudioSide(audio, number, progress=progress), given)))
        except InputError as fault:
            answers.append(None)
            faults[audio.side_name(number)] = fault
    if len(faults) == len(answers):
        raise next(iter(faults.values()))
    for name, each in faults.items():
        warnings.add_left_out(name, each)
    return answers


def read_channel(text: str | None) -> Channel:
    """Return the channel that a user typed: a number from 1, A or B, `each` or `mix`."""
    index = parse_channel(text or "")
    channel = text if index is None else index + 1
    check_channel(channel)
    return cast(Channel, channel)


def check_channel(channel: object) -> None:
    is_number = (
        isinstance(channel, Integral) and not isinstance(channel, bool) and int(channel) >= 1
    )
    if not (is_number or channel in (None, "mix", "each")):
        raise InputError(
            f"The channel should be a number from 1, 'each' or 'mix', not {channel!r}."
        )


def check_enrolled_channel(channel: object) -> None:
    check_channel(channel)
    if channel == "each":
        raise InputError("A voice is enrolled from one channel. Give its number, or 'mix'.")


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


def marked(
    side: AudioSide, marks: SpeechMarks | Regions | None, required: bool = True
) -> AudioSide:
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
