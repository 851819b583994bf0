"""A recording of any length as checked mono blocks, in bounded memory."""

import math
from collections.abc import Iterator

from xvecflow.audio.checks import BandwidthProbes, check_bandwidth, check_range, finite_range
from xvecflow.audio.decoder import Decoder
from xvecflow.audio.limits import check_length
from xvecflow.audio.mixing import Mixer
from xvecflow.audio.resample import Samples, resample_blocks
from xvecflow.audio.source import UnusableAudio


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
        # The level is measured here, since resampling makes even a constant ring at its ends.
        for block in self._mixer.mono(self._decoder.blocks(0, None)):
            if len(block):
                low, high = finite_range(block)
                self._low, self._high = min(self._low, low), max(self._high, high)
                yield block
