"""Kaldi's file formats: tokens and arrays in binary or text, PLDA models, and ark/scp pairs."""

import math
import os
import re
import struct
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xvecflow.arrays import Float64s
from xvecflow.errors import InputError
from xvecflow.formats.atomic import atomic_path, write_bytes
from xvecflow.formats.keys import encode_key

BINARY_MARK = b"\0B"

_TOKEN = re.compile(rb"\s*([!-~]{1,200})(?:\s|\Z)")
_SPACE = re.compile(rb"\s*")
_ARRAY_TYPES = {b"FV ": ("<f4", 1), b"DV ": ("<f8", 1), b"FM ": ("<f4", 2), b"DM ": ("<f8", 2)}
_MAX_BYTES = 16 << 30
# The binary mark, the type "float vector", and the size in bytes of the length that follows.
_VECTOR_HEADER = b"\0BFV \x04"


def damaged_copy(path: Path, detail: str) -> InputError:
    return InputError(f"{path}: is truncated or damaged ({detail}). Copy it again.")


@dataclass(frozen=True)
class StoredArray:
    """An array in a Kaldi file. Its values are parsed on request, since parsing text is slow."""

    path: Path
    shape: tuple[int, ...]
    content: memoryview
    binary_type: str | None

    def values(self) -> NDArray[Any]:
        try:
            if self.binary_type:
                flat = np.frombuffer(self.content, self.binary_type)
            else:
                flat = np.array(bytes(self.content).split(), dtype=np.float64)
            values = flat.reshape(self.shape)
        except ValueError:
            raise damaged_copy(self.path, "an array is not a table of numbers") from None
        if not (abs(values) <= np.finfo(np.float32).max).all():
            raise InputError(
                f"{self.path}: holds numbers that are not finite. Copy it again or, if its "
                "training diverged, use an earlier one."
            )
        return values


# Kaldi stores a binary number's size but not its type, so it stays bytes until the type is known.
Value = StoredArray | bytes | str | int | float | bool | tuple[int, ...] | NDArray[Any]


class KaldiReader:
    """Reads one file in order. Sizes in the file are checked against its length before use."""

    def __init__(self, path: Path, what: str) -> None:
        self.path = path
        self._what = what
        self._content = _read(path)
        self.binary = self._content.startswith(BINARY_MARK)
        self._start = self._at = len(BINARY_MARK) * self.binary

    def error(self, expected: str) -> InputError:
        if self._at == self._start and len(self._content) > 16:
            return InputError(
                f"{self.path}: is not {self._what} in Kaldi's format. Check the file."
            )
        return damaged_copy(self.path, f"expected {expected} at byte {self._at:,}")

    def token(self) -> str:
        found = _TOKEN.match(self._content, self._at)
        if not found:
            raise self.error("a word")
        self._at = found.end()
        return found[1].decode()

    def expect(self, token: str) -> None:
        found = _TOKEN.match(self._content, self._at)
        if not found or found[1] != token.encode():
            raise self.error(token)
        self._at = found.end()

    def text_before(self, token: str) -> str:
        end = self._content.find(token.encode(), self._at)
        if end < 0:
            raise self.error(f"lines and then {token}")
        text, self._at = self._content[self._at : end], end
        return text.decode(errors="replace")

    def values(self) -> list[Value]:
        """Read the values up to the next <Token>."""
        values: list[Value] = []
        while (ahead := self._ahead())[:1] != b"<":
            if len(values) > 8:
                raise self.error("a <Token>")
            values.append(self._binary_value(ahead) if self.binary else self._text_value(ahead))
        return values

    def array(self, dimensions: int) -> NDArray[np.float64]:
        array = self._binary_array() if self.binary else self._text_array()
        values = array.values().astype(np.float64)
        if not self.binary and dimensions == 2:
            values = np.atleast_2d(values)
        if values.ndim != dimensions or not values.size:
            raise InputError(
                f"{self.path}: is not {self._what}, as it holds an array of shape "
                f"{list(values.shape)}. Check the file."
            )
        return values

    def _ahead(self) -> bytes:
        if not self.binary and (space := _SPACE.match(self._content, self._at)):
            self._at = space.end()
        return self._content[self._at : self._at + 3]

    def _take(self, count: int) -> memoryview:
        if not 0 <= count <= len(self._content) - self._at:
            raise self.error(f"{count:,} more bytes")
        self._at += count
        return memoryview(self._content)[self._at - count : self._at]

    def _binary_value(self, ahead: bytes) -> Value:
        if ahead[:1] in (b"\4", b"\x08"):
            return bytes(self._take(1 + ahead[0])[1:])
        if ahead[:2] in (b"T<", b"F<"):
            return bytes(self._take(1)).decode()
        return self._binary_array()

    def _text_value(self, ahead: bytes) -> Value:
        return self._text_array() if ahead[:1] == b"[" else self.token()

    def _binary_array(self) -> StoredArray:
        if self._ahead() not in _ARRAY_TYPES:
            raise self.error("numbers")
        binary_type, dimensions = _ARRAY_TYPES[bytes(self._take(3))]
        shape = tuple(struct.unpack("<xI", self._take(5))[0] for _ in range(dimensions))
        content = self._take(math.prod(shape) * np.dtype(binary_type).itemsize)
        return StoredArray(self.path, shape, content, binary_type)

    def _text_array(self) -> StoredArray:
        if self._ahead()[:1] != b"[":
            raise self.error("[")
        self._take(1)
        end = self._content.find(b"]", self._at)
        if end < 0:
            raise self.error("numbers and then ]")
        content = self._take(end - self._at)
        self._take(1)
        lines = bytes(content).split(b"\n")
        rows = [line for line in lines if line.strip()]
        columns = len(rows[0].split()) if rows else 0
        shape = (columns,) if len(lines) == 1 else (len(rows), columns)
        return StoredArray(self.path, shape, content, None)


def encode(*values: Value) -> bytes:
    """Encode values in Kaldi's binary format. A string is written as a token."""
    return b"".join(map(_encode, values))


def _encode(value: Value) -> bytes:
    if isinstance(value, str):
        return value.encode() + b" "
    if isinstance(value, bool):
        return b"T" if value else b"F"
    if isinstance(value, int | float):
        return struct.pack("<bi" if isinstance(value, int) else "<bf", 4, value)
    if isinstance(value, tuple):
        return encode(*value)
    if isinstance(value, bytes):
        return bytes([len(value)]) + value
    array = value.values() if isinstance(value, StoredArray) else value
    form = ("<f8" if array.dtype == np.float64 else "<f4", array.ndim)
    (mark,) = (mark for mark, known in _ARRAY_TYPES.items() if known == form)
    return mark + encode(*array.shape) + array.astype(form[0]).tobytes()


def _read(path: Path) -> bytes:
    try:
        if not path.is_file() or path.stat().st_size > _MAX_BYTES:
            raise InputError(f"{path}: is missing, or is not a model file. Check the path.")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}.") from None


def read_vector(path: Path) -> Float64s:
    return KaldiReader(path, "a vector").array(1)


def read_matrix(path: Path) -> Float64s:
    return KaldiReader(path, "an uncompressed matrix").array(2)


def read_plda(path: Path) -> tuple[Float64s, Float64s, Float64s]:
    """Return the mean, the transform and the between-speaker variances."""
    reader = KaldiReader(path, "a PLDA model")
    reader.expect("<Plda>")
    mean, transform, psi = reader.array(1), reader.array(2), reader.array(1)
    reader.expect("</Plda>")
    if transform.shape != (len(psi), len(mean)) or psi.min() < 0:
        raise damaged_copy(path, "its mean, transform and variances do not match")
    return mean, transform, psi


def write_array(path: Path, array: Float64s) -> None:
    write_bytes(path, BINARY_MARK + encode(array))


def write_plda(path: Path, mean: Float64s, transform: Float64s, psi: Float64s) -> None:
    write_bytes(path, BINARY_MARK + encode("<Plda>", mean, transform, psi, "</Plda>"))


def write_vectors(ark: Path, scp: Path, items: Iterable[tuple[str, NDArray[Any]]]) -> None:
    """Write (id, vector) pairs in the order given. The scp names the ark by its absolute path."""
    location = os.fsencode(ark.parent.resolve() / ark.name)
    if b"\n" in location:
        raise InputError(
            f"{str(ark)!r}: Kaldi's scp cannot name a path with a line break. Rename the folder."
        )
    # The ark is renamed into place first, so that the scp never exists without it.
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
