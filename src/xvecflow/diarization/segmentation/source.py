"""Finding a segmentation model's file, and checking it without torch in this process."""

import os
import re
from pathlib import Path

from xvecflow.config.pretrained import initial_folder, is_on_hub
from xvecflow.errors import InputError
from xvecflow.formats.atomic import write_text
from xvecflow.formats.digests import file_digest
from xvecflow.models.torch_process import call_in_subprocess

STORED_WEIGHTS, STORED_ONNX = "segmentation.safetensors", "segmentation.onnx"
"""The names of our copy, as a system folder holds it."""
WANTED = "Name a model such as hf://pyannote/segmentation-3.0, its folder, or its ONNX file."

# The file names that xvecflow, pyannote, sherpa-onnx and onnx-community use.
_NAMES = (STORED_WEIGHTS, STORED_ONNX, "pytorch_model.bin", "model.onnx", "onnx/model.onnx")
_CHECK = "xvecflow.diarization.segmentation.segmenter:load_segmenter"


def locate_segmentation(source: str | Path, commit: str | None = None) -> tuple[Path, str | None]:
    """Return the model's one file, and for a model on the hub the commit that it is of."""
    if is_on_hub(source):
        path, commit = _download(re.sub("^hf:/+", "hf://", str(source)), commit)
    else:
        path, commit = initial_folder(str(source)), None
    if not os.path.exists(path):  # noqa: PTH110 (never raises)
        raise InputError(f"{source}: no such file or folder. {WANTED}")
    for file in (path, *(path / name for name in _NAMES)):
        if os.path.isfile(file):  # noqa: PTH113 (never raises)
            return file, commit
    raise InputError(f"{source}: has no pytorch_model.bin and no model.onnx. {WANTED}")


def stored_name(file: Path) -> str:
    return STORED_ONNX if file.suffix.lower() == ".onnx" else STORED_WEIGHTS


def stored_segmentation(system_folder: Path) -> Path | None:
    """Return the copy of a segmentation model that a system carries, if it has one."""
    copies = (system_folder / name for name in (STORED_WEIGHTS, STORED_ONNX))
    return next((each for each in copies if each.is_file()), None)


def check_segmentation(file: Path, cache: Path) -> str:
    """Load the model in another process, unless that was done before. Return its content's hash."""
    try:
        content = file_digest(file)
    except OSError as error:
        raise InputError(f"{file}: cannot be read: {error.strerror}. Check the path.") from error
    if not (passed := cache / f"{content}-{stored_name(file)}.checked").exists():
        call_in_subprocess(_CHECK, str(file), source=str(file), device="cpu")
        write_text(passed, "")
    return content


def _download(address: str, commit: str | None) -> tuple[Path, str]:
    from xvecflow.models.pretrained import hub

    try:
        return hub.download(address, _NAMES, commit)
    except InputError as error:
        # The hub module's message would advise naming a speaker model instead.
        if "holds no model" in str(error):
            raise InputError(f"{address}: holds no segmentation model. {WANTED}") from error
        raise
