"""The interface that the loader needs from a decoding library."""

from collections.abc import Iterator
from typing import Protocol

from xvecflow.audio.samples import Samples

BLOCK_VALUES = 1 << 18


class Decoder(Protocol):
    """One pass over one recording."""

    rate: int
    channels: int
    frames: int | None
    """The length, where the header gives it exactly."""
    seekable: bool
    warnings: list[str]

    def blocks(self, start: int, stop: int | None) -> Iterator[Samples]:
        """Yield [frames, channels]. Unless it is seekable, the range must be (0, None)."""

    def close(self) -> None: ...
