"""Zero-padded convolutions over [batch, time, dim], and ECAPA-TDNN's modules."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from xvecflow.models.xconfig import context_operations as op
from xvecflow.models.xconfig.cpu.products import affine
from xvecflow.models.xconfig.interpreter.normalisation import BatchNorm
from xvecflow.models.xconfig.interpreter.padding import mean_over_time, zero_padding


class Conv1d(nn.Linear):
    """The weights are those of an affine layer on spliced frames."""

    def __init__(self, input_dim: int, dim: int, kernel: int, dilation: int) -> None:
        super().__init__(kernel * input_dim, dim)
        self.kernel = kernel
        self.dilation = dilation

    def forward(self, frames: Tensor, lengths: Tensor | None) -> Tensor:  # type: ignore[override]
        if self.kernel == 1:
            return affine(frames, self.weight, self.bias)
        time, reach = frames.shape[1], self.kernel // 2 * self.dilation
        padded = functional.pad(zero_padding(frames, lengths), (0, 0, reach, reach))
        shifted = [padded.narrow(1, tap * self.dilation, time) for tap in range(self.kernel)]
        return affine(torch.cat(shifted, dim=2), self.weight, self.bias)


class Conv2d(nn.Module):
    """Frames and weights are both stored channels last, so that neither is ever copied."""

    def __init__(self, operation: op.Conv2d) -> None:
        super().__init__()
        kernel, given = operation.kernel, operation.input_channels
        bound = (kernel * kernel * given) ** -0.5
        weight = torch.empty(operation.channels, kernel, kernel, given).uniform_(-bound, bound)
        self.weight = nn.Parameter(weight)
        self.stride = (operation.time_stride, operation.band_stride)
        self.reach = kernel // 2

    def forward(self, frames: Tensor, lengths: Tensor | None) -> Tensor:
        if self.reach:
            frames = zero_padding(frames, lengths)
        image = torch.unflatten(frames, 2, (-1, self.weight.shape[3])).permute(0, 3, 1, 2)
        weight = self.weight.permute(0, 3, 1, 2)
        result = functional.conv2d(image, weight, None, self.stride, self.reach)
        return result.permute(0, 2, 3, 1).flatten(2)


class Res2(nn.Module):
    """Each group is added to the result of the one before, which widens its context."""

    def __init__(self, dim: int, operation: op.Res2) -> None:
        super().__init__()
        self.width = dim // operation.groups
        shape = (self.width, self.width, operation.kernel, operation.dilation)
        self.convolutions = nn.ModuleList(Conv1d(*shape) for _ in range(operation.groups - 1))
        self.norms = nn.ModuleList(BatchNorm(self.width, learnt=True) for _ in self.convolutions)

    def forward(self, frames: Tensor, lengths: Tensor | None) -> Tensor:
        *groups, untouched = torch.split(frames, self.width, dim=2)
        results: list[Tensor] = []
        for group, convolution, norm in zip(groups, self.convolutions, self.norms, strict=True):
            total = group + results[-1] if results else group
            results.append(norm(convolution(total, lengths).relu(), lengths))
        return torch.cat([*results, untouched], dim=2)


class SqueezeExcite(nn.Module):
    """Scale each value by a gate that depends on the mean of all frames."""

    def __init__(self, dim: int, bottleneck_dim: int) -> None:
        super().__init__()
        self.squeeze = nn.Linear(dim, bottleneck_dim)
        self.excite = nn.Linear(bottleneck_dim, dim)

    def forward(self, frames: Tensor, lengths: Tensor | None) -> Tensor:
        gate: Tensor = self.excite(self.squeeze(mean_over_time(frames, lengths)).relu()).sigmoid()
        return frames * gate
