"""The hardware and the libraries that the figures come from."""

import os
import platform
import re
from importlib.metadata import version
from pathlib import Path

from .commands import CORES, module, run

_OUT = Path("machine")


def multiply_adds_a_second() -> float:
    return float(run(module("matmul"), _OUT).split()[-1])


def describe(kaldi: Path | None) -> list[str]:
    names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    packages = ", ".join(f"{name} {version(name)}" for name in ("numpy", "torch", "onnxruntime"))
    return [
        f"{names[0] if names else platform.machine()}, {len(CORES)} cores, {memory:.0f} GiB",
        f"Python {platform.python_version()}, {packages}",
        *([f"Kaldi in {kaldi}, with {_blas()}"] if kaldi else []),
    ]


def _blas() -> str:
    linked = run('ldd "$(command -v nnet3-train)" || true', _OUT)
    files = re.findall(r"=> (\S*/lib\w*(?:blas|mkl|atlas)\S*)", linked)
    names = ", ".join(sorted({Path(file).resolve().name for file in files})) or "an unknown BLAS"
    # OpenBLAS falls back on slow kernels for a processor that it does not know.
    kernels = re.findall(r"Core: (\w+)", run("OPENBLAS_VERBOSE=2 nnet3-train --help", _OUT))
    return f"{names} ({kernels[0]} kernels)" if kernels else names
