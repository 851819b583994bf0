"""Archives that hold their examples' bytes, for file systems on which random reads are slow.

A packed archive is a line of JSON, and then a record of fixed size per example, in the index's
order: the scale of the example's utterance, and its rows, both as the feature store has them.
"""

import json
import os
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from xvecflow.errors import InputError
from xvecflow.formats.atomic import atomic_path
from xvecflow.formats.versioned import Format

PACKED_FORMAT = Format("egs-packed", 1)

_HEADER_BYTES = 128


def record_type(length: int, dim: int) -> np.dtype[np.void]:
    return np.dtype([("scales", "<f4", (2, dim)), ("levels", "u1", (length, dim))])


def write_packed(path: Path, records: NDArray[np.void]) -> None:
    length, dim = records.dtype["levels"].shape
    header = json.dumps(PACKED_FORMAT.stamp({"shape": [len(records), length, dim]}))
    with atomic_path(path) as scratch, scratch.open("wb") as file:
        file.write(header.encode().ljust(_HEADER_BYTES - 1) + b"\n")
        file.write(records.view(np.uint8).data)


class PackedArchive:
    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            with path.open("rb") as file:
                header = PACKED_FORMAT.check(path, json.loads(file.read(_HEADER_BYTES)))
                size = file.seek(0, os.SEEK_END)
        except (OSError, ValueError) as error:
            raise self._damaged() from error
        count, length, dim = header["shape"]
        self._record = record_type(length, dim)
        if size != _HEADER_BYTES + count * self._record.itemsize:
            raise self._damaged()

    def read(self, first: int, count: int) -> NDArray[np.void]:
        offset = _HEADER_BYTES + first * self._record.itemsize
        records = np.fromfile(self._path, self._record, count, offset=offset)
        if len(records) != count:
            raise self._damaged()
        return records

    def _damaged(self) -> InputError:
        return InputError(
            f"{self._path}: is missing, truncated or damaged. "
            f"Delete the folder {self._path.parent} and repeat the command."
        )
