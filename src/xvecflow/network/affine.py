"""Affine transforms, with weights in Kaldi's layout: [output, appended inputs]."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from xvecflow.xconfig.nodes import Node


class Affine(nn.Module):
    def __init__(self, input_dim: int, dim: int, bias: bool) -> None:
        super().__init__()
        bound = 1 / math.sqrt(input_dim)
        self.weight = nn.Parameter(torch.empty(dim, input_dim).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(dim).uniform_(-bound, bound)) if bias else None

    def forward(self, values: Tensor, lengths: Tensor | None) -> Tensor:
        return functional.linear(values, self.weight, self.bias)


class TimeDelay(Affine):
    """An affine transform of evenly spaced frames of one node, which it takes unspliced.

    [batch, time, dim] and Kaldi's weights are already laid out as a channels-last convolution
    wants them, so nothing is copied.
    """

    def __init__(self, input_dim: int, dim: int, bias: bool, offsets: range) -> None:
        super().__init__(input_dim, dim, bias)
        self.taps = len(offsets)
        self.spacing = offsets.step

    def forward(self, values: Tensor, lengths: Tensor | None) -> Tensor:
        image = values.unsqueeze(1).permute(0, 3, 1, 2)
        kernel = self.weight.view(len(self.weight), 1, self.taps, -1).permute(0, 3, 1, 2)
        result = functional.conv2d(image, kernel, self.bias, dilation=(1, self.spacing))
        return result.permute(0, 2, 3, 1).squeeze(1)


def even_offsets(node: Node) -> range | None:
    """The node's offsets, if it appends frames of one other node at a fixed spacing."""
    terms = node.terms
    if len(terms) != len(node.inputs) or len(terms) < 2:
        return None
    if any(term.node != terms[0].node or term.scale != 1 for term in terms):
        return None
    offsets = [term.offset for term in terms]
    even = range(offsets[0], offsets[-1] + 1, max(offsets[1] - offsets[0], 1))
    return even if list(even) == offsets else None
