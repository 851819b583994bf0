"""The checkpoints of one training run. The newest two are kept."""

import hashlib
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor

from xvecflow.formats.arrays import decode_arrays, encode_arrays
from xvecflow.formats.atomic import PARTIAL_SUFFIX, write_bytes
from xvecflow.formats.versioned import Format, read_stored
from xvecflow.models.weights import to_arrays, to_tensors
from xvecflow.training.ranks import Ranks

logger = logging.getLogger(__name__)

CHECKPOINT_FORMAT = Format("checkpoint", 1)

_CHECKPOINTS_KEPT = 2


class Checkpoints:
    """Only rank 0 touches the files, and only while it holds the folder's lock."""

    def __init__(self, folder: Path, key: str, ranks: Ranks) -> None:
        self.folder = folder
        self._key, self._ranks = key, ranks
        for abandoned in folder.glob(f".*{PARTIAL_SUFFIX}") if ranks.is_main else ():
            abandoned.unlink()

    def save(self, step: int, tensors: Mapping[str, Tensor], description: dict[str, Any]) -> None:
        described = description | {"key": self._key}
        content = encode_arrays(CHECKPOINT_FORMAT, to_arrays(tensors), described)
        write_bytes(self.folder / f"step-{step:010d}-{_checksum(content)}.safetensors", content)
        for old in self._newest_first()[_CHECKPOINTS_KEPT:]:
            old.unlink()

    def latest(self) -> tuple[dict[str, Tensor], dict[str, Any]] | None:
        """Return the newest usable checkpoint's tensors and description, on every rank."""
        content = self._ranks.broadcast(self._newest_usable() if self._ranks.is_main else b"")
        if not content:
            return None
        arrays, description = decode_arrays(self.folder, CHECKPOINT_FORMAT, content)
        return to_tensors(arrays), description

    def _newest_usable(self) -> bytes:
        for path in self._newest_first():
            content = read_stored(path)
            if not path.stem.endswith(_checksum(content)):
                _reject(path, "is damaged")
                continue
            _, description = decode_arrays(path, CHECKPOINT_FORMAT, content)
            if description["key"] == self._key:
                return content
            _reject(path, "comes from other settings")
        return b""

    def _newest_first(self) -> list[Path]:
        return sorted(self.folder.glob("step-*.safetensors"), reverse=True)


def add_prefix(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {prefix + name: each for name, each in tensors.items()}


def with_prefix(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return the tensors whose names start with `prefix`, with the prefix removed."""
    return {name[len(prefix) :]: each for name, each in tensors.items() if name.startswith(prefix)}


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]


def _reject(path: Path, cause: str) -> None:
    logger.warning("%s %s; going back to the checkpoint before it, if there is one.", path, cause)
    path.rename(path.with_suffix(".rejected"))
