"""Reading x-vectors that are stored by id, one at a time: Kaldi's ark or scp, or .npy with .ids."""

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack
from io import BufferedReader
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xvecflow.errors import InputError
from xvecflow.formats.kaldi_io import BINARY_MARK, damaged_copy
from xvecflow.formats.keys import decode_key
from xvecflow.formats.text import read_text

Vectors = Iterator[tuple[str, NDArray[Any]]]

_TYPES: dict[bytes, np.dtype[Any]] = {b"FV \4": np.dtype("<f4"), b"DV \4": np.dtype("<f8")}
_MAX_VALUES, _MAX_KEY_BYTES = 1 << 16, 1 << 12
_SCP_LINE = re.compile(r"\s*(\S+)\s+(.+):(\d{1,18})\s*")
_ROWS_PER_READ = 4096


def read_vectors(path: Path) -> Vectors:
    """Yield each id and its vector. Commands and ranges in an scp are refused."""
    readers = {".ark": _read_ark, ".scp": _read_scp, ".npy": _read_npy}
    if path.suffix not in readers or not path.is_file():
        raise InputError(
            f"{path}: is not a file of x-vectors. Name an .scp, .ark or .npy file, such as one "
            "from results/xvectors or from 'xvecflow embed -o'."
        )
    return readers[path.suffix](path)


def _read_ark(path: Path) -> Vectors:
    with path.open("rb") as file:
        while key := _key(file, path):
            yield decode_key(os.fsdecode(key)), _vector(file, path)


def _key(file: BufferedReader, path: Path) -> bytes:
    """Read up to and including the space after the next key. Return nothing at the file's end."""
    key = b""
    while (ahead := file.peek(1)[:256]) and len(key) < _MAX_KEY_BYTES:
        key = (key + file.read(ahead.find(b" ") + 1 or len(ahead))).lstrip()
        if key.endswith(b" "):
            return key[:-1]
    if key:
        raise damaged_copy(path, f"no id before byte {file.tell():,}")
    return key


def _vector(file: BufferedReader, path: Path) -> NDArray[Any]:
    try:
        if file.peek(1)[:1] != BINARY_MARK[:1]:
            first, *values, last = file.readline(32 * _MAX_VALUES).split()
            if (first, last) == (b"[", b"]"):
                return np.array(values, dtype=np.float64)
        elif (header := file.read(10))[2:6] in _TYPES:
            kind, size = _TYPES[header[2:6]], int.from_bytes(header[6:], "little")
            if 0 < size <= _MAX_VALUES:
                return np.frombuffer(file.read(size * kind.itemsize), kind, size)
    except ValueError:
        pass
    raise InputError(
        f"{path}: has no whole vector before byte {file.tell():,}. Name a table of x-vectors, not "
        "of features, and copy it again if it was cut short."
    )


def _read_scp(path: Path) -> Vectors:
    with ExitStack() as stack:
        opened = None
        for number, line in enumerate(read_text(path).split("\n"), 1):
            if not line.strip():
                continue
            if not (found := _SCP_LINE.fullmatch(line)):
                raise InputError(
                    f"{path}, line {number}: is not like 'id xvector.ark:17'. Name the ark instead."
                )
            if found[2] != opened:
                stack.close()
                if not (ark := Path(opened := found[2])).is_file():
                    raise InputError(
                        f"{path}, line {number}: {ark} is missing. If it has moved, name the ark."
                    )
                file = stack.enter_context(ark.open("rb"))
            file.seek(int(found[3]))
            yield decode_key(found[1]), _vector(file, ark)


def _read_npy(path: Path) -> Vectors:
    if not (index := path.with_suffix(".ids")).is_file():
        raise InputError(f"{index}: is missing. It should have the id of each row of {path.name}.")
    ids = [decode_key(line.strip()) for line in read_text(index).split("\n") if line.strip()]

    def mapped() -> NDArray[Any]:
        try:
            matrix: NDArray[Any] = np.lib.format.open_memmap(path, "r")
        except (ValueError, EOFError) as error:
            raise damaged_copy(path, "not a NumPy matrix of numbers") from error
        return matrix

    shape, kind = mapped().shape, mapped().dtype
    if len(shape) != 2 or shape[0] != len(ids) or kind.kind != "f":
        raise InputError(
            f"{path}: should have a row of floats for each of the {len(ids):,} ids in "
            f"{index.name}, but is {list(shape)} of {kind}. Write both files again."
        )
    for start in range(0, len(ids), _ROWS_PER_READ):
        rows = slice(start, start + _ROWS_PER_READ)
        # Mapped anew each time, so that the pages already read do not count as our memory.
        yield from zip(ids[rows], np.array(mapped()[rows]), strict=True)
