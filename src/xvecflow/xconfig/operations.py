"""What a node computes. `xvecflow.network.layers` holds the torch module for each operation.

Class names, field names and defaults enter the key of every trained model, so they never change.
A new field needs a default that keeps the old behaviour.
"""

from dataclasses import dataclass, fields
from typing import Literal


@dataclass(frozen=True)
class Operation:
    def output_dim(self, input_dim: int) -> int:
        return input_dim

    def parameters(self, input_dim: int) -> int:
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

    def output_dim(self, input_dim: int) -> int:
        return self.dim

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
    target_rms: float = 1.0


@dataclass(frozen=True)
class Renorm(Operation):
    target_rms: float = 1.0
    add_log_stddev: bool = False

    def output_dim(self, input_dim: int) -> int:
        return input_dim + self.add_log_stddev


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
