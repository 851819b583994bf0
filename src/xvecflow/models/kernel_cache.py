"""Bounding the memory that the CPU's compiled kernels leave behind."""

import os

# oneDNN's cache, and that of ideep, through which torch calls it.
_CAPACITIES = ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY")


def limit_kernel_caches() -> None:
    """Call before the process's first such kernel runs, which is when the limits are read.

    Each cache keeps 1,024 kernels, compiled for one input length each. Strewn among the
    activations, they fragment the heap: a ResNet grows by 3 MB with every new length.
    """
    for name in _CAPACITIES:
        os.environ.setdefault(name, "32")
