"""Building an ONNX graph in memory, and running it with onnxruntime.

The few messages of onnx.proto are encoded here, since the onnx package takes longer to import than
a network takes to build.
"""

import struct
from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from xvecflow.arrays import Float32s
from xvecflow.onnx_sessions import cpu_session

FEATURES = "features"

_IR_VERSION, _OPSETS = 8, {"": 18, "com.microsoft": 1, "com.microsoft.nchwc": 1}
_ELEMENT_TYPES: dict[type[np.generic], int] = {
    np.float32: 1,
    np.uint8: 2,
    np.int8: 3,
    np.int32: 6,
    np.int64: 7,
}
# In bytes. Larger weights are passed as inputs, which onnxruntime reads in place.
_LARGEST_COPIED = 1 << 16
_CACHE_LINE = 64

Attribute = int | float | str | tuple[int, ...]


class Graph:
    """Operators on one utterance, whose [frames, dim] features are the value `FEATURES`."""

    def __init__(self) -> None:
        self._fields = [_value_info(11, FEATURES)]
        self._arrays: dict[str, Float32s] = {}
        self._integers: dict[tuple[int, ...], str] = {}

    def add(self, operator: str, *inputs: str, **attributes: Attribute) -> str:
        """Add an operator, which may be written as domain.Name, and return its output."""
        (domain, _, name), output = operator.rpartition("."), self._new_name()
        node = [*(_field(1, each) for each in inputs), _field(2, output), _field(4, name)]
        node += [_attribute(*each) for each in attributes.items()]
        self._fields.append(_field(1, b"".join([*node, _field(7, domain)])))
        return output

    def constant(self, values: ArrayLike, dtype: type[np.generic] = np.float32) -> str:
        name, array = self._new_name(), np.asarray(values, dtype)
        if array.nbytes > _LARGEST_COPIED and dtype is np.float32:
            self._arrays[name] = _aligned(array)
            self._fields.append(_value_info(11, name))
        else:
            shape = b"".join(_field(1, size) for size in array.shape)
            header = shape + _field(2, _ELEMENT_TYPES[dtype]) + _field(8, name)
            self._fields.append(_field(5, header + _field(9, array.tobytes())))
        return name

    def integers(self, *values: int) -> str:
        if values not in self._integers:
            self._integers[values] = self.constant(values, np.int64)
        return self._integers[values]

    def reshape(self, value: str, *shape: int) -> str:
        return self.add("Reshape", value, self.integers(*shape))

    def compile(self, outputs: Sequence[str], threads: int) -> Callable[[Float32s], list[Float32s]]:
        """Return a function from features to the outputs, which threads may call at once."""
        names = [self.add("Identity", each) for each in outputs]
        # Between calls, waiting threads would take the cores that compute the next features.
        entries = {"session.force_spinning_stop": "1"}
        session = cpu_session(self._model(names), threads, entries, as_written=True)
        arrays = self._arrays

        def run(features: Float32s) -> list[Float32s]:
            found: list[Float32s] = session.run(names, {FEATURES: features, **arrays})
            return found

        return run

    def _model(self, outputs: Sequence[str]) -> bytes:
        fields = [*self._fields, _field(2, "network")]
        fields += [_value_info(12, name) for name in outputs]
        opsets = [_field(8, _field(1, name) + _field(2, each)) for name, each in _OPSETS.items()]
        graph_header = _varint(7 << 3 | 2) + _varint(sum(map(len, fields)))
        return b"".join([_field(1, _IR_VERSION), *opsets, graph_header, *fields])

    def _new_name(self) -> str:
        return f"v{len(self._fields)}"


def _aligned(array: Float32s) -> Float32s:
    memory = np.empty(array.nbytes + _CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE
    copy = memory[start : start + array.nbytes].view(np.float32).reshape(array.shape)
    copy[...] = array
    return copy


def _value_info(number: int, name: str) -> bytes:
    """Declare an input or an output of floats, in any shape."""
    return _field(
        number, _field(1, name) + _field(2, _field(1, _field(1, _ELEMENT_TYPES[np.float32])))
    )


@lru_cache(256, typed=True)
def _attribute(name: str, value: Attribute) -> bytes:
    if isinstance(value, float):
        kind, content = 1, _varint(2 << 3 | 5) + struct.pack("<f", value)
    elif isinstance(value, int):
        kind, content = 2, _field(3, value)
    elif isinstance(value, str):
        kind, content = 3, _field(4, value)
    else:
        kind, content = 7, b"".join(_field(8, each) for each in value)
    return _field(5, _field(1, name) + content + _field(20, kind))


def _field(number: int, value: int | str | bytes) -> bytes:
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value % 2**64)
    content = value.encode() if isinstance(value, str) else value
    return _varint(number << 3 | 2) + _varint(len(content)) + content


@lru_cache(4096)
def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)
