"""Any source of audio, as checked mono samples at one rate."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from xvecflow.audio.checks import check_bandwidth, check_level
from xvecflow.audio.decoding import (
    DecodedAudio,
    MonoBlocks,
    TooLongToHold,
    decode_around,
    decode_whole,
)
from xvecflow.audio.mixing import NOT_KALDIS_CHANNEL, SIDES_MIXED
from xvecflow.audio.opening import file_version, open_decoder
from xvecflow.audio.samples import Samples, Signal, StreamedSignal
from xvecflow.audio.source import AudioSource, UnusableAudio

ENDS_LATE = "a segment ends after its recording does, and was cut short"

# Times in lists are commonly rounded to hundredths of a second.
_END_TOLERANCE_SECONDS = 0.011
# More samples than this, 35 minutes at 16 kHz, are not held twice, and can be streamed.
_LARGE = 1 << 25


@dataclass(frozen=True, slots=True)
class Audio:
    samples: Samples
    """One channel on the scale [-1, 1], at the loader's rate. The caller may change it."""
    warnings: tuple[str, ...] = ()
    """The warnings name no file, so that equal ones can be counted."""


class AudioLoader:
    """Raises `UnusableAudio` for audio to leave out, and `InputError` for a command that fails.

    A recording that can't be entered midway is kept after its first segment, so load the
    segments of a recording one after another. Use a loader from one thread only.

    With `from_kaldi`, any mixing of channels gets a warning, since Kaldi would take the first.
    """

    def __init__(
        self, sample_rate: int, highest_frequency: float | None = None, *, from_kaldi: bool = False
    ) -> None:
        self._from_kaldi = from_kaldi
        self.sample_rate = sample_rate
        self.highest_frequency = highest_frequency
        self._kept_from: tuple[object, ...] = ()
        self._kept: dict[int | None, DecodedAudio] = {}

    def load(self, source: AudioSource) -> Audio:
        return self._checked(source, self._recording(source))

    def stream(self, source: AudioSource) -> tuple[Signal, tuple[str, ...]]:
        """Return the samples and warnings of `load`, without holding a long recording.

        That is decoded once here, to check it, and again whenever it is read from its start.
        """
        try:
            audio = self._checked(source, self._recording(source, _LARGE))
        except TooLongToHold:
            pass
        else:
            return audio.samples, audio.warnings
        with open_decoder(source) as decoder:
            mono = MonoBlocks(decoder, source.channel, self.sample_rate, self.highest_frequency)
            length = sum(map(len, mono))

        def blocks() -> Iterator[Samples]:
            with open_decoder(source) as decoder:
                yield from MonoBlocks(decoder, source.channel, self.sample_rate)

        warnings = self._unexpected(mono.warnings, source, decoder.channels)
        return StreamedSignal(blocks, length), warnings

    def duration(self, source: AudioSource) -> float:
        """Return the seconds that `load` would give, from the header where that is exact."""
        if source.channel not in self._kept_for(source):
            with open_decoder(source) as decoder:
                if decoder.frames is not None and not source.is_command:
                    length = math.floor(decoder.frames * self.sample_rate / decoder.rate + 0.5)
                    return self._seconds(source, length)
                self._kept[source.channel] = decode_whole(decoder, source.channel, self.sample_rate)
        return self._seconds(source, self._kept[source.channel].length)

    def holds(self, source: AudioSource) -> bool:
        """Whether the whole recording is decoded, so that more of its segments cost little."""
        return source.channel in self._kept_for(source)

    def _checked(self, source: AudioSource, recording: DecodedAudio) -> Audio:
        start, stop, warnings = self._span(source, recording.length)
        samples = recording.samples[start - recording.offset : stop - recording.offset]
        if len(samples) > _LARGE:
            self._kept.clear()
        elif source.channel in self._kept:
            samples = samples.copy()
        warnings += check_level(
            samples, self.sample_rate, recording.original_rate, recording.warnings
        )
        if self.highest_frequency is not None:
            warnings += check_bandwidth(
                samples, self.sample_rate, recording.original_rate, self.highest_frequency
            )
        warnings = [*recording.warnings, *warnings]
        return Audio(samples, self._unexpected(warnings, source, recording.original_channels))

    def _unexpected(
        self, warnings: list[str], source: AudioSource, channels: int
    ) -> tuple[str, ...]:
        others = tuple(each for each in warnings if each != SIDES_MIXED)
        if source.mix_is_wanted:
            return others
        if self._from_kaldi and source.channel is None and channels > 1:
            return (*others, NOT_KALDIS_CHANNEL)
        return tuple(warnings)

    def _seconds(self, source: AudioSource, length: int) -> float:
        start, stop, _ = self._span(source, length)
        return (stop - start) / self.sample_rate

    def _kept_for(self, source: AudioSource) -> dict[int | None, DecodedAudio]:
        """Return the decoded channels of this source's recording, forgetting any other's."""
        origin = (source.location, source.is_command, file_version(source))
        is_full = sum(recording.length for recording in self._kept.values()) > _LARGE
        if origin != self._kept_from or (is_full and source.channel not in self._kept):
            self._kept_from, self._kept = origin, {}
        return self._kept

    def _recording(self, source: AudioSource, most: float = math.inf) -> DecodedAudio:
        """`most` limits the samples of a source that is a whole recording."""
        _check_times(source)
        kept = self._kept_for(source)
        if source.channel in kept:
            return kept[source.channel]
        is_segment = source.start > 0 or source.end is not None
        with open_decoder(source) as decoder:
            if is_segment and decoder.seekable and not source.is_command:
                return decode_around(
                    decoder, source.channel, self.sample_rate, source.start, source.end
                )
            most = math.inf if is_segment else most
            recording = decode_whole(decoder, source.channel, self.sample_rate, most)
        if is_segment:
            kept[source.channel] = recording
        return recording

    def _span(self, source: AudioSource, length: int) -> tuple[int, int, list[str]]:
        _check_times(source)
        if length == 0:
            raise UnusableAudio("empty: no samples")
        seconds = length / self.sample_rate
        if source.start >= seconds:
            raise UnusableAudio(
                f"outside: the segment starts at {source.start:g} s, "
                f"and the recording ends at {seconds:g} s"
            )
        end = seconds if source.end is None else source.end
        start, stop = (round(time * self.sample_rate) for time in (source.start, min(end, seconds)))
        if stop <= start:
            raise UnusableAudio("empty: the segment is shorter than a sample")
        return start, stop, [ENDS_LATE] if end > seconds + _END_TOLERANCE_SECONDS else []


def _check_times(source: AudioSource) -> None:
    if not 0 <= source.start < math.inf:
        raise UnusableAudio(f"outside: the segment starts at {source.start:g} s")
    if source.end is not None and not source.end > source.start:
        raise UnusableAudio(f"empty: the segment runs from {source.start:g} to {source.end:g} s")
