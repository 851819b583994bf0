"""Reading other toolkits' checkpoints as data, and fitting them to a network strictly."""

import pickle
import warnings
from collections.abc import Collection
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from xvecflow.errors import InputError
from xvecflow.models.modules.built_in import build_built_in
from xvecflow.models.pretrained.published import Published

_LFS_POINTER = b"version https://git-lfs"
# torch saves a zip archive, and before version 1.6 saved a pickle.
_TORCH_MARKS = (b"PK", b"\x80")


def read_tensors(path: Path) -> dict[str, Tensor]:
    """Read a state dict from a torch or safetensors file. Nothing in the file is run."""
    start = _first_bytes(path)
    if start.startswith(_LFS_POINTER):
        raise InputError(f"{path}: is a Git LFS pointer, not the weights. Run: git lfs pull")
    damaged = InputError(f"{path}: is truncated or no checkpoint. Download it again.")
    try:
        if path.suffix == ".safetensors":
            return safetensors.torch.load_file(path)
        with warnings.catch_warnings(action="ignore"):
            found = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        if not start.startswith(_TORCH_MARKS):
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


def load_published(published: Published) -> nn.Module:
    """Return the network with the checkpoint's weights, in evaluation mode."""
    tensors, path = published.tensors, published.checkpoint
    try:
        module: nn.Module = build_built_in(
            published.network, published.features.dim, published.args
        )
    except ValueError as error:
        raise InputError(f"{path}: its settings describe no network: {error}") from error
    own = module.state_dict()
    names = {published.name_in_checkpoint(name): name for name in own}
    fix = "Check that the checkpoint and its settings belong together."
    if missing := [name for name in names if name not in tensors]:
        raise InputError(f"{path}: lacks the tensor {_first_of(missing)}. {fix}")
    if spare := [name for name in tensors if name not in names]:
        raise InputError(f"{path}: has a spare tensor, {_first_of(spare)}. {fix}")
    for theirs, ours in names.items():
        if tensors[theirs].shape != own[ours].shape:
            raise InputError(
                f"{path}: the tensor '{theirs}' is {list(tensors[theirs].shape)}, and the network "
                f"needs {list(own[ours].shape)}. {fix}"
            )
        if not tensors[theirs].isfinite().all():
            raise InputError(
                f"{path}: the tensor '{theirs}' is not finite. Use another checkpoint."
            )
    module.load_state_dict({ours: tensors[theirs] for theirs, ours in names.items()})
    return module.eval()


def _first_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(len(_LFS_POINTER))
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}.") from error


def _first_of(names: Collection[str]) -> str:
    return f"'{next(iter(names))}'" + f" (and {len(names) - 1} more)" * (len(names) > 1)
