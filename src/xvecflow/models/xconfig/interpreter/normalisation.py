"""Batch norm, Kaldi's renorm, and normalisation by a segment's own statistics."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from xvecflow.models.xconfig.interpreter.padding import mean_over_time, padding_mask

KALDI_EPSILON = 1e-3
EPSILON = 1e-5
MEAN_SQUARE_FLOOR = 2.0**-66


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
