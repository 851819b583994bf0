"""ECAPA-TDNN (Desplanques et al., 2020) as WeSpeaker builds it, with its submodule names.

SpeechBrain's, in `speechbrain_networks`, is a different function: it pads by reflection, passes the
first Res2 group through rather than the last, and normalises inside the attention.
"""

import torch
from torch import Tensor, nn

from xvecflow.models.modules.built_in import check_sizes, check_switches
from xvecflow.models.modules.padding import (
    MaskedSequential,
    TakesMask,
    mean_over_time,
    zero_padding,
)
from xvecflow.models.modules.poolings import build_pooling

_RES2_GROUPS = 8
_SQUEEZED_CHANNELS = 128


class WeSpeakerEcapa(TakesMask):
    """With `global_context`, the attention also sees the utterance's mean and deviation."""

    def __init__(
        self,
        feature_dim: int,
        channels: int = 512,
        pooled_channels: int = 1536,
        embedding_size: int = 192,
        pooling: str = "ASTP",
        global_context: bool = True,
        embedding_norm: bool = False,
    ) -> None:
        super().__init__()
        check_sizes(
            channels=channels, pooled_channels=pooled_channels, embedding_size=embedding_size
        )
        check_switches(global_context=global_context, embedding_norm=embedding_norm)
        if channels % _RES2_GROUPS:
            raise ValueError(f"channels must be a multiple of {_RES2_GROUPS}, not {channels}.")
        self.layer1 = _Tdnn(feature_dim, channels, kernel=5)
        self.layer2, self.layer3, self.layer4 = (_Block(channels, step) for step in (2, 3, 4))
        self.conv = nn.Conv1d(3 * channels, pooled_channels, 1)
        self.pool = build_pooling(pooling, pooled_channels, global_context=global_context)
        self.bn = nn.BatchNorm1d(self.pool.output_size)
        self.linear = nn.Linear(self.pool.output_size, embedding_size)
        self.bn2 = nn.BatchNorm1d(embedding_size) if embedding_norm else None

    def forward(self, features: Tensor, real: Tensor | None = None) -> Tensor:
        low = self.layer2(self.layer1(zero_padding(features.transpose(1, 2), real)), real)
        middle = self.layer3(low, real)
        frames = self.conv(torch.cat([low, middle, self.layer4(middle, real)], dim=1)).relu()
        embedding: Tensor = self.linear(self.bn(self.pool(frames, real)))
        if self.bn2 is not None:
            embedding = self.bn2(embedding)
        return embedding


class _Tdnn(nn.Module):
    def __init__(self, inputs: int, outputs: int, kernel: int = 1) -> None:
        super().__init__()
        self.conv = nn.Conv1d(inputs, outputs, kernel, padding=kernel // 2)
        self.bn = nn.BatchNorm1d(outputs)

    def forward(self, frames: Tensor) -> Tensor:
        result: Tensor = self.bn(self.conv(frames).relu())
        return result


class _Block(TakesMask):
    def __init__(self, channels: int, dilation: int) -> None:
        super().__init__()
        self.se_res2block = MaskedSequential(
            _Tdnn(channels, channels),
            _Res2(channels // _RES2_GROUPS, dilation),
            _Tdnn(channels, channels),
            _SqueezeExcitation(channels),
        )

    def forward(self, frames: Tensor, real: Tensor | None = None) -> Tensor:
        return torch.add(frames, self.se_res2block(frames, real))


class _Res2(TakesMask):
    """Each group of channels is convolved with the previous result added. The last is kept."""

    def __init__(self, width: int, dilation: int) -> None:
        super().__init__()
        convolved = range(_RES2_GROUPS - 1)
        self.convs = nn.ModuleList(
            nn.Conv1d(width, width, 3, padding=dilation, dilation=dilation) for _ in convolved
        )
        self.bns = nn.ModuleList(nn.BatchNorm1d(width) for _ in convolved)

    def forward(self, frames: Tensor, real: Tensor | None = None) -> Tensor:
        *groups, kept = frames.chunk(_RES2_GROUPS, dim=1)
        results: list[Tensor] = []
        for group, conv, norm in zip(groups, self.convs, self.bns, strict=True):
            total = group + results[-1] if results else group
            results.append(norm(conv(zero_padding(total, real)).relu()))
        return torch.cat([*results, kept], dim=1)


class _SqueezeExcitation(TakesMask):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.linear1 = nn.Linear(channels, _SQUEEZED_CHANNELS)
        self.linear2 = nn.Linear(_SQUEEZED_CHANNELS, channels)

    def forward(self, frames: Tensor, real: Tensor | None = None) -> Tensor:
        means = mean_over_time(frames, real).squeeze(2)
        gates = torch.sigmoid(self.linear2(self.linear1(means).relu()))
        return frames * gates.unsqueeze(2)
