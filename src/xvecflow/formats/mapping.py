"""Memory-mapping a file without keeping it open.

Python's mmap holds a descriptor for each mapping, and a trainer may map a thousand shards.
"""

import ctypes
import mmap
import os
import weakref
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
_libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
_FAILED = ctypes.c_void_p(-1).value


def map_bytes(path: Path, length: int, scattered: bool = False) -> NDArray[np.uint8]:
    """Map the first `length` bytes, read-only, for as long as any view of them lives.

    `scattered` turns off the kernel's read-ahead, which is many times the size of a chunk.
    """
    with path.open("rb") as file:
        address = _libc.mmap(None, length, mmap.PROT_READ, mmap.MAP_SHARED, file.fileno(), 0)
    if address == _FAILED:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(path))
    if scattered:
        _libc.madvise(address, length, mmap.MADV_RANDOM)
    memory = (ctypes.c_uint8 * length).from_address(address)
    weakref.finalize(memory, _libc.munmap, address, length).atexit = False
    mapped = np.frombuffer(memoryview(memory), dtype=np.uint8)
    mapped.flags.writeable = False
    return mapped


def start_reading(address: int, length: int) -> None:
    """Ask the kernel to read a stretch of a mapping from disk, and return without waiting."""
    into_page = address % mmap.PAGESIZE
    _libc.madvise(address - into_page, length + into_page, mmap.MADV_WILLNEED)
