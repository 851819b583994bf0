"""The network of pyannote's segmentation-3.0: SincNet, a bidirectional LSTM and a classifier.

Plaquet and Bredin, "Powerset multi-class cross entropy loss for neural speaker diarization", 2023.
Tensors are named as in its checkpoints.

It is read from pyannote's checkpoint or from our copy. No code in either is run.
"""

import pickle
import warnings
from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.torch_version import TorchVersion

from xvecflow.diarization.segmentation.activity import CHUNK_SAMPLES, LOCAL_SPEAKERS, SAMPLE_RATE
from xvecflow.diarization.segmentation.source import WANTED
from xvecflow.errors import InputError
from xvecflow.formats.arrays import read_arrays, write_arrays
from xvecflow.formats.versioned import Format

POWERSET = ((), (0,), (1,), (2,), (0, 1), (0, 2), (1, 2))
"""The local speakers who talk in each class."""

_HALF_TAPS, _STRIDE, _KERNEL, _POOL = 125, 10, 5, 3
_LOWEST_HZ = _NARROWEST_HZ = 50

WEIGHTS_FORMAT = Format("segmentation-weights", 1)


class _BandFilters(nn.Module):
    """An even and an odd windowed-sinc filter for each band, whose edges are learnt."""

    window_: Tensor
    n_: Tensor

    def __init__(self, bands: int) -> None:
        super().__init__()
        width = SAMPLE_RATE / 2 / (bands + 1)
        self.low_hz_ = nn.Parameter(width * torch.arange(bands)[:, None])
        self.band_hz_ = nn.Parameter(torch.full((bands, 1), width))
        # Both buffers cover the taps left of the centre. `n_` is their time, in radians per hertz.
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
        """Build a network that fits these tensors. Raises KeyError if a required one is missing."""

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
        return self.classify(self.sincnet(samples))

    def classify(self, features: Tensor) -> Tensor:
        """Run the layers after `sincnet`."""
        values, _ = self.lstm(features.transpose(1, 2))
        for layer in self.linear:
            values = functional.leaky_relu(layer(values))
        logits: Tensor = self.classifier(values)
        return logits


class _Record:
    """Stands in for the classes in which pyannote describes a task. It only holds values."""

    def __init__(self, *_: object) -> None:
        pass


_STAND_INS: list[Any] = [
    (type(name, (_Record,), {}), f"pyannote.audio.core.task.{name}")
    for name in ("Specifications", "Problem", "Resolution")
]


def read_network(path: Path) -> SegmentationNetwork:
    """Load strictly: a missing, spare, misshapen or infinite tensor is an error that names it."""
    tensors = _our_tensors(path) if path.suffix == ".safetensors" else _checkpoint_tensors(path)
    try:
        # Building a network draws its first weights, which must not move the caller's generator.
        with torch.random.fork_rng(devices=[]):
            network = SegmentationNetwork.sized_for(tensors)
    except KeyError as error:
        raise InputError(f"{path}: lacks the tensor {error}. {WANTED}") from error
    except (TypeError, ValueError, IndexError) as error:
        raise InputError(f"{path}: its tensors describe no network. {WANTED}") from error
    own = network.state_dict()
    for name in sorted(own.keys() | tensors.keys()):
        if name not in tensors:
            raise InputError(f"{path}: lacks the tensor '{name}'. {WANTED}")
        if name not in own:
            raise InputError(f"{path}: has a spare tensor, '{name}'. {WANTED}")
        if tensors[name].shape != own[name].shape:
            raise InputError(
                f"{path}: the tensor '{name}' is {list(tensors[name].shape)}, and the network "
                f"needs {list(own[name].shape)}. {WANTED}"
            )
        if not tensors[name].isfinite().all():
            raise InputError(f"{path}: the tensor '{name}' is not finite. Use another checkpoint.")
    network.load_state_dict(tensors)
    return network.eval()


def write_network(path: Path, network: SegmentationNetwork) -> None:
    arrays = {name: tensor.cpu().numpy() for name, tensor in network.state_dict().items()}
    write_arrays(path, WEIGHTS_FORMAT, arrays)


def _our_tensors(path: Path) -> dict[str, Tensor]:
    try:
        arrays, _ = read_arrays(path, WEIGHTS_FORMAT)
    except InputError as error:
        # Do not advise deleting it: no rule would make a system's copy again.
        fault, deleting, _ = str(error).partition(" Delete it")
        raise InputError(fault + " Copy it again." * bool(deleting)) from error
    return {name: torch.tensor(array) for name, array in arrays.items()}


def _checkpoint_tensors(path: Path) -> dict[str, Tensor]:
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            torch.serialization.safe_globals([TorchVersion, *_STAND_INS]),
        ):
            found = torch.load(path, map_location="cpu", weights_only=True)
    # A damaged file fails in many ways, deep inside the unpickler.
    except Exception as error:
        if isinstance(error, pickle.UnpicklingError) and "GLOBAL" in str(error):
            raise InputError(
                f"{path}: holds objects that segmentation-3.0's checkpoint does not, and is not "
                f"loaded, since they could run code. {WANTED}"
            ) from error
        raise InputError(f"{path}: is truncated or no checkpoint. Download it again.") from error
    if isinstance(found, dict) and "state_dict" in found:
        _check_task(path, found)
        found = found["state_dict"]
    if not (isinstance(found, dict) and all(map(torch.is_tensor, found.values()))):
        raise InputError(f"{path}: holds no state dict. {WANTED}")
    return {str(name): tensor for name, tensor in found.items()}


def _check_task(path: Path, checkpoint: dict[str, Any]) -> None:
    """Refuse settings that change what the output means, and that no tensor's shape shows."""

    def setting(*keys: str) -> object:
        value: object = checkpoint
        for key in keys:
            holder = vars(value) if isinstance(value, _Record) else value
            value = holder.get(key) if isinstance(holder, dict) else None
        return len(value) if isinstance(value, list) else value

    supported = {
        ("pyannote.audio", "specifications", "duration"): CHUNK_SAMPLES // SAMPLE_RATE,
        ("pyannote.audio", "specifications", "classes"): LOCAL_SPEAKERS,
        ("pyannote.audio", "specifications", "powerset_max_classes"): 2,
        ("hyper_parameters", "sample_rate"): SAMPLE_RATE,
        ("hyper_parameters", "sincnet", "stride"): 10,
    }
    for keys, wanted in supported.items():
        if setting(*keys) not in (None, wanted):
            raise InputError(
                f"{path}: its '{keys[-1]}' is {setting(*keys)}, and only {wanted} is supported. "
                f"{WANTED}"
            )
