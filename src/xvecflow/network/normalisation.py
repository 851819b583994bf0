"""Kaldi's batch norm and renorm."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from xvecflow.network.pooling import padding_mask

EPSILON = 1e-3
MEAN_SQUARE_FLOOR = 2.0**-66


class BatchNorm(nn.Module):
    """Batch norm over the last axis, with no learnt scale or offset."""

    running_mean: Tensor
    running_var: Tensor

    def __init__(self, dim: int, target_rms: float) -> None:
        super().__init__()
        self.target_rms = target_rms
        self.momentum = 0.1
        self.register_buffer("running_mean", torch.zeros(dim))
        self.register_buffer("running_var", torch.ones(dim))

    def forward(self, values: Tensor, lengths: Tensor | None) -> Tensor:
        if self.training and lengths is not None:
            normalised = self._train_without_padding(values, lengths)
        else:
            rows = values.flatten(0, -2)
            normalised = functional.batch_norm(
                rows,
                self.running_mean,
                self.running_var,
                # A batch of one has no variance of its own.
                training=self.training and rows.shape[0] > 1,
                momentum=self.momentum,
                eps=EPSILON,
            ).view(values.shape)
        return normalised if self.target_rms == 1 else normalised * self.target_rms

    def _train_without_padding(self, frames: Tensor, lengths: Tensor) -> Tensor:
        padding, count = padding_mask(frames, lengths), lengths.sum()
        wide = frames.to(self.running_mean.dtype).masked_fill(padding, 0)
        mean = wide.sum((0, 1)) / count
        centred = (wide - mean).masked_fill(padding, 0)
        squares = centred.square().sum((0, 1))
        with torch.no_grad():
            self.running_mean.lerp_(mean, self.momentum)
            self.running_var.lerp_(squares / (count - 1).clamp_min(1), self.momentum)
        return (centred * torch.rsqrt(squares / count + EPSILON)).to(frames.dtype)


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
