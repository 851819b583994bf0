import ctypes
from types import SimpleNamespace

import pytest

from xvecflow.hardware.heap import keep_freed_memory

TRIM, MMAP = -1, -3


@pytest.mark.parametrize("limit", [32 << 20, 1 << 30])
def test_arrays_are_kept_up_to_the_size_that_glibc_allows(limit, monkeypatch):
    settings = {}

    def mallopt(name, value):
        if name == MMAP and value > limit:
            return 0
        settings[name] = value
        return 1

    monkeypatch.setattr(ctypes, "CDLL", lambda _: SimpleNamespace(mallopt=mallopt))
    keep_freed_memory(1 << 30, in_all=None)
    assert settings == {MMAP: limit, TRIM: -1}
