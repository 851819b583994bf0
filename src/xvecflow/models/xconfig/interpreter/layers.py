"""The torch module for each operation of the graph, other than pooling.

Every module is called with its input, [batch, time, dim] or [batch, dim], and with the number of
real frames in each row, which is None where there is no padding.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor, nn
from torch.nn import functional

from xvecflow.models.xconfig import operations as op
from xvecflow.models.xconfig.cpu.products import affine
from xvecflow.models.xconfig.interpreter.padding import mean_over_time, padding_mask, zero_padding
from xvecflow.models.xconfig.interpreter.pooling import AttentivePooling, StatsPooling
from xvecflow.models.xconfig.nodes import Node
from xvecflow.models.xconfig.operations import EPSILON, KALDI_EPSILON

MEAN_SQUARE_FLOOR = 2.0**-66


class Affine(nn.Linear):
    """A linear layer on spliced frames, whose weights therefore have Kaldi's layout."""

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
        case op.MeanNorm(variance):
            return MeanNorm(variance)
        case op.SqueezeExcite(bottleneck_dim):
            return SqueezeExcite(node.dim, bottleneck_dim)
        case op.Conv1d(dim, kernel, dilation):
            return Conv1d(node.input_dim, dim, kernel, dilation)
        case op.Res2():
            return Res2(node.dim, node.operation)
        case op.Conv2d():
            return Conv2d(node.operation)
        case op.Lstm(cell_dim, directions):
            return Lstm(node.input_dim, cell_dim, directions)
        case op.SelfAttention(heads):
            return SelfAttention(node.dim, heads)
    raise TypeError(f"no module computes {node.operation}")


class BatchNorm(nn.Module):
    """Batch norm over the last axis, or over each run of `dim` values in it."""

    running_mean: Tensor
    running_var: Tensor

    def __init__(self, dim: int, target_rms: float = 1.0, learnt: bool = False) -> None:
        super().__init__()
        self.dim = dim
        self.target_rms = target_rms
        self.epsilon = EPSILON if learnt else KALDI_EPSILON
        self.scale = nn.Parameter(torch.ones(dim)) if learnt else None
        self.offset = nn.Parameter(torch.zeros(dim)) if learnt else None
        self.momentum = 0.1
        self.register_buffer("running_mean", torch.zeros(dim))
        self.register_buffer("running_var", torch.ones(dim))

    def forward(self, values: Tensor, lengths: Tensor | None) -> Tensor:
        if torch.compiler.is_exporting():
            # onnxruntime's own batch norm is slow over the last axis.
            scale, offset = self.scale_and_offset(values.shape[-1])
            return values * scale + offset
        if self.training and lengths is not None:
            normalised = self._train_without_padding(values, lengths)
        else:
            rows = values.reshape(-1, self.dim)
            normalised = functional.batch_norm(
                rows,
                self.running_mean,
                self.running_var,
                self.scale,
                self.offset,
                # A batch of one has no variance. torch.compile needs the branch, for a real bool.
                training=self.training if rows.shape[0] > 1 else False,
                momentum=self.momentum,
                eps=self.epsilon,
            ).view(values.shape)
        return normalised if self.target_rms == 1 else normalised * self.target_rms

    def scale_and_offset(self, size: int) -> tuple[Tensor, Tensor]:
        """Return the affine map that this is in evaluation mode, for an input of `size` values."""
        scale = self.target_rms * torch.rsqrt(self.running_var + self.epsilon)
        offset = -self.running_mean * scale
        if self.scale is not None and self.offset is not None:
            scale, offset = scale * self.scale, offset * self.scale + self.target_rms * self.offset
        return scale.repeat(size // self.dim), offset.repeat(size // self.dim)

    def _train_without_padding(self, frames: Tensor, lengths: Tensor) -> Tensor:
        blocks = frames.view(*frames.shape[:2], -1, self.dim)
        padding, count = padding_mask(frames, lengths).unsqueeze(3), lengths.sum() * blocks.shape[2]
        wide = blocks.to(self.running_mean.dtype).masked_fill(padding, 0)
        mean = wide.sum((0, 1, 2)) / count
        centred = (wide - mean).masked_fill(padding, 0)
        squares = centred.square().sum((0, 1, 2))
        with torch.no_grad():
            self.running_mean.lerp_(mean, self.momentum)
            self.running_var.lerp_(squares / (count - 1).clamp_min(1), self.momentum)
        normalised = centred * torch.rsqrt(squares / count + self.epsilon)
        if self.scale is not None and self.offset is not None:
            normalised = torch.addcmul(self.offset, normalised, self.scale)
        return normalised.flatten(2).to(frames.dtype)


class MeanNorm(nn.Module):
    """Subtract each row's own mean over time, and optionally divide by its deviation."""

    def __init__(self, variance: bool) -> None:
        super().__init__()
        self.variance = variance

    def forward(self, frames: Tensor, lengths: Tensor | None) -> Tensor:
        centred = frames - mean_over_time(frames, lengths)
        if self.variance:
            centred = centred * torch.rsqrt(mean_over_time(centred.square(), lengths) + EPSILON)
        return centred.to(frames.dtype)


class Renorm(nn.Module):
    """Scale each vector to a fixed root mean square, and optionally append the log of its own."""

    def __init__(self, target_rms: float, add_log_stddev: bool) -> None:
        super().__init__()
        self.target_rms = target_rms
        self.add_log_stddev = add_log_stddev

    def forward(self, values: Tensor, lengths: Tensor | None) -> Tensor:
        wide = values.to(torch.promote_types(values.dtype, torch.float32))
        mean_square = wide.square().mean(-1, keepdim=True) / self.target_rms**2
        scale = mean_square.clamp_min(MEAN_SQUARE_FLOOR).rsqrt()
        scaled = wide * scale
        if self.add_log_stddev:
            scaled = torch.cat([scaled, torch.log(self.target_rms / scale)], dim=-1)
        return scaled.to(values.dtype)


class Conv1d(nn.Linear):
    """A zero-padded convolution, with its weights stored as an affine layer's on spliced frames."""

    def __init__(self, input_dim: int, dim: int, kernel: int, dilation: int) -> None:
        super().__init__(kernel * input_dim, dim)
        self.kernel = kernel
        self.dilation = dilation

    def forward(self, frames: Tensor, lengths: Tensor | None) -> Tensor:  # type: ignore[override]
        if self.kernel == 1:
            return affine(frames, self.weight, self.bias)
        time, reach = frames.shape[1], self.kernel // 2 * self.dilation
        if convolves(self, frames):
            return convolve_frames(zero_padding(frames, lengths), self, self.dilation, reach)
        padded = functional.pad(zero_padding(frames, lengths), (0, 0, reach, reach))
        shifted = [padded.narrow(1, tap * self.dilation, time) for tap in range(self.kernel)]
        return affine(torch.cat(shifted, dim=2), self.weight, self.bias)


def convolves(layer: nn.Module, frames: Tensor) -> bool:
    """Whether a layer on spliced frames should run as a convolution: in mixed-precision training.

    Splicing and its gradient take a dozen kernels. But cuDNN plans each new shape, which extraction
    would not repay, and in float32 a CPU has faster ways.
    """
    device = frames.device.type
    return (
        layer.training
        and torch.amp.is_autocast_available(device)
        and torch.is_autocast_enabled(device)
    )


def convolve_frames(frames: Tensor, layer: nn.Linear, step: int, padding: int = 0) -> Tensor:
    """Apply the layer to frames that are `step` apart, as if they had been spliced."""
    # Both are images of one row, stored channels last, so that neither is copied.
    image = frames.unsqueeze(1).permute(0, 3, 1, 2)
    weight = layer.weight.view(layer.out_features, 1, -1, frames.shape[2]).permute(0, 3, 1, 2)
    result = functional.conv2d(image, weight, layer.bias, 1, (0, padding), (1, step))
    return result.permute(0, 2, 3, 1).squeeze(1)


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


class Lstm(nn.Module):
    """The backward direction reads reversed rows, since packing needs the lengths on the CPU."""

    def __init__(self, input_dim: int, cell_dim: int, directions: int) -> None:
        super().__init__()
        self.forwards = nn.LSTM(input_dim, cell_dim, batch_first=True)
        self.backwards = nn.LSTM(input_dim, cell_dim, batch_first=True) if directions > 1 else None

    def forward(self, frames: Tensor, lengths: Tensor | None) -> Tensor:
        # The cell sums hundreds of steps, and not every CPU has a bfloat16 kernel for it.
        with without_autocast(frames.device):
            frames = frames.to(next(self.parameters()).dtype)
            ahead = _run_lstm(self.forwards, frames)
            if self.backwards is None:
                return ahead
            behind = _reversed(_run_lstm(self.backwards, _reversed(frames, lengths)), lengths)
        return torch.cat([ahead, behind], dim=2)


class SelfAttention(nn.Module):
    """Every frame attends to all unpadded frames. There is no positional encoding."""

    def __init__(self, dim: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.project = nn.Linear(dim, 3 * dim)
        self.combine = nn.Linear(dim, dim)

    def forward(self, frames: Tensor, lengths: Tensor | None) -> Tensor:
        projected = self.project(frames).unflatten(2, (3, self.heads, -1))
        query, key, value = (each.transpose(1, 2) for each in projected.unbind(2))
        # A mask of the keys alone, so that the fused kernels hold no [time, time] array.
        real = None if lengths is None else ~padding_mask(frames, lengths)[:, None, None, :, 0]
        attended = functional.scaled_dot_product_attention(query, key, value, real)
        combined: Tensor = self.combine(attended.transpose(1, 2).flatten(2))
        return combined


def _run_lstm(lstm: nn.LSTM, frames: Tensor) -> Tensor:
    if not torch.compiler.is_exporting():
        outputs: Tensor = lstm(frames)[0]
        return outputs
    # torch 2.11 exports an LSTM only for the example's length, so ONNX's operator is named here.
    # torch orders the gates input, forget, cell, output, and ONNX input, output, forget, cell.
    weight, recurrent, *biases = (
        torch.cat([each.chunk(4)[gate] for gate in (0, 3, 1, 2)])[None]
        for each in lstm.parameters()
    )
    inputs = [frames.transpose(0, 1), weight, recurrent, torch.cat(biases, dim=1)]
    (batch, time, _), size = frames.shape, lstm.hidden_size
    outputs = torch.onnx.ops.symbolic(
        "LSTM", inputs, {"hidden_size": size}, dtype=frames.dtype, shape=(time, 1, batch, size)
    )
    return outputs.squeeze(1).transpose(0, 1)


def _reversed(frames: Tensor, lengths: Tensor | None) -> Tensor:
    """Reverse each row's real frames, leaving its padding at the end."""
    if lengths is None:
        return frames.flip(1)
    times = torch.arange(frames.shape[1], device=frames.device)
    order = (lengths[:, None] - 1 - times).clamp_min(0)
    return frames.gather(1, order.unsqueeze(2).expand_as(frames))


def without_autocast(device: torch.device) -> AbstractContextManager[object]:
    mixed = torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type)
    return torch.autocast(device.type, enabled=False) if mixed else nullcontext()
