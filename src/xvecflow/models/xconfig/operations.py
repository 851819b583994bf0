"""The operations that nodes compute. `interpreter.layers` holds the torch module for each.

Class names, field names and defaults are part of every trained model's cache key, so they must
never change. A new field needs a default that keeps the old behaviour.
"""

from dataclasses import dataclass, fields
from typing import ClassVar, Literal

# As an orthonormal constraint: the singular values are equal, at any scale.
FLOATING = -1.0

# Added to a variance by Kaldi's batch norm and by the others, and the least that a pooling gives.
KALDI_EPSILON, EPSILON, VARIANCE_FLOOR = 1e-3, 1e-5, 1e-10

# Attention's work for a frame grows with the chunk, so estimates assume a training chunk.
TYPICAL_FRAMES = 300


@dataclass(frozen=True)
class Operation:
    needs_frames: ClassVar[bool] = False

    def output_dim(self, input_dim: int) -> int:
        return input_dim

    def output_channels(self, input_channels: int) -> int:
        """How many neighbouring values a 2-d convolution reads as one frequency band."""
        return input_channels

    def output_stride(self, input_stride: int) -> int:
        """The subsampling factor of the output, relative to the features."""
        return input_stride

    def parameters(self, input_dim: int) -> int:
        return 0

    def multiply_adds(self, input_dim: int) -> int:
        """The multiply-adds of its matrix products, for one frame."""
        return 0

    def canonical(self) -> str:
        values = {field.name: (getattr(self, field.name), field.default) for field in fields(self)}
        changed = [f"{key}={value}" for key, (value, usual) in values.items() if value != usual]
        return " ".join([type(self).__name__, *sorted(changed)])


@dataclass(frozen=True)
class Input(Operation):
    dim: int

    def output_dim(self, input_dim: int) -> int:
        return self.dim


@dataclass(frozen=True)
class Identity(Operation):
    pass


@dataclass(frozen=True)
class Affine(Operation):
    dim: int
    bias: bool = True
    orthonormal: float = 0.0

    def output_dim(self, input_dim: int) -> int:
        return self.dim

    def output_channels(self, input_channels: int) -> int:
        return 1

    def multiply_adds(self, input_dim: int) -> int:
        return self.dim * input_dim

    def parameters(self, input_dim: int) -> int:
        return self.dim * (input_dim + self.bias)


@dataclass(frozen=True)
class Classifier(Operation):
    """The output layer. Its size is 0 until the speakers are known, and not in the cache key."""

    dim: int

    def output_dim(self, input_dim: int) -> int:
        return self.dim

    def parameters(self, input_dim: int) -> int:
        return self.dim * (input_dim + 1)

    def canonical(self) -> str:
        return "Classifier"


@dataclass(frozen=True)
class Activation(Operation):
    function: Literal["relu", "sigmoid", "tanh"]


@dataclass(frozen=True)
class BatchNorm(Operation):
    """Kaldi's batch norm, or with `learnt` one that has a trained scale and offset.

    With `block_dim`, values that far apart share their statistics.
    """

    target_rms: float = 1.0
    learnt: bool = False
    block_dim: int = 0

    def parameters(self, input_dim: int) -> int:
        return 2 * self.learnt * (self.block_dim or input_dim)


@dataclass(frozen=True)
class Renorm(Operation):
    target_rms: float = 1.0
    add_log_stddev: bool = False

    def output_dim(self, input_dim: int) -> int:
        return input_dim + self.add_log_stddev

    def output_channels(self, input_channels: int) -> int:
        return 1 if self.add_log_stddev else input_channels


@dataclass(frozen=True)
class ScaleOffset(Operation):
    def parameters(self, input_dim: int) -> int:
        return 2 * input_dim


@dataclass(frozen=True)
class Dropout(Operation):
    proportion: float
    mask: Literal["per-value", "per-dim", "continuous"] = "per-value"


@dataclass(frozen=True)
class Pooling(Operation):
    """Turns the frames at times 0 to `last_frame` into one vector for the segment."""

    last_frame: int


@dataclass(frozen=True)
class StatsPooling(Pooling):
    stddev: bool = True

    def output_dim(self, input_dim: int) -> int:
        return input_dim * (1 + self.stddev)


@dataclass(frozen=True)
class AttentivePooling(Pooling):
    bottleneck_dim: int
    heads: int
    global_context: bool = False

    def output_dim(self, input_dim: int) -> int:
        return 2 * input_dim

    def parameters(self, input_dim: int) -> int:
        context = 2 * input_dim * self.global_context
        return self.multiply_adds(input_dim) + self.bottleneck_dim * (context + 1) + self.heads

    def multiply_adds(self, input_dim: int) -> int:
        return self.bottleneck_dim * (input_dim + self.heads)


@dataclass(frozen=True)
class AcrossFrames(Operation):
    """An operation that combines frames, yet has an output for every frame of its input."""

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
