"""A recording as a small MP3, which every browser plays and, at a constant bit rate, seeks in."""

from collections.abc import Iterator
from typing import IO

import av
import numpy as np

from xvecflow.audio.decoder import Decoder
from xvecflow.audio.mixing import Mixer
from xvecflow.audio.samples import resample_blocks

RATE = 16_000
# At this rate all frames have one size, so a time is found by arithmetic, with no index.
BITS_PER_SECOND = 24_000
LEAD_IN_SECONDS = 1105 / RATE
"""The silence that LAME and an MP3 decoder put before the first sample."""


def encode_mp3(decoder: Decoder, channel: int | None, output: IO[bytes]) -> Iterator[float]:
    """Write bare frames a block at a time, and yield the seconds written so far."""
    encoder = av.CodecContext.create("libmp3lame", "w")
    assert isinstance(encoder, av.AudioCodecContext)
    encoder.sample_rate, encoder.bit_rate = RATE, BITS_PER_SECOND
    encoder.layout, encoder.format = "mono", "fltp"
    # Without the reservoir a frame needs no earlier one, so sound starts at once after a seek.
    encoder.options = {"reservoir": "0", "compression_level": "7"}
    mono = Mixer(decoder.channels, channel, decoder.rate).mono(decoder.blocks(0, None))
    length = 0
    for block in resample_blocks(mono, decoder.rate, RATE):
        if len(block):
            # LAME aborts the process on samples that are not finite.
            samples = np.nan_to_num(block).clip(-1, 1)
            frame = av.AudioFrame.from_ndarray(samples[None], format="fltp", layout="mono")
            frame.sample_rate = RATE
            output.writelines(map(bytes, encoder.encode(frame)))
            length += len(block)
            yield length / RATE
    output.writelines(map(bytes, encoder.encode(None)))
