"""Prints the best rate of fp32 matrix products that numpy or torch reaches, in multiply-adds."""

import time

import numpy as np
import torch

_SHAPES = ((512, 512, 512), (1024, 1024, 1024), (2048, 1536, 512), (2048, 512, 1500))
_TRIES = 8

if __name__ == "__main__":
    random, best = np.random.default_rng(0), 0.0
    for rows, inner, columns in _SHAPES:
        shapes = (rows, inner), (inner, columns), (rows, columns)
        arrays = [random.standard_normal(shape, dtype=np.float32) for shape in shapes]
        tensors = [torch.tensor(each) for each in arrays]
        for multiply, (left, right, out) in [(np.matmul, arrays), (torch.mm, tensors)] * _TRIES:
            started = time.perf_counter()
            multiply(left, right, out=out)
            best = max(best, rows * inner * columns / (time.perf_counter() - started))
    print(best)
