"""Finding the fields of regular lines, a block of bytes at a time."""

from collections.abc import Iterator
from io import BufferedReader

import numpy as np
from numpy.typing import NDArray

LONGEST_FIELD = 256
_BLOCK_BYTES = 1 << 19
_WORD = 8
_FIRST_BYTES = np.tri(LONGEST_FIELD + 1, LONGEST_FIELD, -1, np.uint8) * np.uint8(255)

Offsets = NDArray[np.intp]


def line_blocks(file: BufferedReader) -> Iterator[bytes]:
    while block := file.read(_BLOCK_BYTES):
        yield block + file.readline()


def find_fields(block: bytes, separator: bytes, width: int) -> tuple[Offsets, Offsets] | None:
    """Return the fields' starts and lengths, with a row for each line.

    Return None unless every line has `width` fields with one separator between them, and ends in
    a newline. A field has 1 to `LONGEST_FIELD` bytes, and no space or control below it.
    """
    content = np.frombuffer(block, np.uint8)
    is_end = content <= ord(" ")
    if separator > b" ":
        is_end |= content == ord(separator)
    ends = np.flatnonzero(is_end)
    line = separator * (width - 1) + b"\n"
    if not block.endswith(b"\n") or content.take(ends).tobytes() != line * (len(ends) // width):
        return None
    starts = np.concatenate([[0], ends[:-1] + 1])
    lengths = ends - starts
    if lengths.min() < 1 or lengths.max() > LONGEST_FIELD:
        return None
    return starts.reshape(-1, width), lengths.reshape(-1, width)


def cut_fields(block: bytes, starts: Offsets, lengths: Offsets) -> NDArray[np.uint64]:
    """Return a row for each field: its bytes, padded with zeros to whole words."""
    size = -(-int(lengths.max()) // _WORD) * _WORD
    windows = np.ndarray(len(block), f"V{size}", block + bytes(size), strides=(1,))
    words: NDArray[np.uint64] = windows[starts].view(np.uint64).reshape(len(starts), -1)
    words &= _FIRST_BYTES[:, :size].view(np.uint64).take(lengths, axis=0)
    return words


def as_bytes(words: NDArray[np.uint64]) -> list[bytes]:
    fields: list[bytes] = words.view(f"S{_WORD * words.shape[1]}")[:, 0].tolist()
    return fields
