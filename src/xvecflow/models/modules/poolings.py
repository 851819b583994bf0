"""Poolings from [batch, channels, frames] to [batch, output_size].

Statistics are taken in 32 bits under autocast too, where squares would overflow or lose digits.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from xvecflow.models.modules.built_in import check_choice
from xvecflow.models.modules.padding import TakesMask, mask_for, mean_over_time, zero_padding

POOLINGS = ("TAP", "TSDP", "TSTP", "ASTP")
"""WeSpeaker's names: the mean, the standard deviation, both, and both with attention."""

EPSILON = 1e-7
"""WeSpeaker adds this to a variance, which keeps the gradient of its root finite."""


def build_pooling(
    name: str, channels: int, *, global_context: bool = False, epsilon: float = EPSILON
) -> "StatisticsPooling | AttentivePooling":
    check_choice("pooling", name, POOLINGS)
    if name == "ASTP":
        return AttentivePooling(channels, global_context)
    return StatisticsPooling(channels, name != "TSDP", name != "TAP", epsilon)


class StatisticsPooling(TakesMask):
    def __init__(self, channels: int, mean: bool, deviation: bool, epsilon: float) -> None:
        super().__init__()
        self.with_mean, self.with_deviation, self.epsilon = mean, deviation, epsilon
        self.output_size = channels * (mean + deviation)

    def forward(self, frames: Tensor, real: Tensor | None = None) -> Tensor:
        mean, variance = mean_and_variance(frames, real)
        if not self.with_deviation:
            return mean
        deviation = (variance + self.epsilon).sqrt()
        return torch.cat([mean, deviation], dim=1) if self.with_mean else deviation


class AttentivePooling(TakesMask):
    """Each channel weights the frames in its own way (Desplanques et al., 2020)."""

    def __init__(self, channels: int, global_context: bool, hidden_size: int = 128) -> None:
        super().__init__()
        self.global_context = global_context
        self.linear1 = nn.Conv1d(channels * (3 if global_context else 1), hidden_size, 1)
        self.linear2 = nn.Conv1d(hidden_size, channels, 1)
        self.output_size = 2 * channels

    def forward(self, frames: Tensor, real: Tensor | None = None) -> Tensor:
        if self.global_context:
            mean, variance = mean_and_variance(frames, real)
            hidden = project_with_context(self.linear1, frames, mean, (variance + EPSILON).sqrt())
        else:
            hidden = self.linear1(frames)
        logits = self.linear2(hidden.tanh())
        if real is not None:
            logits = logits.where(mask_for(logits, real), -torch.inf)
        return attended_statistics(frames, logits, EPSILON)


class VectorConv(nn.Conv1d):
    """A linear layer on pooled vectors, with its weights in the shape of a 1x1 convolution."""

    def forward(self, vectors: Tensor) -> Tensor:
        return functional.linear(vectors, self.weight.squeeze(2), self.bias)


def mean_and_variance(
    frames: Tensor, real: Tensor | None = None, *, unbiased: bool = True
) -> tuple[Tensor, Tensor]:
    """Return both as [batch, channels]. The variance of one frame is zero."""
    frames = frames.float()
    mean = mean_over_time(frames, real)
    squares = zero_padding(frames - mean, real).square().sum(dim=2)
    # Counted as a tensor, so that an exported graph does not fix the number of frames.
    count = zero_padding(torch.ones_like(frames[:1, :1]), real).sum(dim=2)
    return mean.squeeze(2), squares / ((count - 1).clamp(min=1) if unbiased else count)


def attended_statistics(frames: Tensor, logits: Tensor, min_variance: float) -> Tensor:
    """Return the mean and the standard deviation, with frames weighted by a softmax."""
    frames, weights = frames.float(), logits.float().softmax(dim=2)
    mean = (weights * frames).sum(dim=2, keepdim=True)
    variance = (weights * (frames - mean).square()).sum(dim=2)
    return torch.cat([mean.squeeze(2), variance.clamp(min=min_variance).sqrt()], dim=1)


def project_with_context(
    layer: nn.Conv1d, frames: Tensor, mean: Tensor, deviation: Tensor
) -> Tensor:
    """Apply a 1x1 convolution to each frame with the utterance's statistics appended.

    The statistics' share is the same for all frames, so computing it once saves two thirds.
    """
    channels = layer.in_channels // 3
    for_frames, for_context = torch.split(layer.weight, [channels, 2 * channels], dim=1)
    context = torch.cat([mean, deviation], dim=1).unsqueeze(2)
    return torch.conv1d(frames, for_frames) + torch.conv1d(context, for_context, layer.bias)
