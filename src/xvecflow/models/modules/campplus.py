"""CAM++ (Wang et al., 2023): a dense TDNN whose layers are masked by their context.

Submodules have the names that 3D-Speaker and WeSpeaker give them.
"""

from collections import OrderedDict
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from xvecflow.models.modules.built_in import check_size_lists, check_sizes
from xvecflow.models.modules.padding import MaskedSequential, TakesMask, zero_padding
from xvecflow.models.modules.poolings import EPSILON, VectorConv, build_pooling
from xvecflow.models.modules.resnet import (
    BasicBlock,
    bands_after_three_halvings,
    channels_last,
    conv_and_norm,
)

_SEGMENT_FRAMES = 100
_HALVE_BANDS = (2, 1)


class CamPlusPlus(TakesMask):
    """`layers` has the depth of each dense block, and each layer adds `growth_rate` channels."""

    narrow = True

    def __init__(
        self,
        feature_dim: int,
        embedding_size: int = 192,
        layers: Sequence[int] = (12, 24, 16),
        growth_rate: int = 32,
        bottleneck_channels: int = 128,
        initial_channels: int = 128,
        head_channels: int = 32,
        pooling: str = "TSTP",
        pooling_epsilon: float = EPSILON,
    ) -> None:
        super().__init__()
        check_sizes(
            embedding_size=embedding_size,
            growth_rate=growth_rate,
            bottleneck_channels=bottleneck_channels,
            initial_channels=initial_channels,
            head_channels=head_channels,
        )
        check_size_lists(1, layers=layers)
        if not (isinstance(pooling_epsilon, float) and 0 < pooling_epsilon < 1):
            raise ValueError(f"pooling_epsilon must be between 0 and 1, not {pooling_epsilon!r}.")
        self.head = _Head(head_channels)
        inputs, channels = head_channels * bands_after_three_halvings(feature_dim), initial_channels
        parts: dict[str, nn.Module] = {}
        parts["tdnn"] = _named(
            linear=nn.Conv1d(inputs, channels, 5, stride=2, padding=2, bias=False),
            nonlinear=_norm_and_relu(channels),
        )
        for number, count in enumerate(layers, start=1):
            parts[f"block{number}"] = _DenseBlock(
                count, channels, bottleneck_channels, growth_rate, dilation=min(number, 2)
            )
            grown = channels + count * growth_rate
            channels = grown // 2
            parts[f"transit{number}"] = _named(
                nonlinear=_norm_and_relu(grown), linear=nn.Conv1d(grown, channels, 1, bias=False)
            )
        stats = build_pooling(pooling, channels, epsilon=pooling_epsilon)
        self.xvector = _named(
            **parts,
            out_nonlinear=_norm_and_relu(channels),
            stats=stats,
            dense=_named(
                linear=VectorConv(stats.output_size, embedding_size, 1, bias=False),
                nonlinear=_named(batchnorm=nn.BatchNorm1d(embedding_size, affine=False)),
            ),
        )
        for module in self.xvector.modules():
            if isinstance(module, nn.Conv1d):
                nn.init.kaiming_normal_(module.weight)
                if module.bias is not None:
                    nn.init.zeros_(module.bias)

    def forward(self, features: Tensor, real: Tensor | None = None) -> Tensor:
        embedding: Tensor = self.xvector(self.head(features, real), real)
        return embedding


class _Head(nn.Module):
    """Two-dimensional convolutions that keep every frame and an eighth of the bands."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = conv_and_norm(1, channels, 3)
        self.layer1, self.layer2 = (
            MaskedSequential(
                BasicBlock(channels, channels, _HALVE_BANDS), BasicBlock(channels, channels)
            )
            for _ in range(2)
        )
        self.conv2, self.bn2 = conv_and_norm(channels, channels, 3, _HALVE_BANDS)

    def forward(self, features: Tensor, real: Tensor | None = None) -> Tensor:
        image = zero_padding(features.transpose(1, 2), real).unsqueeze(1)
        maps = self.bn1(channels_last(self.conv1(image))).relu()
        maps = self.layer2(self.layer1(maps, real), real)
        maps = self.bn2(self.conv2(zero_padding(maps, real)))
        return zero_padding(torch.relu(maps).flatten(1, 2), real)


class _DenseBlock(TakesMask):
    def __init__(
        self, count: int, inputs: int, bottleneck: int, growth: int, dilation: int
    ) -> None:
        super().__init__()
        for index in range(count):
            layer = _DenseLayer(inputs + index * growth, bottleneck, growth, dilation)
            self.add_module(f"tdnnd{index + 1}", layer)

    def forward(self, frames: Tensor, real: Tensor | None = None) -> Tensor:
        ones = torch.ones_like(frames[:1, :1], dtype=torch.float32)
        segment_sizes = _segment_sums(zero_padding(ones, real))
        for layer in self.children():
            frames = torch.cat([frames, layer(frames, segment_sizes, real)], dim=1)
        return frames


class _DenseLayer(nn.Module):
    def __init__(self, inputs: int, bottleneck: int, outputs: int, dilation: int) -> None:
        super().__init__()
        self.nonlinear1 = _norm_and_relu(inputs)
        self.linear1 = nn.Conv1d(inputs, bottleneck, 1, bias=False)
        self.nonlinear2 = _norm_and_relu(bottleneck)
        self.cam_layer = _MaskedConv(bottleneck, outputs, dilation)

    def forward(self, frames: Tensor, segment_sizes: Tensor, real: Tensor | None) -> Tensor:
        narrow = zero_padding(self.nonlinear2(self.linear1(self.nonlinear1(frames))), real)
        added: Tensor = self.cam_layer(narrow, segment_sizes)
        return added


class _MaskedConv(nn.Module):
    """A convolution, gated by the mean of the utterance plus that of the frame's segment."""

    def __init__(self, inputs: int, outputs: int, dilation: int) -> None:
        super().__init__()
        hidden = max(1, inputs // 2)
        self.linear_local = nn.Conv1d(
            inputs, outputs, 3, padding=dilation, dilation=dilation, bias=False
        )
        self.linear1 = nn.Conv1d(inputs, hidden, 1)
        self.linear2 = nn.Conv1d(hidden, outputs, 1)

    def forward(self, frames: Tensor, segment_sizes: Tensor) -> Tensor:
        sums = _segment_sums(frames)
        context = sums.sum(dim=2, keepdim=True) / segment_sizes.sum(dim=2, keepdim=True)
        context = context + sums / segment_sizes.clamp(min=1)
        # A segment's frames share their mask, so it is computed once for each segment.
        mask = self.linear2(self.linear1(context).relu()).sigmoid()
        mask = mask.repeat_interleave(_SEGMENT_FRAMES, dim=2).narrow(2, 0, frames.shape[2])
        masked: Tensor = self.linear_local(frames) * mask
        return masked


def _segment_sums(frames: Tensor) -> Tensor:
    """Return [batch, channels, segments], in 32 bits. The last segment or two may be empty.

    With a spare segment there are never fewer than two, so an export needs no special case.
    """
    segments = frames.shape[2] // _SEGMENT_FRAMES + 2
    padded = functional.pad(frames, (0, segments * _SEGMENT_FRAMES - frames.shape[2]))
    return torch.unflatten(padded, 2, (segments, _SEGMENT_FRAMES)).sum(dim=3, dtype=torch.float32)


def _named(**parts: nn.Module) -> nn.Sequential:
    return MaskedSequential(OrderedDict(parts))


def _norm_and_relu(channels: int) -> nn.Sequential:
    return _named(batchnorm=nn.BatchNorm1d(channels), relu=nn.ReLU())
