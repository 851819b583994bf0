"""Page faults when a freed array is allocated again, each counted in a fresh process."""

import platform
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="tunes glibc's malloc")

# The arrays are bytearrays, because numpy asks for huge pages, which hide most faults.
PROGRAM = """
import ctypes, resource, types
from xvecflow.hardware.heap import keep_freed_memory

MB = 1 << 20
libc = ctypes.CDLL(None)
libc.prctl(41, 1, 0, 0, 0)  # PR_SET_THP_DISABLE

def as_old_glibc():
    def mallopt(name, value):
        return 0 if name == -3 and value > 32 * MB else libc.mallopt(name, value)
    ctypes.CDLL = lambda _: types.SimpleNamespace(mallopt=mallopt)

{setup}
for _ in range(2):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    arrays = [bytearray(16 * MB) for _ in range(4)]
    faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before
    del arrays
print(faults / (4 * 16 * MB / resource.getpagesize()))
"""


@pytest.mark.parametrize(
    ("setup", "reused"),
    [
        ("", False),
        ("keep_freed_memory(1024 * MB, max_total=None)", True),
        ("keep_freed_memory(32 * MB, max_total=128 * MB)", True),
        ("keep_freed_memory(32 * MB, max_total=8 * MB)", False),
        ("keep_freed_memory(8 * MB, max_total=None)", False),
        ("as_old_glibc(); keep_freed_memory(1024 * MB, max_total=None)", True),
    ],
)
def test_freed_arrays_are_reused_within_the_limits(setup, reused):
    program = PROGRAM.format(setup=setup)
    faulted = float(subprocess.check_output([sys.executable, "-c", program]))
    assert faulted < 0.1 if reused else faulted > 0.7
