"""Cutting an utterance into chunks, and averaging their x-vectors, as Kaldi does."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from xvecflow.arrays import Float32s, Float64s
from xvecflow.models.spec import NetworkSpec


@dataclass(frozen=True)
class Chunk:
    frames: Float32s
    share: float
    ends_utterance: bool


Embedded = tuple[Chunk, dict[str, Float32s]]


def chunk_bounds(spec: NetworkSpec, min_chunk: int, max_chunk: int) -> tuple[int, int]:
    """Narrow the sizes of chunks to those that the network can take."""
    if max_chunk < 1:
        raise ValueError(f"max_chunk must be at least 1, not {max_chunk}")
    return max(min_chunk, spec.min_frames), min(max_chunk, spec.max_frames or max_chunk)


def cut_chunks(utterance: Float32s, dim: int, min_chunk: int, max_chunk: int) -> Iterator[Chunk]:
    length = len(utterance)
    if utterance.shape != (length, dim) or not length:
        raise ValueError(
            f"expected [1 or more frames, {dim}] features, not {list(utterance.shape)}"
        )
    for start in range(0, length, max_chunk):
        frames = np.asarray(utterance[start : start + max_chunk], dtype=np.float32)
        share, missing = len(frames) / length, min_chunk - len(frames)
        if missing > 0:
            frames = np.pad(frames, ((missing // 2, missing - missing // 2), (0, 0)), "edge")
        yield Chunk(frames, share, ends_utterance=start + max_chunk >= length)


def average_chunks(embedded: Iterable[Embedded]) -> Iterator[dict[str, Float32s]]:
    totals: dict[str, Float64s] = {}
    for chunk, vectors in embedded:
        for layer, vector in vectors.items():
            totals[layer] = totals.get(layer, 0.0) + chunk.share * vector.astype(np.float64)
        if chunk.ends_utterance:
            yield {layer: total.astype(np.float32) for layer, total in totals.items()}
            totals = {}
