"""The layers that several networks share: poolings, and the parts of ECAPA-TDNN."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from xvecflow.arrays import Float32s
from xvecflow.models.runtime.maps import Maps

Layer = Callable[[Maps], Maps]

# Lower scores have no weight either, and their exponentials would be denormal, and slow.
_LOWEST_SCORE = -50.0


def apply(operator: str, first: Maps, *others: Maps | float) -> Maps:
    """Apply an elementwise operator to values of one layout, and to numbers."""
    graph = first.graph
    names = (each.name if isinstance(each, Maps) else graph.constant(each) for each in others)
    return first.like(graph.add(operator, first.name, *names))


def frame_count(frames: Maps) -> str:
    """Return the number of frames, as an integer."""
    return frames.graph.add("Squeeze", frames.graph.add("Shape", frames.name, start=3))


def frame_numbers(frames: Maps, start: int = 0, stop: str | None = None) -> str:
    """Return the integers from `start` up to `stop`, which by default is the number of frames."""
    first, step = (frames.graph.constant(each, np.int64) for each in (start, 1))
    return frames.graph.add("Range", first, stop or frame_count(frames), step)


def less(frames: Maps, vector: Maps) -> Maps:
    return frames.by_channel(frames.graph.constant(np.ones(frames.size)), apply("Neg", vector).name)


def times(frames: Maps, vector: Maps) -> Maps:
    return frames.by_channel(vector.name, frames.graph.constant(np.zeros(frames.size)))


def moments(frames: Maps) -> tuple[Maps, Maps]:
    """Return the mean over time, and the mean square about it."""
    mean = frames.pooled()
    centred = less(frames, mean)
    return mean, apply("Mul", centred, centred).pooled()


def deviation(variance: Maps, floor: float) -> Maps:
    return apply("Sqrt", apply("Max", variance, floor))


def statistics(frames: Maps, floor: float) -> Maps:
    mean, variance = moments(frames)
    return Maps.joined([mean, deviation(variance, floor)])


def with_context(frames: Maps, weight: Float32s, context: Maps) -> Maps:
    """Multiply each frame by `weight`, and add one vector to all."""
    hidden = frames.multiplied(weight)
    return hidden.by_channel(frames.graph.constant(np.ones(hidden.size)), context.name)


def attended_statistics(frames: Maps, hidden: Maps, weight: Float32s, floor: float) -> Maps:
    """Return the mean and the deviation, with frames weighted by the softmax of their scores.

    `weight` gives each channel's score from `hidden`. A bias would cancel.
    """
    scores = replace(hidden.multiplied(weight), slots=frames.slots, size=frames.size)
    scores = apply("Clip", less(scores, scores.pooled("GlobalMaxPool")), _LOWEST_SCORE)
    weights = apply("Exp", scores)
    total = weights.pooled()
    mean = apply("Div", apply("Mul", weights, frames).pooled(), total)
    centred = less(frames, mean)
    variance = apply("Div", apply("Mul", apply("Mul", centred, centred), weights).pooled(), total)
    return Maps.joined([mean, deviation(variance, floor)])


def res2(groups: Sequence[Maps], layers: Sequence[Layer]) -> list[Maps]:
    """Apply each layer to its group of channels, with the previous result added."""
    results: list[Maps] = []
    for group, layer in zip(groups, layers, strict=True):
        results.append(layer(group.plus(results[-1]) if results else group))
    return results


def squeeze_and_excite(frames: Maps, squeeze: Layer, excite: Layer) -> Maps:
    gates = excite(squeeze(frames.pooled()).activated())
    return times(frames, replace(gates, slots=frames.slots, size=frames.size).activated("Sigmoid"))
