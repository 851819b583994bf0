"""Operations that look across frames. As in `operations`, names and defaults never change."""

from dataclasses import dataclass
from typing import ClassVar

from xvecflow.models.xconfig.operations import Operation

# Attention's work for a frame grows with the chunk, so estimates assume a training chunk.
TYPICAL_FRAMES = 300


@dataclass(frozen=True)
class AcrossFrames(Operation):
    """Has a value wherever its input has one, and needs no context beyond its input's."""

    needs_frames: ClassVar[bool] = True


@dataclass(frozen=True)
class MeanNorm(AcrossFrames):
    variance: bool = False


@dataclass(frozen=True)
class SqueezeExcite(AcrossFrames):
    bottleneck_dim: int

    def parameters(self, input_dim: int) -> int:
        return 2 * input_dim * self.bottleneck_dim + self.bottleneck_dim + input_dim


@dataclass(frozen=True)
class Conv1d(AcrossFrames):
    dim: int
    kernel: int
    dilation: int = 1

    def output_dim(self, input_dim: int) -> int:
        return self.dim

    def output_channels(self, input_channels: int) -> int:
        return 1

    def parameters(self, input_dim: int) -> int:
        return self.multiply_adds(input_dim) + self.dim

    def multiply_adds(self, input_dim: int) -> int:
        return self.dim * self.kernel * input_dim


@dataclass(frozen=True)
class Res2(AcrossFrames):
    """Of `groups` groups of values, all but the last pass a convolution, ReLU and batch norm."""

    groups: int
    kernel: int
    dilation: int = 1

    def parameters(self, input_dim: int) -> int:
        return self.multiply_adds(input_dim) + 3 * (self.groups - 1) * (input_dim // self.groups)

    def multiply_adds(self, input_dim: int) -> int:
        return (self.groups - 1) * self.kernel * (input_dim // self.groups) ** 2


@dataclass(frozen=True)
class Conv2d(AcrossFrames):
    """Over time and frequency, with no bias. A frame holds its bands in turn, as Kaldi's do."""

    input_channels: int
    channels: int
    kernel: int
    time_stride: int = 1
    band_stride: int = 1

    def output_dim(self, input_dim: int) -> int:
        return self._bands(input_dim) * self.channels

    def output_channels(self, input_channels: int) -> int:
        return self.channels

    def output_stride(self, input_stride: int) -> int:
        return input_stride * self.time_stride

    def parameters(self, input_dim: int) -> int:
        return self.channels * self.kernel**2 * self.input_channels

    def multiply_adds(self, input_dim: int) -> int:
        return self._bands(input_dim) * self.parameters(input_dim)

    def _bands(self, input_dim: int) -> int:
        return (input_dim // self.input_channels - 1) // self.band_stride + 1


@dataclass(frozen=True)
class Lstm(AcrossFrames):
    cell_dim: int
    directions: int = 1

    def output_dim(self, input_dim: int) -> int:
        return self.directions * self.cell_dim

    def output_channels(self, input_channels: int) -> int:
        return 1

    def parameters(self, input_dim: int) -> int:
        # Torch keeps two biases for each gate.
        return self.multiply_adds(input_dim) + 8 * self.directions * self.cell_dim

    def multiply_adds(self, input_dim: int) -> int:
        return 4 * self.directions * self.cell_dim * (input_dim + self.cell_dim)


@dataclass(frozen=True)
class SelfAttention(AcrossFrames):
    heads: int

    def parameters(self, input_dim: int) -> int:
        return 4 * input_dim * (input_dim + 1)

    def multiply_adds(self, input_dim: int) -> int:
        return input_dim * (4 * input_dim + 2 * TYPICAL_FRAMES)
