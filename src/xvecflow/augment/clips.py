"""Recordings of noise, music, speech or rooms, decoded a block at a time and cached."""

import logging
from collections import OrderedDict
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from xvecflow.audio.loader import AudioLoader
from xvecflow.audio.samples import Samples
from xvecflow.audio.source import AudioSource, UnusableAudio

logger = logging.getLogger(__name__)

BLOCK_SECONDS = 10.0
CACHE_BYTES = 256 << 20
_WHOLE_CLIP_CACHE_FRACTION = 1 / 8
SILENCE = 1e-4
"""-80 dB of full scale: three steps of 16-bit audio."""


def is_silent(samples: Samples) -> bool:
    return not len(samples) or bool(max(samples.max(), -samples.min()) < SILENCE)


@dataclass(frozen=True, slots=True)
class Clip:
    """A file, read in fixed blocks because a decoder's output depends on where it starts."""

    source: AudioSource
    seconds: float
    first_audible: int = 0

    @property
    def blocks(self) -> int:
        """The last block takes the remainder, so a short file is one block."""
        return max(int(self.seconds // BLOCK_SECONDS), 1)

    def block(self, index: int) -> AudioSource:
        end = None if index == self.blocks - 1 else (index + 1) * BLOCK_SECONDS
        return replace(self.source, start=index * BLOCK_SECONDS, end=end)


class ClipReader:
    """Decodes clips through an LRU cache. Results never depend on what was read before."""

    def __init__(self, sample_rate: int, cache_bytes: int = CACHE_BYTES) -> None:
        self.loader = AudioLoader(sample_rate)
        self.sample_rate = sample_rate
        self.unusable: dict[Path, str] = {}
        self._clips: dict[AudioSource, Clip | None] = {}
        self._blocks: OrderedDict[AudioSource, Samples] = OrderedDict()
        self._free_bytes = cache_bytes
        self._longest_kept_whole = _WHOLE_CLIP_CACHE_FRACTION * cache_bytes / (4 * sample_rate)

    def open(self, source: AudioSource) -> Clip | None:
        """Return the clip, or None if it is unusable."""
        if source not in self._clips:
            try:
                self._clips[source] = self._find_first_audible(source)
            except UnusableAudio as reason:
                self._clips[source] = None
                self.skip(source, reason)
        return self._clips[source]

    def read(self, clip: Clip, index: int) -> Samples:
        """Return a block, read-only. Raises UnusableAudio if the file is damaged there."""
        block = clip.block(index)
        if block in self._blocks:
            self._blocks.move_to_end(block)
            return self._blocks[block]
        samples = self._decode(block, clip.seconds)
        if self.loader.holds(block) and clip.seconds <= self._longest_kept_whole:
            self._keep_other_blocks(clip, index)
        self._keep(block, samples)
        return samples

    def skip(self, source: AudioSource, reason: UnusableAudio) -> None:
        path = Path(source.location)
        if path not in self.unusable:
            self.unusable[path] = str(reason)
            logger.warning("%s: skipped in augmentation: %s", path, reason)

    def _keep_other_blocks(self, clip: Clip, index: int) -> None:
        """Cache all blocks of a file that cannot seek, or each would decode it whole again."""
        for block in (clip.block(other) for other in range(clip.blocks) if other != index):
            if block not in self._blocks:
                with suppress(UnusableAudio):  # reported if the block is ever drawn
                    self._keep(block, self._decode(block, clip.seconds))

    def _keep(self, block: AudioSource, samples: Samples) -> None:
        samples.flags.writeable = False
        self._blocks[block] = samples
        self._free_bytes -= samples.nbytes
        while self._free_bytes < 0:
            self._free_bytes += self._blocks.popitem(last=False)[1].nbytes

    def _decode(self, block: AudioSource, clip_seconds: float) -> Samples:
        try:
            # The copy owns its memory, so that its size is all that the cache keeps alive.
            return self.loader.load(block).samples.copy()
        except UnusableAudio as reason:
            if not str(reason).startswith("silent"):
                raise
        # A silent block does not make the file unusable.
        seconds = (block.end or clip_seconds) - block.start
        return np.zeros(round(seconds * self.sample_rate), dtype=np.float32)

    def _find_first_audible(self, source: AudioSource) -> Clip:
        clip = Clip(source, self.loader.duration(source))
        for index in range(clip.blocks):
            if not is_silent(self.read(clip, index)):
                return replace(clip, first_audible=index)
        raise UnusableAudio("silent: it never reaches -80 dB of full scale")
