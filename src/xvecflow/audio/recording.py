"""Decoding to one channel at one rate, a block at a time."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np

from xvecflow.audio.decoder import Decoder
from xvecflow.audio.limits import check_length
from xvecflow.audio.resample import Samples, resample_blocks
from xvecflow.audio.source import UnusableAudio

CANCELLED = "mixing the channels cancels the signal; choose one channel"

# The mix of unrelated channels keeps 1 / channels of their power. A tenth of that is cancelling.
_CANCELLED_SHARE = 0.1
# Decoded on each side of a segment, so that the resampler and the codec have settled.
_MARGIN_SECONDS = 0.25


@dataclass(frozen=True, slots=True)
class Recording:
    """A whole recording, or a stretch of one. Positions count samples at the new rate."""

    samples: Samples
    offset: int
    """Where `samples` starts."""
    length: int
    """Of the whole recording."""
    original_rate: int
    warnings: tuple[str, ...]


def decode_whole(decoder: Decoder, channel: int | None, rate: int) -> Recording:
    samples, warnings = _decode(decoder, channel, rate, 0, None)
    return Recording(samples, 0, len(samples), decoder.rate, warnings)


def decode_around(
    decoder: Decoder, channel: int | None, rate: int, start: float, end: float | None
) -> Recording:
    """Seek, and decode a stretch that holds whatever there is from `start` to `end` seconds."""
    assert decoder.frames is not None
    total = decoder.frames
    # Start where the samples of both rates coincide, so that the result is a slice of the whole.
    period = decoder.rate // math.gcd(decoder.rate, rate)
    first = int(min(total, max(0, start - _MARGIN_SECONDS) * decoder.rate)) // period * period
    stop = total if end is None else int(min(total, (end + _MARGIN_SECONDS) * decoder.rate))
    samples, warnings = _decode(decoder, channel, rate, first, stop)
    offset = first * rate // decoder.rate
    length = offset + len(samples) if stop == total else round(total * rate / decoder.rate)
    return Recording(samples, offset, length, decoder.rate, warnings)


def _decode(
    decoder: Decoder, channel: int | None, rate: int, start: int, stop: int | None
) -> tuple[Samples, tuple[str, ...]]:
    if channel is not None and not 0 <= channel < decoder.channels:
        raise UnusableAudio(
            f"no such channel: {channel} was asked for, counting from 0, "
            f"and the audio has {decoder.channels}"
        )
    mixer = _Mixer(decoder.channels, channel)
    with np.errstate(all="ignore"):  # non-finite samples are reported by the caller
        blocks = resample_blocks(mixer.mono(decoder.blocks(start, stop)), decoder.rate, rate)
        samples = _joined(blocks, rate)
    return samples, (*decoder.warnings, *([CANCELLED] if mixer.cancels else []))


def _joined(blocks: Iterator[Samples], rate: int) -> Samples:
    first = list(islice(blocks, 2))
    if len(first) == 1:
        check_length(len(first[0]), rate)
        return first[0]
    # A bytearray grows in place, where joining blocks would hold the audio twice.
    decoded = bytearray()
    for block in chain(first, blocks):
        decoded += block.data
        check_length(len(decoded) // block.itemsize, rate)
    return np.frombuffer(decoded, np.float32)


class _Mixer:
    def __init__(self, channels: int, channel: int | None) -> None:
        self._channels = channels
        self._channel = 0 if channels == 1 else channel
        self._energy_in = self._energy_out = 0.0

    def mono(self, blocks: Iterator[Samples]) -> Iterator[Samples]:
        for block in blocks:
            if self._channel is not None:
                yield np.ascontiguousarray(block[:, self._channel])
                continue
            mix = block[:, 0].copy()
            for other in block.T[1:]:
                mix += other
            self._energy_in += float(np.vdot(block, block))
            self._energy_out += float(np.vdot(mix, mix))
            mix /= self._channels
            yield mix

    @property
    def cancels(self) -> bool:
        return self._energy_out < _CANCELLED_SHARE * self._energy_in
