"""Decoding a recording to one channel at one rate: whole, in part, or block by block."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np

from xvecflow.audio.checks import BandwidthProbes, check_bandwidth, check_range, finite_range
from xvecflow.audio.decoder import Decoder
from xvecflow.audio.mixing import Mixer
from xvecflow.audio.samples import Samples, resample_blocks
from xvecflow.audio.source import UnusableAudio, check_length

# Decoded on each side of a segment, so that the resampler and the codec have settled.
_MARGIN_SECONDS = 0.25


@dataclass(frozen=True, slots=True)
class DecodedAudio:
    """A whole recording, or a stretch of one. Positions count samples at the new rate."""

    samples: Samples
    offset: int
    """The position of the first of `samples` in the recording."""
    length: int
    """The length of the whole recording."""
    original_rate: int
    original_channels: int
    warnings: tuple[str, ...]


class TooLongToHold(Exception):
    """The recording has more samples than the caller wants in memory."""


def decode_whole(
    decoder: Decoder, channel: int | None, rate: int, most: float = math.inf
) -> DecodedAudio:
    """Raises `TooLongToHold` if there are over `most` samples."""
    if (decoder.frames or 0) * rate / decoder.rate > most:
        raise TooLongToHold
    samples, warnings = _decode(decoder, channel, rate, 0, None, most)
    return DecodedAudio(samples, 0, len(samples), decoder.rate, decoder.channels, warnings)


def decode_around(
    decoder: Decoder, channel: int | None, rate: int, start: float, end: float | None
) -> DecodedAudio:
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
    return DecodedAudio(samples, offset, length, decoder.rate, decoder.channels, warnings)


def _decode(
    decoder: Decoder,
    channel: int | None,
    rate: int,
    start: int,
    stop: int | None,
    most: float = math.inf,
) -> tuple[Samples, tuple[str, ...]]:
    mixer = Mixer(decoder.channels, channel, decoder.rate)
    with np.errstate(all="ignore"):  # non-finite samples are reported by the caller
        blocks = resample_blocks(mixer.mono(decoder.blocks(start, stop)), decoder.rate, rate)
        samples = _joined(blocks, rate, most)
    return samples, (*decoder.warnings, *mixer.warnings)


def _joined(blocks: Iterator[Samples], rate: int, most: float) -> Samples:
    first = list(islice(blocks, 2))
    if len(first) == 1:
        check_length(len(first[0]), rate)
        return first[0]
    # A bytearray grows in place, where joining blocks would hold the audio twice.
    decoded = bytearray()
    for block in chain(first, blocks):
        decoded += block.data
        check_length(len(decoded) // block.itemsize, rate)
        if len(decoded) // block.itemsize > most:
            raise TooLongToHold
    return np.frombuffer(decoded, np.float32)


class MonoBlocks:
    """One pass over the samples that `decode_whole` gives, in blocks that are never empty.

    `channel` counts from 0, and None mixes. Iterating raises `UnusableAudio`; for empty or silent
    audio, only after the last block. With `highest_frequency`, the bandwidth is checked too.
    """

    def __init__(
        self,
        decoder: Decoder,
        channel: int | None,
        rate: int,
        highest_frequency: float | None = None,
    ) -> None:
        self._decoder, self._rate, self._highest_frequency = decoder, rate, highest_frequency
        self._mixer = Mixer(decoder.channels, channel, decoder.rate)
        self._low, self._high = math.inf, -math.inf
        self.length = 0
        """How many samples have been given so far."""
        self.warnings: list[str] = []
        """Complete once the blocks are exhausted."""

    def __iter__(self) -> Iterator[Samples]:
        decoder, probes = self._decoder, BandwidthProbes(self._rate)
        for block in resample_blocks(self._at_original_rate(), decoder.rate, self._rate):
            self.length += len(block)
            check_length(self.length, self._rate)
            if len(block):
                probes.add(block)
                yield block
        if not self.length:
            raise UnusableAudio("empty: no samples")
        self.warnings += [*decoder.warnings, *self._mixer.warnings]
        peak = max(-self._low, self._high)
        self.warnings += check_range(self._high - self._low, peak, self.warnings)
        if self._highest_frequency is not None:
            self.warnings += check_bandwidth(
                probes.joined(), self._rate, decoder.rate, self._highest_frequency
            )

    def _at_original_rate(self) -> Iterator[Samples]:
        # The level is measured before resampling, whose ringing would hide a constant signal.
        for block in self._mixer.mono(self._decoder.blocks(0, None)):
            if len(block):
                low, high = finite_range(block)
                self._low, self._high = min(self._low, low), max(self._high, high)
                yield block
