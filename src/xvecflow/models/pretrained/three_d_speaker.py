"""3D-Speaker's CAM++, as a bare checkpoint or the folder that ModelScope or a hub gives."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from xvecflow.errors import InputError
from xvecflow.models.pretrained.published import KALDI_FBANK, Published

HUB_FILES = ("*.pt", "*.bin")


def files(path: Path) -> tuple[Path, ...] | None:
    if path.is_dir():
        found = [file for file in path.iterdir() if file.suffix in (".pt", ".bin")]
        return (found[0],) if len(found) == 1 else None
    return (path,) if path.suffix in (".pt", ".pth", ".bin", ".ckpt", ".safetensors") else None


def read(path: Path, features: Mapping[str, Any]) -> Published:
    from xvecflow.models.pretrained.checkpoints import read_tensors

    (checkpoint,) = files(path) or (path,)
    tensors = read_tensors(checkpoint)
    if "xvector.dense.linear.weight" not in tensors:
        raise InputError(f"{checkpoint}: is not a CAM++.")
    size = len(tensors["xvector.dense.linear.weight"])
    args = {"embedding_size": size, "pooling_epsilon": 1e-14}
    front_end = KALDI_FBANK.model_copy(update={"sample_scale": 1.0})
    return Published("campplus", args, front_end, checkpoint, tensors)
