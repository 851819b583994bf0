"""Named arrays with a JSON description, as a versioned safetensors file with a checksum."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from xvecflow.formats.atomic import write_bytes
from xvecflow.formats.versioned import (
    CHECKSUM_DIFFERS,
    CHECKSUM_KEY,
    Format,
    damaged,
    json_checksum,
    read_stored,
    take_checksum,
)

Arrays = dict[str, NDArray[Any]]

# One key, because safetensors writes several in no fixed order.
_METADATA_KEY = "xvecflow"
# The limit that safetensors sets.
_MAX_HEADER_BYTES = 100_000_000


def encode_arrays(
    file_format: Format, arrays: Mapping[str, NDArray[Any]], description: dict[str, Any]
) -> bytes:
    # safetensors copies the raw buffer, so a transposed view would be saved scrambled.
    ordered = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    stamped = file_format.stamp(description)
    stamped[CHECKSUM_KEY] = _checksum(ordered, stamped)
    return safetensors.numpy.save(ordered, {_METADATA_KEY: json.dumps(stamped)})


def decode_arrays(path: Path, file_format: Format, blob: bytes) -> tuple[Arrays, dict[str, Any]]:
    try:
        arrays = safetensors.numpy.load(blob)
        stamped = _description(blob[8 : 8 + int.from_bytes(blob[:8], "little")])
        if (stored := take_checksum(stamped)) and stored != _checksum(arrays, stamped):
            raise ValueError(CHECKSUM_DIFFERS)
    except (safetensors.SafetensorError, ValueError) as error:
        raise damaged(path, error) from error
    return arrays, file_format.check(path, stamped)


def has_checksum(path: Path) -> bool:
    """Whether a file holds a checksum, going by its header alone."""
    try:
        with path.open("rb") as file:
            length = min(int.from_bytes(file.read(8), "little"), _MAX_HEADER_BYTES)
            return take_checksum(_description(file.read(length))) is not None
    except (OSError, ValueError, AttributeError, TypeError):
        return False


def _description(header: bytes) -> object:
    return json.loads(json.loads(header).get("__metadata__", {}).get(_METADATA_KEY, "null"))


def _checksum(arrays: Arrays, stamped: object) -> str:
    """Cover the content and not the file's bytes, whose layout is up to safetensors."""
    names = sorted(arrays)
    kinds = [(name, arrays[name].dtype.name, arrays[name].shape) for name in names]
    checksum = json_checksum([stamped, kinds])
    for name in names:
        checksum = zlib.crc32(arrays[name].reshape(-1).view(np.uint8).data, checksum)
    return f"{checksum:08x}"


def write_arrays(
    path: Path,
    file_format: Format,
    arrays: Mapping[str, NDArray[Any]],
    description: dict[str, Any] | None = None,
) -> None:
    write_bytes(path, encode_arrays(file_format, arrays, description or {}))


def read_arrays(path: Path, file_format: Format) -> tuple[Arrays, dict[str, Any]]:
    return decode_arrays(path, file_format, read_stored(path))


def pack_strings(strings: list[str]) -> NDArray[np.uint8]:
    """Store strings in an array, since a safetensors header is too small for millions of ids."""
    return np.frombuffer(json.dumps(strings).encode(), dtype=np.uint8)


def unpack_strings(packed: NDArray[np.uint8]) -> list[str]:
    strings: list[str] = json.loads(packed.tobytes())
    return strings
