"""Decoding to one channel at one rate, a block at a time."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np

from xvecflow.audio.decoder import Decoder
from xvecflow.audio.limits import check_length
from xvecflow.audio.mixing import Mixer
from xvecflow.audio.resample import Samples, resample_blocks

# Decoded on each side of a segment, so that the resampler and the codec have settled.
_MARGIN_SECONDS = 0.25


@dataclass(frozen=True, slots=True)
class DecodedAudio:
    """A whole recording, or a stretch of one. Positions count samples at the new rate."""

    samples: Samples
    offset: int
    """Where `samples` starts."""
    length: int
    """Of the whole recording."""
    original_rate: int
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
    return DecodedAudio(samples, 0, len(samples), decoder.rate, warnings)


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
    return DecodedAudio(samples, offset, length, decoder.rate, warnings)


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
