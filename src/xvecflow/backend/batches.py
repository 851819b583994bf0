"""X-vectors that arrive a batch at a time: checked, cut into blocks, and summed."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xvecflow.arrays import Float64s
from xvecflow.backend.statistics import SpeakerStatistics
from xvecflow.backend.steps import Step, apply_steps
from xvecflow.errors import InputError

Batches = Callable[[], Iterable[tuple[NDArray[Any], Sequence[str]]]]
"""Gives (x-vectors, speakers) pairs, afresh on each call. "" is no speaker."""

ROWS_PER_BLOCK = 4096


def gather(batches: Batches, steps: tuple[Step, ...] = ()) -> SpeakerStatistics:
    statistics = None
    for raw, speakers in blocks(batches):
        if "" in speakers:
            raise InputError(
                "LDA, PLDA and whitening need a speaker for every training utterance. Name only "
                "labelled datasets in the back end's 'data'; unlabelled audio can be its 'center'."
            )
        vectors = apply_steps(steps, raw)
        statistics = statistics or SpeakerStatistics(vectors.shape[1])
        statistics.add(vectors, speakers)
    assert statistics is not None
    return statistics


def gather_unlabelled(
    batches: Batches, steps: tuple[Step, ...] = (), dim: int = 0
) -> SpeakerStatistics:
    """Return statistics in which all is one speaker. `dim` is the size to insist on."""
    return gather(lambda: ((raw, ["all"] * len(raw)) for raw, _ in blocks(batches, dim)), steps)


def mean_of(batches: Batches, dim: int = 0) -> Float64s:
    total, count = np.zeros(()), 0
    for vectors, _ in blocks(batches, dim):
        total, count = total + vectors.sum(axis=0), count + len(vectors)
    return total / count


def blocks(batches: Batches, dim: int = 0) -> Iterator[tuple[Float64s, Sequence[str]]]:
    """Yield at least one block of checked rows, none so large that its copies matter."""
    empty = True
    for vectors, speakers in batches():
        for start in range(0, len(vectors), ROWS_PER_BLOCK):
            dim, empty = dim or vectors.shape[1], False
            block = slice(start, start + ROWS_PER_BLOCK)
            yield checked(vectors[block], dim), speakers[block]
    if empty:
        raise InputError(
            "There are no x-vectors to train the back end on. Check its datasets and their "
            "skipped.tsv."
        )


def checked(vectors: NDArray[Any], dim: int) -> Float64s:
    if vectors.shape[1] != dim:
        raise InputError(
            f"The back end takes x-vectors of size {dim}, and was given size {vectors.shape[1]}. "
            "Use x-vectors of one model and layer."
        )
    if not np.isfinite(vectors).all():
        raise InputError(
            "An x-vector holds NaN or infinity. The network has diverged or is damaged: "
            "train it again."
        )
    return np.asarray(vectors, dtype=np.float64)
