"""ECAPA-TDNN and the x-vector network as SpeechBrain builds them, with mirrored padding.

`channels`, `kernel_sizes` and `dilations` have a value for each frame-level layer or block.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from xvecflow.models.modules.built_in import (
    check_choice,
    check_size_lists,
    check_sizes,
    check_switches,
)
from xvecflow.models.modules.poolings import (
    VectorConv,
    attended_statistics,
    mean_and_variance,
    project_with_context,
)

_ACTIVATIONS = {"relu": nn.ReLU, "leaky_relu": nn.LeakyReLU}
_MIN_VARIANCE = 1e-12
_DEVIATION_OFFSET = 1e-5
# SpeechBrain adds noise of 1e-5 to 9e-5 to the x-vector's means, even in evaluation.
_MEAN_OFFSET = 5e-5


class SpeechBrainEcapa(nn.Module):
    """The first layer is a TDNN, the last joins all blocks, and those between are SE-Res2."""

    def __init__(
        self,
        feature_dim: int,
        channels: Sequence[int] = (512, 512, 512, 512, 1536),
        kernel_sizes: Sequence[int] = (5, 3, 3, 3, 1),
        dilations: Sequence[int] = (1, 2, 3, 4, 1),
        groups: Sequence[int] | None = None,
        embedding_size: int = 192,
        attention_channels: int = 128,
        res2net_scale: int = 8,
        se_channels: int = 128,
        global_context: bool = True,
        activation: str = "relu",
    ) -> None:
        super().__init__()
        self.min_frames = _check_layers(3, channels, kernel_sizes, dilations, activation)
        groups = [1] * len(channels) if groups is None else groups
        check_size_lists(3, channels=channels, groups=groups)
        check_sizes(
            embedding_size=embedding_size,
            attention_channels=attention_channels,
            res2net_scale=res2net_scale,
            se_channels=se_channels,
        )
        check_switches(global_context=global_context)
        if any(width % res2net_scale for width in channels[1:-1]):
            raise ValueError(
                f"The blocks' channels, {list(channels[1:-1])}, must be multiples of "
                f"res2net_scale ({res2net_scale})."
            )
        first, *middle, last = zip(channels, kernel_sizes, dilations, groups, strict=True)
        self.blocks = nn.ModuleList([_Tdnn(feature_dim, *first, activation)])
        for inputs, layer in zip(channels, middle, strict=False):
            self.blocks.append(_Block(inputs, *layer, activation, res2net_scale, se_channels))
        self.mfa = _Tdnn(sum(channels[1:-1]), *last, activation)
        self.asp = _AttentivePooling(channels[-1], attention_channels, global_context)
        self.asp_bn = nn.BatchNorm1d(2 * channels[-1])
        self.fc = VectorConv(2 * channels[-1], embedding_size, 1)

    def forward(self, features: Tensor) -> Tensor:
        outputs = [_lengthened(features, self.min_frames).transpose(1, 2)]
        for block in self.blocks:
            outputs.append(block(outputs[-1]))
        embedding: Tensor = self.fc(self.asp_bn(self.asp(self.mfa(torch.cat(outputs[2:], dim=1)))))
        return embedding


class SpeechBrainXvector(nn.Module):
    """The submodules are `tdnn1`, `tdnn2` and so on, `stats` and `embedding`."""

    def __init__(
        self,
        feature_dim: int,
        channels: Sequence[int] = (512, 512, 512, 512, 1500),
        kernel_sizes: Sequence[int] = (5, 3, 3, 1, 1),
        dilations: Sequence[int] = (1, 2, 3, 1, 1),
        embedding_size: int = 512,
        activation: str = "leaky_relu",
    ) -> None:
        super().__init__()
        self.min_frames = _check_layers(1, channels, kernel_sizes, dilations, activation)
        check_sizes(embedding_size=embedding_size)
        layers = zip([feature_dim, *channels], channels, kernel_sizes, dilations, strict=False)
        for number, layer in enumerate(layers, start=1):
            self.add_module(f"tdnn{number}", _Tdnn(*layer, activation=activation))
        self.stats = _StatisticsPooling()
        self.embedding = nn.Linear(2 * channels[-1], embedding_size)

    def forward(self, features: Tensor) -> Tensor:
        values = _lengthened(features, self.min_frames).transpose(1, 2)
        for layer in self.children():
            values = layer(values)
        return values


class _Tdnn(nn.Module):
    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: int = 1,
        dilation: int = 1,
        groups: int = 1,
        activation: str = "relu",
    ) -> None:
        super().__init__()
        self.conv = nn.Conv1d(
            inputs,
            outputs,
            kernel,
            padding=kernel // 2 * dilation,
            dilation=dilation,
            groups=groups,
            padding_mode="reflect" if kernel > 1 else "zeros",
        )
        self.activation = _ACTIVATIONS[activation]()
        self.norm = nn.BatchNorm1d(outputs)

    def forward(self, frames: Tensor) -> Tensor:
        result: Tensor = self.norm(self.activation(self.conv(frames)))
        return result


class _Block(nn.Module):
    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: int,
        dilation: int,
        groups: int,
        activation: str,
        scale: int,
        se_channels: int,
    ) -> None:
        super().__init__()
        self.tdnn1 = _Tdnn(inputs, outputs, groups=groups, activation=activation)
        self.res2net_block = _Res2(outputs // scale, kernel, dilation, scale)
        self.tdnn2 = _Tdnn(outputs, outputs, groups=groups, activation=activation)
        self.se_block = _SqueezeExcitation(outputs, se_channels)
        self.shortcut = nn.Identity() if inputs == outputs else nn.Conv1d(inputs, outputs, 1)

    def forward(self, frames: Tensor) -> Tensor:
        branch = self.se_block(self.tdnn2(self.res2net_block(self.tdnn1(frames))))
        return torch.add(branch, self.shortcut(frames))


class _Res2(nn.Module):
    """The first group of channels is kept. Each other is convolved with the last result added."""

    def __init__(self, width: int, kernel: int, dilation: int, scale: int) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(_Tdnn(width, width, kernel, dilation) for _ in range(scale - 1))

    def forward(self, frames: Tensor) -> Tensor:
        kept, *groups = frames.chunk(len(self.blocks) + 1, dim=1)
        results: list[Tensor] = []
        for group, block in zip(groups, self.blocks, strict=True):
            results.append(block(group + results[-1] if results else group))
        return torch.cat([kept, *results], dim=1)


class _SqueezeExcitation(nn.Module):
    def __init__(self, channels: int, squeezed: int) -> None:
        super().__init__()
        self.conv1 = VectorConv(channels, squeezed, 1)
        self.conv2 = VectorConv(squeezed, channels, 1)

    def forward(self, frames: Tensor) -> Tensor:
        gates = torch.sigmoid(self.conv2(self.conv1(frames.mean(dim=2)).relu()))
        return frames * gates.unsqueeze(2)


class _AttentivePooling(nn.Module):
    def __init__(self, channels: int, hidden_size: int, global_context: bool) -> None:
        super().__init__()
        self.global_context = global_context
        self.tdnn = _Tdnn(channels * (3 if global_context else 1), hidden_size)
        self.conv = nn.Conv1d(hidden_size, channels, 1)

    def forward(self, frames: Tensor) -> Tensor:
        if self.global_context:
            mean, variance = mean_and_variance(frames, unbiased=False)
            deviation = variance.clamp(min=_MIN_VARIANCE).sqrt()
            projected = project_with_context(self.tdnn.conv, frames, mean, deviation)
            hidden = self.tdnn.norm(projected.relu())
        else:
            hidden = self.tdnn(frames)
        return attended_statistics(frames, self.conv(hidden.tanh()), _MIN_VARIANCE)


class _StatisticsPooling(nn.Module):
    def forward(self, frames: Tensor) -> Tensor:
        mean, variance = mean_and_variance(frames)
        deviation = variance.clamp(min=_MIN_VARIANCE).sqrt()
        return torch.cat([mean + _MEAN_OFFSET, deviation + _DEVIATION_OFFSET], dim=1)


def _check_layers(
    min_layers: int,
    channels: Sequence[int],
    kernel_sizes: Sequence[int],
    dilations: Sequence[int],
    activation: str,
) -> int:
    """Return the fewest frames that every layer can mirror."""
    check_size_lists(min_layers, channels=channels, kernel_sizes=kernel_sizes, dilations=dilations)
    check_choice("activation", activation, _ACTIVATIONS)
    if not all(size % 2 for size in kernel_sizes):
        raise ValueError(f"kernel_sizes must be odd, not {list(kernel_sizes)}.")
    return 1 + max(size // 2 * step for size, step in zip(kernel_sizes, dilations, strict=True))


def _lengthened(features: Tensor, min_frames: int) -> Tensor:
    """Repeat the last frame of an input that is too short to be mirrored."""
    frames = features.shape[1]
    length = torch.sym_max(frames, min_frames)  # type: ignore[no-untyped-call]
    rows = torch.arange(length, device=features.device)
    return features.index_select(1, rows.clamp(max=frames - 1))
