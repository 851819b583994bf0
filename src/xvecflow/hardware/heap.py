"""Making glibc reuse freed arrays. Memory returned to the kernel page-faults when used again."""

import ctypes
import sys

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_NEVER = -1
# Old glibc refuses a higher mmap threshold, and setting the trim threshold then pins it at 128 kB.
_OLD_GLIBC_LIMIT = 32 << 20


def keep_freed_memory(largest_array: int, max_total: int | None) -> None:
    """Keep freed arrays of up to `largest_array` bytes for reuse, and `max_total` bytes in all.

    If `max_total` is None, the process stays as large as it has ever been.
    """
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None) if sys.platform == "linux" else None
    if mallopt is not None:
        if not mallopt(_M_MMAP_THRESHOLD, largest_array):
            mallopt(_M_MMAP_THRESHOLD, _OLD_GLIBC_LIMIT)
        mallopt(_M_TRIM_THRESHOLD, _NEVER if max_total is None else max_total)
