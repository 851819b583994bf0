"""The interface of an import source: a file of this package that reads one toolkit's models.

To add a source, write a file with the three names of `ImportSource`, and list it in
`registry.SOURCES`. It must import torch only inside `read`. `wespeaker.py` is a typical example.
"""

import pickle
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from xvecflow.config.features import FeatureSettings, VadSettings
from xvecflow.errors import InputError

_LFS_POINTER = b"version https://git-lfs"
# torch saves a zip archive, and before version 1.6 saved a pickle.
_TORCH_MARKS = (b"PK", b"\x80")

WHOLE_UTTERANCE = FeatureSettings(
    cmn="utterance", vad=VadSettings(enabled=False, kind="silero", in_diarization=True)
)
"""Toolkits other than Kaldi use no VAD, and subtract the mean of the whole utterance."""

KALDI_FBANK = FeatureSettings(
    **WHOLE_UTTERANCE.changed(), kind="fbank", num_mel_bins=80, high_freq=0, snip_edges=True
)
"""`compute-fbank-feats` with 80 bins and no dither. Each toolkit changes a few settings."""


def _same_name(name: str) -> str:
    return name


@dataclass(frozen=True)
class Published:
    """A published model, translated into one of the built-in networks and its weights."""

    network: str
    """The network's name in `modules.built_in.BUILT_IN`."""
    args: Mapping[str, Any]
    """The network's arguments. They must be serialisable as JSON."""
    features: FeatureSettings
    checkpoint: Path
    """The file that error messages about the tensors name."""
    tensors: Mapping[str, Any]
    """The network's torch tensors, under the checkpoint's names and without its classifier."""
    name_in_checkpoint: Callable[[str], str] = _same_name
    """Maps a key of the built-in network's state dict to a key of `tensors`."""
    warnings: tuple[str, ...] = ()


class ImportSource(Protocol):
    """What the file of an import source defines, at its top level."""

    HUB_FILES: tuple[str, ...]
    """Shell patterns for the files to download from a repository on the Hugging Face hub."""

    def files(self, path: Path) -> tuple[Path, ...] | None:
        """Return all the files of the model at `path`, or None if it is not this toolkit's."""

    def read(self, path: Path, features: Mapping[str, Any]) -> Published:
        """Read the model. `features` is what the user gave, for a model that does not say."""


def refuse_lfs_pointer(path: Path) -> None:
    """Raise an error if a model's file is the stub that `git clone` leaves without Git LFS."""
    if first_bytes(path) == _LFS_POINTER:
        raise InputError(f"{path}: is a Git LFS pointer, not the model. Run: git lfs pull")


def first_bytes(path: Path) -> bytes:
    """Return enough of a file's start to tell its format."""
    try:
        with path.open("rb") as file:
            return file.read(len(_LFS_POINTER))
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}. Check the path.") from error


def read_tensors(path: Path) -> dict[str, Any]:
    """Read a state dict from a torch or safetensors file. Nothing in the file is run."""
    import safetensors.torch
    import torch

    refuse_lfs_pointer(path)
    damaged = InputError(f"{path}: is truncated or no checkpoint. Download it again.")
    try:
        if path.suffix == ".safetensors":
            return safetensors.torch.load_file(path)
        with warnings.catch_warnings(action="ignore"):
            found = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        if not first_bytes(path).startswith(_TORCH_MARKS):
            raise damaged from error
        raise InputError(
            f"{path}: is not a plain checkpoint of tensors, and is not loaded, since a pickle of "
            "anything else can run code. Use a file that holds only the state dict."
        ) from error
    # A damaged file fails in many ways, deep inside the unpickler.
    except Exception as error:
        raise damaged from error
    if isinstance(found, dict) and isinstance(found.get("state_dict"), dict):
        found = found["state_dict"]
    if not (isinstance(found, dict) and found and all(map(torch.is_tensor, found.values()))):
        raise InputError(f"{path}: holds no state dict. Use a file of named tensors.")
    # DistributedDataParallel's prefix.
    return {str(name).removeprefix("module."): tensor for name, tensor in found.items()}
