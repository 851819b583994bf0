"""An open file, or a part of one, as a decoder is to see it."""

import io
import os
from collections.abc import Mapping
from typing import Any, Literal

from xvecflow.audio.source import UnusableAudio

ByteOrder = Literal["little", "big"]


class FileView(io.RawIOBase):
    """`size` bytes from `start`. Reading them leaves the descriptor's own position alone.

    `patches` gives bytes to show in place of those at some offsets, to correct a header.
    """

    def __init__(
        self,
        descriptor: int,
        start: int = 0,
        size: int | None = None,
        patches: Mapping[int, bytes] | None = None,
    ) -> None:
        self.descriptor = descriptor
        self.is_whole_file = not start and size is None and not patches
        self.size = max(0, os.fstat(descriptor).st_size - start) if size is None else size
        self.disk_error: OSError | None = None
        """A failure in `readinto`, which cannot raise it through a decoder's C code."""
        self._start, self._patches, self._position = start, patches or {}, 0

    def up_to(self, size: int, patches: Mapping[int, bytes] | None = None) -> "FileView":
        return FileView(self.descriptor, self._start, size, patches)

    def after(self, offset: int) -> "FileView":
        return FileView(self.descriptor, self._start + offset, self.size - offset)

    def at(self, offset: int, count: int) -> bytes:
        if not 0 <= offset < self.size:
            return b""
        found = os.pread(self.descriptor, min(count, self.size - offset), self._start + offset)
        for place, patch in self._patches.items():
            first, stop = max(place, offset), min(place + len(patch), offset + len(found))
            if first < stop:
                shown = patch[first - place : stop - place]
                found = found[: first - offset] + shown + found[stop - offset :]
        return found

    def number(self, offset: int, count: int, order: ByteOrder = "big") -> int:
        return int.from_bytes(self.at(offset, count), order)

    def require(self, size: int) -> None:
        if size > self.size:
            raise UnusableAudio(
                f"truncated: the header promises {size:,} bytes, but there are {self.size:,}"
            )

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origin = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self.size}[whence]
        self._position = min(max(0, origin + offset), 1 << 62)
        return self._position

    def readinto(self, buffer: Any) -> int:
        try:
            found = self.at(self._position, len(buffer))
        except OSError as error:
            self.disk_error = error
            return 0
        buffer[: len(found)] = found
        self._position += len(found)
        return len(found)
