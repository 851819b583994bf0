"""Opening a model with onnxruntime, on the CPU."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

_ONLY_FATAL_MESSAGES = 4


def cpu_session(
    model: bytes | Path, threads: int, entries: Mapping[str, str] = {}, as_written: bool = False
) -> Any:
    """`entries` are onnxruntime's configuration entries. `as_written` is for graphs of our own."""
    # Imported late, since that starts a thread, and the job server could then no longer fork.
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Its errors are raised too, and it warns of every stale shape in a file.
    options.log_severity_level = _ONLY_FATAL_MESSAGES
    if as_written:
        # Looking for rewrites would double the start-up.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        # A plan of the memory is kept for each length, and lengths seldom repeat.
        options.enable_mem_pattern = False
    # A process's first session imposes this on the calling thread, where torch may have set it.
    options.add_session_config_entry("session.set_denormal_as_zero", str(int(_flushes_denormals())))
    for key, value in entries.items():
        options.add_session_config_entry(key, value)
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def _flushes_denormals() -> bool:
    with np.errstate(under="ignore"):
        return not np.finfo(np.float32).smallest_normal * np.float32(0.5)
