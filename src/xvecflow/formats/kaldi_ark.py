"""Kaldi's binary archive of vectors, and the script file that indexes it."""

import os
import struct
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xvecflow.errors import InputError
from xvecflow.formats.atomic import atomic_path
from xvecflow.formats.keys import encode_key

# The binary mark, the type "float vector", and the size in bytes of the length that follows.
_VECTOR_HEADER = b"\0BFV \x04"


def write_vectors(ark: Path, scp: Path, items: Iterable[tuple[str, NDArray[Any]]]) -> None:
    """Write (id, vector) pairs in the order given. The scp names the ark by its absolute path."""
    location = os.fsencode(ark.parent.resolve() / ark.name)
    if b"\n" in location:
        raise InputError(
            f"{str(ark)!r}: Kaldi's scp cannot name a path with a line break. Rename the folder."
        )
    # The ark is put in place first, so that an scp never stands without it.
    with (
        atomic_path(scp) as scp_scratch,
        scp_scratch.open("wb") as index,
        atomic_path(ark) as ark_scratch,
        ark_scratch.open("wb") as archive,
    ):
        offset = 0
        for name, vector in items:
            key = encode_key(name).encode("utf-8", "surrogateescape")
            offset += archive.write(key + b" ")
            index.write(b"%s %s:%d\n" % (key, location, offset))
            offset += archive.write(_encode_vector(vector))
        index.flush()
        archive.flush()
        # An earlier scp's offsets would point into the middle of the new vectors.
        scp.unlink(missing_ok=True)


def _encode_vector(vector: NDArray[Any]) -> bytes:
    if vector.ndim != 1:
        raise ValueError(f"Expected a vector, not an array of shape {vector.shape}.")
    return _VECTOR_HEADER + struct.pack("<i", len(vector)) + np.asarray(vector, "<f4").tobytes()
