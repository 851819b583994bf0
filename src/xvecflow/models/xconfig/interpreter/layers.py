"""The torch module for each operation of the graph.

Every module is called with its input, [batch, time, dim] or [batch, dim], and with the number of
real frames in each row, which is None where there is no padding.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from xvecflow.models.xconfig import context_operations as context
from xvecflow.models.xconfig import operations as op
from xvecflow.models.xconfig.cpu.products import affine
from xvecflow.models.xconfig.interpreter.attentive_pooling import AttentivePooling
from xvecflow.models.xconfig.interpreter.convolution import Conv1d, Conv2d, Res2, SqueezeExcite
from xvecflow.models.xconfig.interpreter.normalisation import BatchNorm, MeanNorm, Renorm
from xvecflow.models.xconfig.interpreter.pooling import StatsPooling
from xvecflow.models.xconfig.interpreter.sequence import Lstm, SelfAttention
from xvecflow.models.xconfig.nodes import Node


class Affine(nn.Linear):
    """Applied to spliced frames, so the weights have Kaldi's layout."""

    def __init__(self, input_dim: int, operation: op.Affine) -> None:
        super().__init__(input_dim, operation.dim, operation.bias)
        if operation.orthonormal:
            nn.init.orthogonal_(self.weight, gain=abs(operation.orthonormal))

    def forward(self, values: Tensor, lengths: Tensor | None) -> Tensor:  # type: ignore[override]
        return affine(values, self.weight, self.bias)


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
        case op.Affine():
            return Affine(node.input_dim, node.operation)
        case op.Activation(function):
            return Elementwise(getattr(torch, function))
        case op.Identity():
            return Elementwise(torch.positive)
        case op.BatchNorm(target_rms, learnt, block_dim):
            return BatchNorm(block_dim or node.dim, target_rms, learnt)
        case op.Renorm(target_rms, add_log_stddev):
            return Renorm(target_rms, add_log_stddev)
        case op.ScaleOffset():
            return ScaleOffset(node.dim)
        case op.Dropout(proportion, mask):
            return Dropout(proportion, mask)
        case op.StatsPooling(stddev=stddev):
            return StatsPooling(stddev)
        case op.AttentivePooling():
            return AttentivePooling(node.input_dim, node.operation)
    return _across_frames(node)


def _across_frames(node: Node) -> nn.Module:
    match node.operation:
        case context.MeanNorm(variance):
            return MeanNorm(variance)
        case context.SqueezeExcite(bottleneck_dim):
            return SqueezeExcite(node.dim, bottleneck_dim)
        case context.Conv1d(dim, kernel, dilation):
            return Conv1d(node.input_dim, dim, kernel, dilation)
        case context.Res2():
            return Res2(node.dim, node.operation)
        case context.Conv2d():
            return Conv2d(node.operation)
        case context.Lstm(cell_dim, directions):
            return Lstm(node.input_dim, cell_dim, directions)
        case context.SelfAttention(heads):
            return SelfAttention(node.dim, heads)
    raise TypeError(f"no module computes {node.operation}")
