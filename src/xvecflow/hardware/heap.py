"""Keeping glibc from giving freed arrays back to the kernel, which would zero them again."""

import ctypes
import sys

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_NEVER = -1
# It refuses more, and setting the other threshold would then fix this one at 128 kB.
_MOST_IN_OLD_GLIBC = 32 << 20


def keep_freed_memory(largest_array: int, in_all: int | None) -> None:
    """Both are in bytes. Without `in_all`, the process stays as large as it has ever been."""
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None) if sys.platform == "linux" else None
    if mallopt is not None:
        if not mallopt(_M_MMAP_THRESHOLD, largest_array):
            mallopt(_M_MMAP_THRESHOLD, _MOST_IN_OLD_GLIBC)
        mallopt(_M_TRIM_THRESHOLD, _NEVER if in_all is None else in_all)
