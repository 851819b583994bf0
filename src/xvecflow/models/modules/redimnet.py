"""ReDimNet (Yakovlev et al., 2024): 2D and 1D blocks on maps that always hold as many values.

Every stride along frequency multiplies the channels by as much, so each stage's output can be
flattened to the same [batch, width, frames]. A stage's input is a learnt mix of all before it.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from xvecflow.models.modules.built_in import check_choice, check_sizes
from xvecflow.models.modules.poolings import AttentivePooling

_EPSILON = 1e-6
_HEADS = 4
_TIME_KERNELS = (7, 19, 31, 59)


class _StagePlan(NamedTuple):
    stride: int
    """Along frequency. Time is never subsampled."""
    blocks: int
    expansion: int
    """The 2D blocks have this many times the stage's channels."""
    reduction: int | None
    """The 1D block works on this fraction of the width. None leaves that block out."""


class _Plan(NamedTuple):
    channels: int
    block: Callable[[int, int], nn.Module]
    """Makes a 2D block from its channels and its frequency bins."""
    stages: Sequence[tuple[int, int, int, int | None]]


_PLANS = {
    # The paper's B1.
    "small": _Plan(
        12,
        lambda channels, _: _ConvNextBlock(
            nn.Conv2d(channels, channels, 3, padding=1, groups=channels // 8),
            nn.BatchNorm2d(channels),
            nn.Conv2d(channels, channels, 1),
        ),
        [(1, 2, 1, None), (2, 3, 1, None), (3, 4, 1, 12), (2, 5, 1, 12), (2, 3, 1, 8)],
    ),
    # The paper's B3.
    "large": _Plan(
        16,
        lambda channels, bins: _ResidualBlock(channels, bins),
        [
            (1, 6, 4, 32),
            (2, 6, 2, 32),
            (1, 8, 2, 32),
            (2, 10, 2, 16),
            (1, 10, 1, 16),
            (2, 8, 1, 16),
        ],
    ),
}


class ReDimNet(nn.Module):
    def __init__(self, feature_dim: int, size: str = "small", embedding_size: int = 192) -> None:
        super().__init__()
        check_choice("size", size, _PLANS)
        check_sizes(embedding_size=embedding_size)
        plan = _PLANS[size]
        stages = [_StagePlan(*stage) for stage in plan.stages]
        self._padding = -feature_dim % math.prod(stage.stride for stage in stages)
        channels, bins = plan.channels, feature_dim + self._padding
        width = channels * bins
        self.stem = nn.Sequential(nn.Conv2d(1, channels, 3, padding=1), _ChannelNorm(channels))
        self.stages = nn.ModuleList()
        for stage in stages:
            self.stages.append(_Stage(channels, bins, stage, plan.block))
            channels, bins = channels * stage.stride, bins // stage.stride
        self.mixes = nn.ModuleList(_Mix(count + 2, width) for count in range(len(stages)))
        self.pooling = AttentivePooling(width, global_context=True)
        self.embedding = nn.Linear(self.pooling.output_size, embedding_size)

    def forward(self, features: Tensor) -> Tensor:
        image = functional.pad(features, (0, self._padding)).transpose(1, 2).unsqueeze(1)
        frames = _flatten(self.stem(image))
        outputs = [frames]
        for stage, mix in zip(self.stages, self.mixes, strict=True):
            outputs.append(stage(frames))
            frames = mix(outputs)
        embedding: Tensor = self.embedding(self.pooling(frames))
        return embedding


def _flatten(maps: Tensor) -> Tensor:
    """From [batch, channels, bins, frames] to [batch, width, frames], a bin after another."""
    return maps.transpose(1, 2).flatten(1, 2)


class _Mix(nn.Module):
    """A weighted mean of several outputs, with weights for each of their rows."""

    def __init__(self, count: int, width: int) -> None:
        super().__init__()
        self.logits = nn.Parameter(torch.zeros(count, width, 1))

    def forward(self, outputs: Sequence[Tensor]) -> Tensor:
        weights = self.logits.softmax(dim=0)
        total = weights[0] * outputs[0]
        for index in range(1, len(outputs)):
            total = total + weights[index] * outputs[index]
        return total


class _Stage(nn.Module):
    def __init__(
        self, channels: int, bins: int, plan: _StagePlan, block: Callable[[int, int], nn.Module]
    ) -> None:
        super().__init__()
        self._shape, width = (bins, channels), bins * channels
        outer, step = channels * plan.stride, (plan.stride, 1)
        inner = outer * plan.expansion
        self.blocks = nn.Sequential(
            nn.Conv2d(channels, inner, step, stride=step),
            *(block(inner, bins // plan.stride) for _ in range(plan.blocks)),
        )
        if inner != outer:
            self.blocks.append(
                nn.Sequential(
                    nn.Conv2d(inner, outer, 3, padding=1, groups=outer),
                    nn.BatchNorm2d(outer, eps=_EPSILON),
                    nn.GELU(),
                    nn.Conv2d(outer, outer, 1),
                )
            )
        self.context: nn.Module = nn.Identity()
        if plan.reduction:
            # Rounded up, so that the heads can share it whatever the number of features.
            self.context = _TimeContext(width, _HEADS * math.ceil(width / plan.reduction / _HEADS))

    def forward(self, frames: Tensor) -> Tensor:
        maps = torch.unflatten(frames, 1, self._shape).transpose(1, 2)
        output: Tensor = self.context(_flatten(self.blocks(maps)))
        return output


class _ChannelNorm(nn.LayerNorm):
    def __init__(self, channels: int) -> None:
        super().__init__(channels, eps=_EPSILON)

    def forward(self, values: Tensor) -> Tensor:
        return super().forward(values.movedim(1, -1)).movedim(-1, 1)


class _ConvNextBlock(nn.Module):
    def __init__(self, grouped: nn.Module, norm: nn.Module, pointwise: nn.Module) -> None:
        super().__init__()
        self.layers = nn.Sequential(grouped, norm, nn.GELU(), pointwise)

    def forward(self, values: Tensor) -> Tensor:
        change: Tensor = self.layers(values)
        return values + change


class _ResidualBlock(nn.Module):
    """Two separable convolutions, with squeeze and excitation along frequency."""

    def __init__(self, channels: int, bins: int) -> None:
        super().__init__()

        def separable() -> list[nn.Module]:
            depthwise = nn.Conv2d(channels, channels, 3, padding=1, groups=channels, bias=False)
            return [depthwise, nn.Conv2d(channels, channels, 1)]

        first = [*separable(), nn.ReLU(), nn.BatchNorm2d(channels)]
        self.layers = nn.Sequential(*first, *separable(), nn.BatchNorm2d(channels))
        hidden = min(max(channels, 32), 64)
        self.gate = nn.Sequential(
            nn.Linear(bins, hidden), nn.ReLU(), nn.Linear(hidden, bins), nn.Sigmoid()
        )

    def forward(self, maps: Tensor) -> Tensor:
        change = self.layers(maps)
        return torch.relu(maps + change * self.gate(change.mean(dim=(1, 3)))[:, None, :, None])


class _TimeContext(nn.Module):
    """Ever wider convolutions along time and then self-attention, in a bottleneck."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        convolutions = [
            _ConvNextBlock(
                nn.Conv1d(hidden, hidden, kernel, padding=kernel // 2, groups=hidden),
                nn.BatchNorm1d(hidden),
                nn.Conv1d(hidden, hidden, 1),
            )
            for kernel in _TIME_KERNELS
        ]
        self.layers = nn.Sequential(
            nn.Conv1d(width, hidden, 1),
            _ChannelNorm(hidden),
            *convolutions,
            _TransformerLayer(hidden),
            nn.Conv1d(hidden, width, 1),
        )

    def forward(self, frames: Tensor) -> Tensor:
        change: Tensor = self.layers(frames)
        return frames + change


class _TransformerLayer(nn.Module):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.key, self.value, self.query, self.merge = (nn.Linear(size, size) for _ in range(4))
        self.attention_norm = nn.LayerNorm(size, eps=_EPSILON)
        self.feed_forward = nn.Sequential(
            nn.Linear(size, size), nn.GELU(approximate="tanh"), nn.Linear(size, size)
        )
        self.final_norm = nn.LayerNorm(size, eps=_EPSILON)

    def forward(self, frames: Tensor) -> Tensor:
        rows = frames.transpose(1, 2)
        query, key, value = (
            projection(rows).unflatten(2, (_HEADS, -1)).transpose(1, 2)
            for projection in (self.query, self.key, self.value)
        )
        attended = functional.scaled_dot_product_attention(query, key, value)
        rows = self.attention_norm(rows + self.merge(attended.transpose(1, 2).flatten(2)))
        output: Tensor = self.final_norm(rows + self.feed_forward(rows))
        return output.transpose(1, 2)
