"""`Maps`: a layer's output in a graph, and the operations from which networks are built.

A convolution or a batch norm is added to the graph only when its result is needed. By then the
batch norm, the residual sum and the activation that follow it have become part of it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from xvecflow.arrays import Float32s, Indexes
from xvecflow.models.runtime import quantised, winograd
from xvecflow.models.runtime.kernels import Kernels

Pair = tuple[int, int]
"""For bands and for frames."""

# Dead channels of trained networks have weights so small that products would be denormal, and slow.
_SMALLEST_WEIGHT = 1e-20
_TO_THE_END = 2**62


class _Convolution(NamedTuple):
    source: "Maps"
    weight: Float32s
    strides: Pair
    dilation: int
    padding: Pair
    tile: int | None
    typical: Float32s | None = None
    """The source's expected value, if the product is in int8."""


def batch_norm(mean: Float32s, variance: Float32s, epsilon: float) -> tuple[Float32s, Float32s]:
    """Return the scale and the offset that normalise."""
    scale = 1 / np.sqrt(variance + np.float32(epsilon))
    return scale, -mean * scale


@dataclass(frozen=True, eq=False)
class Maps:
    """[1, size, bands, frames], or with `bands_first` [bands, size, 1, frames].

    Its value is `source` times `scale`, plus `offset` and `addend`.
    """

    graph: Kernels
    source: "str | _Convolution"
    slots: Indexes
    """Where each channel is among the `size` stored ones. The others only fill up blocks."""
    size: int
    bands: int = 1
    bands_first: bool = False
    scale: Float32s | None = None
    offset: Float32s | None = None
    addend: str | None = None

    @classmethod
    def of_rows(cls, graph: Kernels, rows: str, dim: int) -> "Maps":
        """`rows` is [frames, dim]."""
        if (size := graph.padded(dim)) > dim:
            rows = graph.add("Pad", rows, graph.integers(0, 0, 0, size - dim))
        return cls(graph, graph.from_rows(rows, size), np.arange(dim), size)

    @property
    def channels(self) -> int:
        return len(self.slots)

    @cached_property
    def name(self) -> str:
        """The value's name in the graph. Asking for it adds whatever was put off."""
        return self._computed(None)

    def rows(self) -> str:
        """Return the value as plain [frames, channels]."""
        flat = self.flattened()
        rows = self.graph.to_rows(flat.name, flat.size)
        if flat._is_packed:
            return rows
        return self.graph.add("Gather", rows, self.graph.constant(flat.slots, np.int64), axis=1)

    def like(self, name: str) -> "Maps":
        """Return another value, whose channels are laid out as these are."""
        return Maps(self.graph, name, self.slots, self.size, self.bands, self.bands_first)

    def computed(self) -> "Maps":
        """Return the value with nothing put off, so that no user of it repeats the work."""
        return self.like(self.name)

    def scaled(self, scale: Float32s | float, offset: Float32s | float = 0.0) -> "Maps":
        """Multiply each channel by its scale, and add its offset."""
        if self.addend:
            return self.computed().scaled(scale, offset)
        own_scale, own_offset = self._affine()
        return replace(self, scale=own_scale * scale, offset=own_offset * scale + offset)

    def normalised(self, mean: Float32s, variance: Float32s, epsilon: float) -> "Maps":
        return self.scaled(*batch_norm(mean, variance, epsilon))

    def activated(self, operator: str = "Relu") -> "Maps":
        return self.like(self._computed(operator))

    def plus(self, other: "Maps") -> "Maps":
        if (self.bands, self.channels) != (other.bands, other.channels):
            return self.flattened().plus(other.flattened())
        if self.size != other.size or not np.array_equal(self.slots, other.slots):
            return self._repacked().plus(other._repacked())
        if isinstance(self.source, str) and not isinstance(other.source, str):
            return other.plus(self)
        mine = self.computed() if self.addend else self
        return replace(mine, addend=other._ordered(self.bands_first))

    def convolved(
        self,
        weight: Float32s,
        bias: Float32s | None = None,
        strides: Pair = (1, 1),
        dilation: int = 1,
        pad_frames: bool = True,
    ) -> "Maps":
        """`weight` is [outputs, channels], then perhaps bands, then perhaps frames.

        The input is padded with zeros, so that with no stride the output is as large.
        """
        weight = np.expand_dims(weight, tuple(range(2, 6 - weight.ndim)))
        outputs, _, height, width = weight.shape
        padding = height // 2, width // 2 * dilation * pad_frames
        source, offset = self, np.zeros(outputs, np.float32) if bias is None else bias
        if self._is_only_scaled and padding == (0, 0):
            scale, shift = self._affine()
            offset = offset + weight.sum((2, 3)) @ shift
            source, weight = self._unscaled(), weight * scale[:, None, None]
        tile = winograd.tile_for(self.bands, weight, strides) if padding == (1, 1) else None
        return Maps(
            self.graph,
            _Convolution(source, weight, strides, dilation, padding, tile),
            np.arange(outputs),
            self.graph.padded(outputs),
            bands=-(-self.bands // strides[0]),
            bands_first=tile is not None,
            offset=offset,
        )

    def multiplied(
        self, weight: Float32s, bias: Float32s | None = None, typical: Float32s | None = None
    ) -> "Maps":
        """Like `convolved`, for a wide layer on frames. A graph in int8 quantises only these.

        Each channel's `typical` value, if it is known, makes that more exact.
        """
        if not self.graph.int8 or weight[0].size != self.channels:
            return self.convolved(weight, bias)
        # Channels are quantised together, so they are scaled first. Their offsets are left to the
        # bias, or else a ReLU's zeros would all get the same rounding error.
        source, matrix = self, weight.reshape(len(weight), -1)
        if self._is_only_scaled:
            scale, offset = self._affine()
            source = self._unscaled().scaled(scale)
            bias = matrix @ offset + (0 if bias is None else bias)
        product = source.computed().convolved(matrix, bias)
        assert isinstance(product.source, _Convolution)
        typical = np.zeros(self.channels, np.float32) if typical is None else typical
        return replace(product, source=product.source._replace(typical=typical))

    def by_channel(self, scales: str, offsets: str) -> "Maps":
        """Like `scaled`, with `size` scales and offsets that the graph computes."""
        graph = self.graph
        given = graph.reshape(scales, -1, 1, 1, 1), graph.reshape(offsets, -1)
        return self.like(graph.scale(self.name, *given, self.size))

    def pooled(self, operator: str = "GlobalAveragePool", **options: tuple[int, ...]) -> "Maps":
        return self.like(self.graph.pool(operator, self.name, **options))

    def frames(self, start: int, stop: int | None) -> "Maps":
        """Keep these frames, as a Python slice does."""
        graph, flat = self.graph, self.flattened()
        if not flat._is_only_scaled:
            flat = flat.computed()
        rows = graph.reshape(flat._unscaled().name, flat.size // graph.block, -1)
        ends = start * graph.block, _TO_THE_END if stop is None else stop * graph.block, 1
        kept = graph.add("Slice", rows, *map(graph.integers, ends))
        return replace(flat, source=graph.reshape(kept, 1, flat.size, 1, -1))

    def frames_at(self, indexes: str) -> "Maps":
        graph = self.graph
        blocks = graph.reshape(self.name, self.size // graph.block, -1, graph.block)
        taken = graph.add("Gather", blocks, indexes, axis=1)
        return self.like(graph.reshape(taken, 1, self.size, 1, -1))

    def split(self, groups: int) -> list["Maps"]:
        """Split the channels into equal groups."""
        graph, width = self.graph, self.channels // groups
        if width % graph.block or not self._is_packed:
            choices = np.split(np.eye(self.channels, dtype=np.float32), groups)
            return list(map(self.computed().convolved, choices))
        whole = self if self._is_only_scaled else self.computed()
        parts = []
        for first in range(0, self.size, width):
            ends = map(graph.integers, (first, first + width, 1))
            part = Maps(
                graph, graph.add("Slice", whole._unscaled().name, *ends), np.arange(width), width
            )
            if whole._is_only_scaled:
                part = part.scaled(*(each[first : first + width] for each in whole._affine()))
            parts.append(part)
        return parts

    def flattened(self, by_band: bool = True) -> "Maps":
        """Make each band's channels, or else each channel's bands, the channels of one band."""
        if self.bands == 1:
            return self
        band, block, size = np.arange(self.bands)[:, None], self.graph.block, self.size
        if self.bands_first:
            slots = band * size + self.slots
        else:
            slots = (self.slots // block * self.bands + band) * block + self.slots % block
        name = self.graph.reshape(self.name, 1, size * self.bands, 1, -1)
        return Maps(self.graph, name, (slots if by_band else slots.T).ravel(), size * self.bands)

    def in_bands(self, channels: int) -> "Maps":
        """Read each frame as one band of so many channels after another."""
        if self.channels == channels:
            return self
        graph, bands = self.graph, self.bands * self.channels // channels
        # A convolution takes under a block of channels in the usual layout.
        block, size = (
            (1, channels) if channels < graph.block else (graph.block, graph.padded(channels))
        )
        rows = graph.reshape(self.rows(), -1, bands, channels)
        if size > channels:
            rows = graph.add("Pad", rows, graph.integers(0, 0, 0, 0, 0, size - channels))
        blocks = graph.reshape(rows, -1, bands, size // block, block)
        name = graph.reshape(graph.add("Transpose", blocks, perm=(2, 1, 0, 3)), 1, size, bands, -1)
        return Maps(graph, name, np.arange(channels), size, bands)

    @staticmethod
    def joined(parts: Sequence["Maps"]) -> "Maps":
        """Append the parts' channels."""
        if len(parts) == 1:
            return parts[0]
        flat = [part.flattened() for part in parts]
        flat = [part if part._is_only_scaled else part.computed() for part in flat]
        graph, (*starts, size) = flat[0].graph, accumulate((part.size for part in flat), initial=0)
        name = graph.add("Concat", *(part._unscaled().name for part in flat), axis=1)
        slots = [start + part.slots for start, part in zip(starts, flat, strict=True)]
        whole = Maps(graph, name, np.concatenate(slots), size)
        if any(part._is_only_scaled for part in flat):
            return whole.scaled(*np.concatenate([part._affine() for part in flat], axis=1))
        return whole

    @property
    def _is_only_scaled(self) -> bool:
        return isinstance(self.source, str) and self.offset is not None and not self.addend

    @property
    def _is_packed(self) -> bool:
        return np.array_equal(self.slots, np.arange(self.size))

    def _affine(self) -> tuple[Float32s, Float32s]:
        ones = np.ones(self.channels, np.float32)
        return (
            ones if self.scale is None else self.scale,
            0 * ones if self.offset is None else self.offset,
        )

    def _unscaled(self) -> "Maps":
        return replace(self, scale=None, offset=None)

    def _repacked(self) -> "Maps":
        return self.of_rows(self.graph, self.rows(), self.bands * self.channels)

    def _ordered(self, bands_first: bool) -> str:
        return self.name if bands_first == self.bands_first else self._in_other_order

    @cached_property
    def _in_other_order(self) -> str:
        bands_first = not self.bands_first
        graph, blocks = self.graph, self.size // self.graph.block
        outer = (blocks, self.bands) if bands_first else (self.bands, blocks)
        swapped = graph.add("Transpose", graph.reshape(self.name, *outer, -1), perm=(1, 0, 2))
        shape = (self.bands, self.size, 1) if bands_first else (1, self.size, self.bands)
        return graph.reshape(swapped, *shape, -1)

    def _stored(self, values: Float32s) -> Float32s:
        stored = np.zeros(self.size, np.float32)
        stored[self.slots] = np.where(abs(values) < _SMALLEST_WEIGHT, 0, values)
        return stored

    def _computed(self, activation: str | None) -> str:
        graph, step = self.graph, self.source
        if isinstance(step, str) and self.offset is None:
            return graph.finish(step, self.addend, activation)
        scale, offset = map(self._stored, self._affine())
        if isinstance(step, str):
            given = graph.constant(scale.reshape(-1, 1, 1, 1)), graph.constant(offset)
            return graph.scale(step, *given, self.size, self.addend, activation)
        weight = step.weight * scale[self.slots, None, None, None]
        weight[abs(weight) < _SMALLEST_WEIGHT] = 0
        if not (self._is_packed and step.source._is_packed):
            stored = np.zeros((self.size, step.source.size, *weight.shape[2:]), np.float32)
            stored[np.ix_(self.slots, step.source.slots)] = weight
            weight = stored
        value = step.source._ordered(self.bands_first)
        if step.typical is not None:
            rows = graph.to_rows(value, step.source.size)
            typical = step.source._stored(step.typical)
            rows = quantised.multiply(graph, rows, weight[:, :, 0, 0].T, offset, typical)
            return graph.finish(graph.from_rows(rows, self.size), self.addend, activation)
        if step.tile:
            result = winograd.convolve(graph, value, weight, offset, self.bands, step.tile)
            return graph.finish(result, self.addend, activation)
        return graph.convolve(
            *(value, weight, offset, self.addend, activation),
            one_band=step.source.bands == 1,
            strides=step.strides,
            dilations=(1, step.dilation),
            pads=step.padding * 2,
        )
