"""The voices and stored x-vectors that a caller may give to be scored without audio."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xvecflow.arrays import Float64s
from xvecflow.errors import InputError
from xvecflow.recognition.answers import Voice
from xvecflow.speech.quality import AudioQuality

Embedding = Voice | NDArray[Any] | Sequence[float]
"""A voice, or the x-vector of one recording."""
Embeddings = Iterable[Embedding] | NDArray[Any]


class Rows(NamedTuple):
    xvectors: NDArray[Any]
    recordings: NDArray[np.int64]
    seconds: Float64s
    """NaN for a bare x-vector."""
    qualities: Sequence[AudioQuality | None]


def as_rows(given: Embeddings, dim: int, check_voice: Callable[[Voice], None]) -> Rows:
    if isinstance(given, str | bytes | Mapping) or not isinstance(given, Iterable):
        raise InputError(
            f"Give a list of voices or x-vectors, or a matrix, not a {type(given).__name__}."
        )
    if isinstance(given, np.ndarray):
        xvectors = _numbers(given, (len(given) if given.ndim == 2 else 1, dim))
        count = len(xvectors)
        return Rows(xvectors, np.ones(count, np.int64), np.full(count, np.nan), [None] * count)
    voices = []
    for each in given:
        if not isinstance(each, Voice):
            voices.append(Voice(_numbers(each, (dim,)), 1, np.nan))
            continue
        check_voice(each)
        voices.append(replace(each, xvector=_numbers(each.xvector, (dim,))))
    return Rows(
        np.array([each.xvector for each in voices]).reshape(len(voices), dim),
        np.array([each.recordings for each in voices], np.int64),
        np.array([each.seconds for each in voices], np.float64),
        [each.quality for each in voices],
    )


def _numbers(given: object, shape: tuple[int, ...]) -> NDArray[Any]:
    try:
        array = np.asarray(given)
    except ValueError:  # a ragged list
        array = np.asarray(None)
    if array.dtype.kind not in "fi":
        raise InputError(
            f"Give a Voice or an x-vector here, not a {type(given).__name__}. For audio, call "
            "embed or enroll first."
        )
    if array.shape != shape:
        raise InputError(
            f"This system's x-vectors have {shape[-1]} values, so the shape should be "
            f"{list(shape)}, not {list(array.shape)}."
        )
    require_finite(array)
    return array


def require_finite(xvectors: NDArray[Any]) -> None:
    if not np.isfinite(xvectors).all():
        raise InputError("An x-vector holds NaN or infinity. Embed its audio again.")
