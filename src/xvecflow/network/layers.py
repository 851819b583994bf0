"""The torch module for each operation of the graph.

Every module is called with its input, [batch, time, dim] or [batch, dim], and with the number of
real frames in each row, which is None where there is no padding.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from xvecflow.network.normalisation import BatchNorm, Renorm
from xvecflow.network.pooling import StatsPooling
from xvecflow.xconfig import operations as op
from xvecflow.xconfig.nodes import Node


class Affine(nn.Linear):
    """Applied to spliced frames, so the weights have Kaldi's layout.

    On a CPU a convolution is no faster, and its memory grows with each new input length.
    """

    def forward(self, values: Tensor, lengths: Tensor | None) -> Tensor:  # type: ignore[override]
        return super().forward(values)


class Elementwise(nn.Module):
    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, values: Tensor, lengths: Tensor | None) -> Tensor:
        return self.function(values)


class ScaleOffset(nn.Module):
    def __init__(self, dim: int) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.ones(dim))
        self.offset = nn.Parameter(torch.zeros(dim))

    def forward(self, values: Tensor, lengths: Tensor | None) -> Tensor:
        return torch.addcmul(self.offset, values, self.scale).to(values.dtype)


class Dropout(nn.Module):
    """Kaldi's plain dropout scales at test time; its masks shared over time scale in training."""

    def __init__(self, proportion: float, mask: str) -> None:
        super().__init__()
        self.proportion = proportion
        self.mask = mask

    def forward(self, values: Tensor, lengths: Tensor | None) -> Tensor:
        kept = 1 - self.proportion
        if self.proportion == 0:
            return values
        if self.mask == "per-value":
            return values * (torch.empty_like(values).bernoulli_(kept) if self.training else kept)
        if not self.training:
            return values
        shared = torch.empty_like(values[:, :1] if values.dim() == 3 else values)
        if self.mask == "continuous":
            return values * shared.uniform_(1 - 2 * self.proportion, 1 + 2 * self.proportion)
        return values * shared.bernoulli_(kept).div_(kept)


def build_module(node: Node) -> nn.Module:
    match node.operation:
        case op.Affine(dim, bias):
            return Affine(node.input_dim, dim, bias)
        case op.Activation(function):
            return Elementwise(getattr(torch, function))
        case op.Identity():
            return Elementwise(torch.positive)
        case op.BatchNorm(target_rms):
            return BatchNorm(node.dim, target_rms)
        case op.Renorm(target_rms, add_log_stddev):
            return Renorm(target_rms, add_log_stddev)
        case op.ScaleOffset():
            return ScaleOffset(node.dim)
        case op.Dropout(proportion, mask):
            return Dropout(proportion, mask)
        case op.StatsPooling(stddev=stddev):
            return StatsPooling(stddev)
    raise TypeError(f"no module computes {node.operation}")
