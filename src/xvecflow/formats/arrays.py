"""Named arrays with a JSON description, as a versioned safetensors file."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from xvecflow.formats.atomic import write_bytes
from xvecflow.formats.versioned import Format, damaged, read_stored

Arrays = dict[str, NDArray[Any]]

# One key, because safetensors writes several in no fixed order.
_METADATA_KEY = "xvecflow"


def encode_arrays(
    file_format: Format, arrays: Mapping[str, NDArray[Any]], description: dict[str, Any]
) -> bytes:
    # safetensors copies the raw buffer, so a transposed view would be saved scrambled.
    ordered = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    metadata = {_METADATA_KEY: json.dumps(file_format.stamp(description))}
    return safetensors.numpy.save(ordered, metadata)


def decode_arrays(path: Path, file_format: Format, blob: bytes) -> tuple[Arrays, dict[str, Any]]:
    try:
        arrays = safetensors.numpy.load(blob)
        header = json.loads(blob[8 : 8 + int.from_bytes(blob[:8], "little")])
        stamped = json.loads(header.get("__metadata__", {}).get(_METADATA_KEY, "null"))
    except (safetensors.SafetensorError, ValueError) as error:
        raise damaged(path, error) from error
    return arrays, file_format.check(path, stamped)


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
