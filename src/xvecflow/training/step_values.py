"""The numbers that differ from one step to the next."""

from typing import NamedTuple

from torch import Tensor

Scalar = float | Tensor
"""A 0-d tensor on the device can be refilled under a captured step. A float costs less."""


class StepValues(NamedTuple):
    learning_rate: Scalar
    margin: Scalar
    averaging_weight: Scalar
    loss_weight: Scalar
    """Ranks' gradients are averaged, but one with more chunks must count for more."""
