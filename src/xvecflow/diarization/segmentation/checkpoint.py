"""Reading a segmentation network from pyannote's checkpoint or our copy. Nothing in it is run."""

import pickle
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.torch_version import TorchVersion

from xvecflow.diarization.segmentation.activity import CHUNK_SAMPLES, LOCAL_SPEAKERS, SAMPLE_RATE
from xvecflow.diarization.segmentation.network import SegmentationNetwork
from xvecflow.diarization.segmentation.source import WANTED
from xvecflow.errors import InputError
from xvecflow.formats.arrays import read_arrays, write_arrays
from xvecflow.formats.versioned import Format

WEIGHTS_FORMAT = Format("segmentation-weights", 1)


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
        # No rule would make a system's copy again.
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
