"""Each family's input from [batch, samples], as its feature extractor in transformers gives it.

They are torch modules, so that they run on a GPU and go into an ONNX file. The edges are padded so
that the encoder gives exactly one frame for each row of samples.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

_RATE, _FRAME, _SHIFT = 16000, 400, 160
_VARIANCE_EPSILON = 1e-7


class Samples(nn.Module):
    """For wav2vec2, HuBERT and WavLM."""

    def __init__(self, normalize: bool, padding: int) -> None:
        super().__init__()
        self._normalize, self._edges = normalize, (padding // 2, padding - padding // 2)

    def forward(self, samples: Tensor) -> Tensor:
        if self._normalize:
            centred = samples - samples.mean(dim=1, keepdim=True)
            variance = centred.square().mean(dim=1, keepdim=True)
            samples = centred / (variance + _VARIANCE_EPSILON).sqrt()
        return functional.pad(samples, self._edges)


class _MelEnergies(nn.Module):
    basis: Tensor
    filters: Tensor

    def __init__(self, shaping: np.ndarray, fft_size: int, bins: int, **mel: Any) -> None:
        """`shaping` is the matrix of all that is done to a frame before its Fourier transform."""
        from transformers.audio_utils import mel_filter_bank

        super().__init__()
        spectrum = np.fft.rfft(shaping, fft_size, axis=1)
        filters = mel_filter_bank(
            spectrum.shape[1], bins, max_frequency=_RATE / 2, sampling_rate=_RATE, **mel
        )
        basis, filters = np.hstack([spectrum.real, spectrum.imag]), np.vstack([filters, filters])
        for name, matrix in (("basis", basis), ("filters", filters)):
            self.register_buffer(name, torch.tensor(matrix, dtype=torch.float32), persistent=False)

    def energies(self, samples: Tensor) -> Tensor:
        """Return [batch, frames, bins]. Half precision would lose the weak bands."""
        with torch.autocast(samples.device.type, enabled=False):
            return (samples.unfold(1, _FRAME, _SHIFT) @ self.basis).square() @ self.filters


class WhisperMel(_MelEnergies):
    def __init__(self, bins: int) -> None:
        window = np.diag(np.hanning(_FRAME + 1)[:-1])
        super().__init__(window, _FRAME, bins, min_frequency=0, norm="slaney", mel_scale="slaney")

    def forward(self, samples: Tensor) -> Tensor:
        edges = (_FRAME // 2, _FRAME // 2 - _SHIFT)
        padded = functional.pad(samples[:, None], edges, mode="reflect")[:, 0]
        logs = self.energies(padded).clamp(min=1e-10).log10()
        logs = torch.maximum(logs, logs.amax(dim=(1, 2), keepdim=True) - 8)
        return (logs.transpose(1, 2) + 4) / 4


class StackedFbank(_MelEnergies):
    """For w2v-BERT: Kaldi's filterbanks, standardised in each bin, two frames to a row."""

    def __init__(self, bins: int) -> None:
        emphasis = np.eye(_FRAME) - 0.97 * np.eye(_FRAME, k=1)
        emphasis[0, 0] -= 0.97
        shaping = 2**15 * (np.eye(_FRAME) - 1 / _FRAME) @ emphasis * np.hanning(_FRAME) ** 0.85
        mel = {"min_frequency": 20, "mel_scale": "kaldi", "triangularize_in_mel_space": True}
        super().__init__(shaping, 512, bins, **mel)

    def forward(self, samples: Tensor) -> Tensor:
        padded = functional.pad(samples, ((_FRAME - _SHIFT) // 2,) * 2)
        logs = self.energies(padded).clamp(min=torch.finfo(torch.float32).eps).log()
        centred = logs - logs.mean(dim=1, keepdim=True)
        count = torch.ones_like(logs[:1, :, :1]).sum()
        variance = centred.square().sum(dim=1, keepdim=True) / (count - 1)
        logs = centred / (variance + _VARIANCE_EPSILON).sqrt()
        return torch.cat([logs[:, 0::2], logs[:, 1::2]], dim=2)
