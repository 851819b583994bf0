"""The network of pyannote's segmentation-3.0: SincNet, a bidirectional LSTM and a classifier.

Plaquet and Bredin, "Powerset multi-class cross entropy loss for neural speaker diarization", 2023.
Tensors are named as in its checkpoints.
"""

from collections.abc import Mapping
from itertools import pairwise
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from xvecflow.diarization.segmentation.activity import SAMPLE_RATE

POWERSET = ((), (0,), (1,), (2,), (0, 1), (0, 2), (1, 2))
"""The local speakers who talk in each class."""

_HALF_TAPS, _STRIDE, _KERNEL, _POOL = 125, 10, 5, 3
_LOWEST_HZ = _NARROWEST_HZ = 50


class _BandFilters(nn.Module):
    """An even and an odd windowed-sinc filter for each band, whose edges are learnt."""

    window_: Tensor
    n_: Tensor

    def __init__(self, bands: int) -> None:
        super().__init__()
        width = SAMPLE_RATE / 2 / (bands + 1)
        self.low_hz_ = nn.Parameter(width * torch.arange(bands)[:, None])
        self.band_hz_ = nn.Parameter(torch.full((bands, 1), width))
        # Both cover the taps before the centre. `n_` is their time, in radians per hertz.
        window = torch.hamming_window(2 * _HALF_TAPS + 1, periodic=False)
        self.register_buffer("window_", window[:_HALF_TAPS].clone())
        self.register_buffer("n_", 2 * torch.pi * torch.arange(-_HALF_TAPS, 0)[None] / SAMPLE_RATE)

    def forward(self, samples: Tensor) -> Tensor:
        low = self.low_hz_.abs() + _LOWEST_HZ
        high = (low + self.band_hz_.abs() + _NARROWEST_HZ).clamp(max=SAMPLE_RATE / 2)
        gain = self.window_ / (self.n_ * (high - low))
        even = gain * ((high * self.n_).sin() - (low * self.n_).sin())
        odd = gain * ((low * self.n_).cos() - (high * self.n_).cos())
        centre = torch.ones_like(low)
        taps = torch.cat(
            [
                torch.cat([even, centre, even.flip(1)], dim=1),
                torch.cat([odd, 0 * centre, -odd.flip(1)], dim=1),
            ]
        )
        return functional.conv1d(samples, taps[:, None], stride=_STRIDE).abs()


class _SincNet(nn.Module):
    def __init__(self, bands: int, channels: int) -> None:
        super().__init__()
        sizes = (2 * bands, channels, channels)
        filters = nn.Sequential()
        filters.add_module("filterbank", _BandFilters(bands))
        self.wav_norm1d = nn.InstanceNorm1d(1, affine=True)
        self.conv1d = nn.ModuleList([filters, *(nn.Conv1d(*x, _KERNEL) for x in pairwise(sizes))])
        self.norm1d = nn.ModuleList(nn.InstanceNorm1d(size, affine=True) for size in sizes)

    def forward(self, samples: Tensor) -> Tensor:
        values: Tensor = self.wav_norm1d(samples)
        for convolution, norm in zip(self.conv1d, self.norm1d, strict=True):
            values = functional.leaky_relu(norm(functional.max_pool1d(convolution(values), _POOL)))
        return values


class SegmentationNetwork(nn.Module):
    """From [chunks, 1, samples] to [chunks, frames, classes of `POWERSET`], as logits."""

    def __init__(
        self,
        bands: int = 40,
        channels: int = 60,
        lstm_size: int = 128,
        lstm_layers: int = 4,
        dense_sizes: tuple[int, ...] = (128, 128),
    ) -> None:
        super().__init__()
        sizes = (2 * lstm_size, *dense_sizes)
        self.sincnet = _SincNet(bands, channels)
        self.lstm = nn.LSTM(channels, lstm_size, lstm_layers, batch_first=True, bidirectional=True)
        self.linear = nn.ModuleList(nn.Linear(*each) for each in pairwise(sizes))
        self.classifier = nn.Linear(sizes[-1], len(POWERSET))

    @classmethod
    def sized_for(cls, tensors: Mapping[str, Tensor]) -> Self:
        """Raises a KeyError for a tensor that every such network has."""

        def rows(pattern: str) -> tuple[int, ...]:
            names = (pattern.format(n) for n in range(len(tensors)))
            return tuple(len(tensors[name]) for name in names if name in tensors)

        return cls(
            bands=len(tensors["sincnet.conv1d.0.filterbank.low_hz_"]),
            channels=len(tensors["sincnet.conv1d.1.weight"]),
            lstm_size=tensors["lstm.weight_hh_l0"].shape[-1],
            lstm_layers=len(rows("lstm.weight_hh_l{}")),
            dense_sizes=rows("linear.{}.weight"),
        )

    def forward(self, samples: Tensor) -> Tensor:
        values, _ = self.lstm(self.sincnet(samples).transpose(1, 2))
        for layer in self.linear:
            values = functional.leaky_relu(layer(values))
        logits: Tensor = self.classifier(values)
        return logits
