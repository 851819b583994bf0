"""Keeping padding out of the built-in networks, so that a GPU can run unequal lengths together.

`real` is a [batch, 1, frames] mask of the input frames that are not padding, or None if all are.
"""

from torch import Tensor, nn


class TakesMask(nn.Module):
    """A module whose `forward` takes `real` after its input."""

    narrow = False
    """Whether its layers are so narrow that changes of layout slow its training on a CPU."""


class MaskedSequential(nn.Sequential, TakesMask):
    """Passes `real` on to those of its parts that take it."""

    def forward(self, values: Tensor, real: Tensor | None = None) -> Tensor:
        for part in self:
            values = part(values, real) if isinstance(part, TakesMask) else part(values)
        return values


def mask_for(values: Tensor, real: Tensor) -> Tensor:
    """Return the mask for `values`, whose last axis is time, perhaps halved by strides."""
    while real.shape[-1] > values.shape[-1]:
        real = real[..., ::2]
    return real if values.dim() == 3 else real[:, None]


def zero_padding(values: Tensor, real: Tensor | None) -> Tensor:
    return values if real is None else values.where(mask_for(values, real), 0)


def mean_over_time(frames: Tensor, real: Tensor | None) -> Tensor:
    """From [batch, channels, frames] to [batch, channels, 1]."""
    if real is None:
        return frames.mean(dim=2, keepdim=True)
    total = zero_padding(frames, real).sum(dim=2, keepdim=True)
    return total / mask_for(frames, real).sum(dim=2, keepdim=True)
