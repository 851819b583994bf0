"""Checking a training's data against its checksums, without holding up the start or the loader.

A chunk is only part of an utterance, and a store may take an hour to read. So the data is read
once more, in order, on a thread of its own, at a pace that ends with the last step.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from xvecflow.egs.folder import EgsFolder
from xvecflow.features.store import Shard

# This much takes about a tenth of a second, so a small store is checked before the first step.
_BYTES_CHECKED_FIRST = 256 << 20
_UTTERANCES_PER_PIECE = 256


class Piece(NamedTuple):
    size: int
    """In bytes."""
    check: Callable[[], None]
    """Raises an `InputError` if the piece is damaged."""


def feature_pieces(folder: EgsFolder, shards: Sequence[Shard]) -> list[Piece]:
    """Divide the utterances that the egs use into pieces, in the order of the files."""
    firsts = np.cumsum([0, *map(len, shards)])
    used = np.zeros(firsts[-1], dtype=bool)
    used[folder.entries()] = True
    pieces = []
    for shard, first in zip(shards, firsts, strict=False):
        entries: NDArray[np.intp] = np.flatnonzero(used[first : first + len(shard)])
        for start in range(0, len(entries), _UTTERANCES_PER_PIECE):
            some = entries[start : start + _UTTERANCES_PER_PIECE]
            size = int(shard.frames[some].sum()) * shard.dim
            pieces.append(Piece(size, partial(shard.check, some)))
    return pieces


@contextmanager
def checking_in_step(
    pieces: Sequence[Piece], first_step: int, steps: int
) -> Iterator[Callable[[int], None]]:
    """Yield a function to call with the number of steps done. It raises any error found so far.

    A piece's turn depends on the step alone, so a resumed training goes on where the last one was.
    Leaving the block waits for the checks under way, unless an exception ends it.
    """
    at_once = int((np.cumsum([piece.size for piece in pieces]) <= _BYTES_CHECKED_FIRST).sum())
    for piece in pieces[:at_once]:
        piece.check()
    rest, reader = pieces[at_once:], ThreadPoolExecutor(1)
    pending: deque[Future[None]] = deque()

    def due_by(step: int) -> int:
        # Rounded up, so that the last piece starts before the last step.
        return -(-len(rest) * step // max(steps, 1))

    # The piece that was under way when the training stopped is checked again.
    started = max(due_by(first_step) - 1, 0)

    def advance(step: int) -> None:
        nonlocal started
        pending.extend(reader.submit(piece.check) for piece in rest[started : due_by(step)])
        started = max(started, due_by(step))
        while pending and pending[0].done():
            pending.popleft().result()

    try:
        yield advance
        advance(steps)
        for each in pending:
            each.result()
    finally:
        reader.shutdown(wait=False, cancel_futures=True)
