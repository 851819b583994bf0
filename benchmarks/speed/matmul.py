"""Prints the best rate of fp32 matrix products by numpy, torch or oneDNN, in multiply-adds."""

import time
from functools import partial

import numpy as np
import torch

from xvecflow.hardware.device import LARGEST_ACTIVATION
from xvecflow.hardware.heap import keep_freed_memory
from xvecflow.models.xconfig.cpu.products import affine_by_onednn

_SHAPES = (
    (512, 512, 512),
    (1024, 1024, 1024),
    (2048, 1536, 512),
    (2048, 512, 1500),
    (8192, 512, 512),
)
_TRIES = 8

if __name__ == "__main__":
    # As in our jobs, or page faults would lower the rate that the jobs are compared with.
    keep_freed_memory(LARGEST_ACTIVATION, max_total=None)
    random, best = np.random.default_rng(0), 0.0
    for rows, inner, columns in _SHAPES:
        shapes = (rows, inner), (inner, columns), (rows, columns)
        arrays = [random.standard_normal(shape, dtype=np.float32) for shape in shapes]
        left, right, out = map(torch.tensor, arrays)
        products = [partial(np.matmul, *arrays), partial(torch.mm, left, right, out=out)]
        if torch.backends.mkldnn.is_available():
            products.append(partial(affine_by_onednn, left[None], right.T.contiguous()))
        for multiply in products * _TRIES:
            started = time.perf_counter()
            multiply()
            best = max(best, rows * inner * columns / (time.perf_counter() - started))
    print(best)
