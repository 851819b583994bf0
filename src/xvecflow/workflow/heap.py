"""Memory settings for a process that runs one job and ends."""

import atexit
import ctypes
import gc
import sys

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
# The most to which glibc raises its thresholds by itself.
_MMAP_BYTES = 32 << 20


def settle_heap() -> None:
    """Call once the job's modules are imported."""
    # Modules are never garbage, and searching torch's takes half a second, last of all at exit.
    gc.freeze()
    atexit.register(gc.freeze)
    # Or each utterance's arrays go back to the kernel, to be faulted in again for the next.
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None) if sys.platform == "linux" else None
    if mallopt is not None:
        mallopt(_M_MMAP_THRESHOLD, _MMAP_BYTES)
        mallopt(_M_TRIM_THRESHOLD, 2 * _MMAP_BYTES)
