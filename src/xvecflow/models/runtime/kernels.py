"""onnxruntime's fastest convolutions and poolings, which take channels in blocks.

A value of shape [batch, channels, bands, frames] is stored as [batch, channels / block, bands,
frames, block], where a block fills a vector register. onnxruntime chooses these kernels itself only
for two-dimensional networks, and reorders the values around every operator that it does not know.
With a block of 1 this is the usual layout, and ONNX's standard operators are used.
"""

from functools import cache

import numpy as np

from xvecflow.arrays import Float32s
from xvecflow.models.runtime.graph import FEATURES, Attribute, Graph

_BLOCKED = "com.microsoft.nchwc."
# Their filters still fit the first cache.
_CHANNELS_AT_ONCE = 32


class Kernels(Graph):
    def __init__(self, block: int, int8: bool = False) -> None:
        super().__init__()
        self.block, self.int8 = block, int8

    def padded(self, channels: int) -> int:
        return channels + -channels % self.block

    def convolve(
        self,
        value: str,
        weight: Float32s,
        bias: Float32s,
        plus: str | None = None,
        activation: str | None = None,
        one_band: bool = False,
        group: int = 1,
        **options: Attribute,
    ) -> str:
        """Convolve, add `plus`, and apply the activation, which is the name of an operator.

        `weight` is [outputs, inputs, bands, frames]. Under a block of inputs are not blocked.
        """
        outputs, inputs, height, width = weight.shape
        each = self.block if inputs >= self.block else 1
        blocks = weight.reshape(outputs // self.block, self.block, inputs // each, each, -1)
        filters, shape = blocks.transpose(0, 2, 4, 3, 1), weight.shape
        # The kernel sums over one block of channels at a time, and then stores its sums. Blocks
        # that are read as bands, which lie the same way in memory, are summed in registers.
        at_once = _CHANNELS_AT_ONCE * (2 if width == 1 else 1)
        if one_band and height == 1 and self.block > 1 and inputs % at_once == 0:
            bands = at_once // self.block
            value = self.reshape(value, 0, group * inputs // bands, bands, -1)
            shape = outputs, inputs // bands, bands, width
        weights, biases = self.constant(filters.reshape(shape)), self.constant(bias)
        return self._conv(value, weights, biases, plus, activation, group=group, **options)

    def scale(
        self,
        value: str,
        scales: str,
        offsets: str,
        size: int,
        plus: str | None = None,
        activation: str | None = None,
    ) -> str:
        """Like `convolve`, with [size, 1, 1, 1] scales and [size] offsets, one for each channel."""
        return self._conv(value, scales, offsets, plus, activation, group=size)

    def _conv(
        self,
        value: str,
        filters: str,
        bias: str,
        plus: str | None,
        activation: str | None,
        **options: Attribute,
    ) -> str:
        if self.block == 1:
            return self.finish(self.add("Conv", value, filters, bias, **options), plus, activation)
        if activation:
            options["activation"] = activation
        return self.add(_BLOCKED + "Conv", value, filters, bias, *filter(None, [plus]), **options)

    def finish(self, value: str, plus: str | None, activation: str | None) -> str:
        value = self.add("Add", value, plus) if plus else value
        return self.add(activation, value) if activation else value

    def pool(self, operator: str, value: str, **options: Attribute) -> str:
        return self.add(_BLOCKED * (self.block > 1) + operator, value, **options)

    def from_rows(self, rows: str, size: int) -> str:
        """From [frames, size] to [1, size, 1, frames]."""
        value = self.reshape(rows, 1, 1, -1, size)
        if self.block == 1:
            return self.add("Transpose", value, perm=(0, 3, 1, 2))
        return self.add(_BLOCKED + "ReorderInput", value, channels_last=1)

    def to_rows(self, value: str, size: int) -> str:
        return self.reshape(self.channels_last(value, size), -1, size)

    def channels_last(self, value: str, channels: int) -> str:
        """Return [batch, bands, frames, channels], less the channels that only fill a block."""
        if self.block == 1:
            return self.add("Transpose", value, perm=(0, 2, 3, 1))
        return self.add(_BLOCKED + "ReorderOutput", value, channels=channels, channels_last=1)


@cache
def best_block() -> int:
    """Return this CPU's block, or 1 if onnxruntime has no such kernels for it.

    Their layout is not documented, so a block counts only if a convolution comes out right.
    """
    size = 64
    rows, weight = np.sin(np.arange(2 * size * size, dtype=np.float32) ** 2).reshape(2, size, size)
    for block in (16, 8):
        graph = Kernels(block)
        value = graph.from_rows(FEATURES, size)
        product = graph.convolve(value, weight[:, :, None, None], weight[0], one_band=True)
        try:
            (found,) = graph.compile([graph.to_rows(product, size)], threads=1)(rows)
        except Exception:  # noqa: BLE001 (onnxruntime's errors share no other base)
            break
        if np.allclose(found, rows @ weight.T + weight[0], atol=1e-3):
            return block
    return 1
