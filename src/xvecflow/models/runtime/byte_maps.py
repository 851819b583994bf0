"""`ByteMaps`: two-dimensional layers whose values stay in 8 bits from one to the next.

onnxruntime's integer convolution must be told the range of its output. That is taken from the
statistics of the batch norm that follows, so no audio is needed to calibrate it.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from xvecflow.arrays import Float32s
from xvecflow.models.runtime.graph import Attribute
from xvecflow.models.runtime.maps import Maps, Pair, batch_norm
from xvecflow.models.runtime.quantised import mean_after_relu, rounded, weight_steps

# Values are clipped this many standard deviations from their mean. Speech has long tails: the
# published CAM++ is most exact from 7 to 10.
_DEVIATIONS = 10
_TOP_LEVEL, _MIDDLE_LEVEL = 255, 128
# In steps of the sum. With two, a signed term can reach any level of the sum.
_COARSEST_TERM = 2
# A dead channel has no range and no weights. Its bias must still fit 32 bits.
_SMALLEST_STEP, _LARGEST_BIAS = 1e-10, 2**30


class _Levels(NamedTuple):
    """[1, bands, frames, channels] bytes. A value is its level times its channel's step."""

    name: str
    steps: Float32s


class _Convolution(NamedTuple):
    source: "ByteMaps"
    weight: Float32s
    bias: Float32s
    strides: Pair


@dataclass(frozen=True, eq=False)
class ByteMaps:
    """Has those operations of `Maps` that residual blocks need. A convolution is put off until its
    batch norm, its residual sum and its ReLU have followed, in that order."""

    features: Maps
    source: _Levels | _Convolution | None
    """None for the features themselves. They stay in float32, as does their convolution."""
    bands: int
    mean: Float32s
    deviation: Float32s
    """With `mean`, what each channel is expected to have."""
    addend: "ByteMaps | None" = None

    @classmethod
    def of(cls, features: Maps) -> "ByteMaps":
        return cls(features, None, features.bands, *_unknown(features.channels))

    def convolved(
        self,
        weight: Float32s,
        bias: Float32s | None = None,
        strides: Pair = (1, 1),
        dilation: int = 1,
        pad_frames: bool = True,
    ) -> "ByteMaps":
        assert (dilation, pad_frames) == (1, True)
        bias = np.zeros(len(weight), np.float32) if bias is None else bias
        step, bands = _Convolution(self, weight, bias, strides), -(-self.bands // strides[0])
        return ByteMaps(self.features, step, bands, *_unknown(len(weight)))

    def normalised(self, mean: Float32s, variance: Float32s, epsilon: float) -> "ByteMaps":
        known = replace(self, mean=mean, deviation=np.sqrt(variance))
        return known.scaled(*batch_norm(mean, variance, epsilon))

    def scaled(self, scale: Float32s, offset: Float32s) -> "ByteMaps":
        step = self._convolution
        weight, bias = step.weight * scale[:, None, None, None], step.bias * scale + offset
        return replace(
            self,
            source=step._replace(weight=weight, bias=bias),
            mean=self.mean * scale + offset,
            deviation=self.deviation * abs(scale),
        )

    def plus(self, other: "ByteMaps") -> "ByteMaps":
        return replace(self, addend=other)

    def activated(self) -> "ByteMaps":
        """Apply a ReLU, which is what storing levels from zero upwards does."""
        mean, deviation, addend = self.mean, self.deviation, self.addend
        if addend:
            mean, deviation = mean + addend.mean, np.hypot(deviation, addend.deviation)
        highest = np.maximum(mean, 0) + _DEVIATIONS * deviation
        steps = (highest / _TOP_LEVEL).clip(min=_SMALLEST_STEP)
        if addend:
            terms = *self._as_term(steps), *addend._as_term(steps), *self._scale(1, 0)
            name = self.features.graph.add("com.microsoft.QLinearAdd", *terms)
        else:
            name = self._computed(steps, 0)
        mean = mean_after_relu(mean, deviation)
        return ByteMaps(self.features, _Levels(name, steps), self.bands, mean, deviation)

    def flattened(self, by_band: bool) -> Maps:
        """As in `Maps`, and back in float32."""
        graph, (name, steps) = self.features.graph, self._levels
        by_frame, size = graph.add("Transpose", name, perm=(0, 2, 1, 3)), self.bands * len(steps)
        values = graph.add("DequantizeLinear", by_frame, *self._scale(1, 0))
        maps = Maps.of_rows(graph, graph.reshape(values, -1, size), size)
        maps = maps.scaled(np.tile(steps, self.bands)).computed()
        slots = maps.slots.reshape(self.bands, -1)
        return replace(maps, slots=(slots if by_band else slots.T).ravel())

    @property
    def _convolution(self) -> _Convolution:
        assert isinstance(self.source, _Convolution)
        return self.source

    @property
    def _levels(self) -> _Levels:
        assert isinstance(self.source, _Levels)
        return self.source

    def _as_term(self, steps: Float32s) -> tuple[str, ...]:
        """Return the levels, their step as a multiple of the sum's `steps`, and the level of zero.

        The operator that adds takes only one such multiple for all channels.
        """
        if isinstance(self.source, _Levels):
            ones = np.ones((len(steps), 1, 1, 1), np.int8)
            given = ones, self.source.steps / steps, np.zeros_like(steps)
            return self._integer_conv(*given, zero=0, group=len(steps)), *self._scale(1, 0)
        largest = (abs(self.mean) + _DEVIATIONS * self.deviation) / steps
        multiple = np.clip(largest.max() / _MIDDLE_LEVEL, 1, _COARSEST_TERM)
        name = self._computed(multiple * steps, _MIDDLE_LEVEL)
        return name, *self._scale(multiple, _MIDDLE_LEVEL)

    def _scale(self, step: float, zero: int) -> tuple[str, str]:
        return self.features.graph.constant(step), self.features.graph.constant(zero, np.uint8)

    def _computed(self, steps: Float32s, zero: int) -> str:
        """The operator takes one step for its input and one for its output. So both are 1, and
        each channel's own step is part of the weights."""
        graph, (source, weight, bias, strides) = self.features.graph, self._convolution
        weight, bias = weight / steps[:, None, None, None], bias / steps
        outputs, inputs, height, width = weight.shape
        if source.source is None:
            values = self.features.convolved(weight, bias, strides).name
            values = graph.channels_last(values, outputs)
            return graph.add("QuantizeLinear", values, *self._scale(1, zero))
        given = source._levels
        matrix = (weight.transpose(0, 2, 3, 1) * given.steps).reshape(outputs, -1).T
        units = np.maximum(weight_steps(matrix), abs(bias) / _LARGEST_BIAS)
        levels, lost = rounded(matrix, units, np.tile(source.mean / given.steps, height * width))
        filters = levels.T.reshape(outputs, height, width, inputs).transpose(0, 3, 1, 2)
        pads = (height // 2, width // 2) * 2
        return source._integer_conv(filters, units, bias + lost, zero, strides=strides, pads=pads)

    def _integer_conv(
        self,
        filters: NDArray[np.int8],
        units: Float32s,
        bias: Float32s,
        zero: int,
        **options: Attribute,
    ) -> str:
        """Convolve the levels. Each filter is multiplied by its unit."""
        graph = self.features.graph
        return graph.add(
            "com.microsoft.QLinearConv",
            *(self._levels.name, *self._scale(1, 0)),
            *(graph.constant(filters, np.int8), graph.constant(units), graph.constant(0, np.int8)),
            *self._scale(1, zero),
            graph.constant(np.rint(bias / units), np.int32),
            channels_last=1,
            **options,
        )


def _unknown(channels: int) -> tuple[Float32s, Float32s]:
    return np.full(channels, np.nan, np.float32), np.full(channels, np.nan, np.float32)
