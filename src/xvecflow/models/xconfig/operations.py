"""What a node computes. `interpreter.layers` holds the torch module for each operation.

Class names, field names and defaults enter the key of every trained model, so they never change.
A new field needs a default that keeps the old behaviour.
"""

from dataclasses import dataclass, fields
from typing import ClassVar, Literal

# As an orthonormal constraint: the singular values are equal, at any scale.
FLOATING = -1.0


@dataclass(frozen=True)
class Operation:
    needs_frames: ClassVar[bool] = False

    def output_dim(self, input_dim: int) -> int:
        return input_dim

    def output_channels(self, input_channels: int) -> int:
        """How many neighbouring values a 2-d convolution reads as one frequency band."""
        return input_channels

    def output_stride(self, input_stride: int) -> int:
        """How many frames of the features there are to one of the output."""
        return input_stride

    def parameters(self, input_dim: int) -> int:
        return 0

    def multiply_adds(self, input_dim: int) -> int:
        """In the matrix products for one frame."""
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
    """The output layer. Its size is 0 until the speakers are known, and no part of the key."""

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
    """Kaldi's, or if `learnt` torch's. Values `block_dim` apart share their statistics."""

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
