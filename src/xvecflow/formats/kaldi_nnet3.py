"""Kaldi's raw nnet3 file: config lines that connect the nodes, followed by the components."""

import math
import struct
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from xvecflow.errors import InputError
from xvecflow.formats.atomic import write_bytes
from xvecflow.formats.kaldi_io import (
    BINARY_MARK,
    KaldiReader,
    StoredArray,
    Value,
    damaged_copy,
    encode,
)

Fields = Mapping[str, Value | None]
"""A component's fields, in the order in which Kaldi reads them. None is a token with no value."""


@dataclass(frozen=True)
class Component:
    path: Path
    name: str
    kind: str
    """The name of the type, without the suffix `Component`."""
    fields: Fields

    def integer(self, field: str, default: int | None = None) -> int:
        return int(self._scalar(field, default, {4: "<i"}))

    def number(self, field: str, default: float | None = None) -> float:
        """Return a field rounded as in Kaldi's text format, so that 0.1 is read back as 0.1."""
        return float(f"{self._scalar(field, default, {4: '<f', 8: '<d'}):.7g}")

    def flag(self, field: str) -> bool:
        return field in self.fields and self.fields[field] in ("T", None)

    def array(self, field: str, dimensions: int) -> StoredArray:
        value = self.fields.get(field)
        if not isinstance(value, StoredArray) or len(value.shape) != dimensions:
            raise self.fault(field)
        return value

    def fault(self, field: str) -> InputError:
        return damaged_copy(self.path, f"{self.name} has no valid <{field}>")

    def _scalar(self, field: str, default: float | None, layouts: dict[int, str]) -> float:
        value = self.fields.get(field, default)
        try:
            if isinstance(value, bytes):
                value = struct.unpack(layouts[len(value)], value)[0]
            if isinstance(value, str | int | float) and math.isfinite(float(value)):
                return float(value)
        except (KeyError, ValueError):
            pass
        raise self.fault(field)


def read_nnet3(path: Path, kinds: Collection[str]) -> tuple[str, dict[str, Component]]:
    """Return the config lines and the components, all of which must be of the given kinds."""
    reader = KaldiReader(path, "a raw nnet3 model")
    reader.expect("<Nnet3>")
    wiring = reader.text_before("<NumComponents>")
    reader.expect("<NumComponents>")
    reader.values()
    components = {}
    while (token := reader.token()) != "</Nnet3>":
        if token != "<ComponentName>":
            raise reader.error("<ComponentName>")
        name, opening = reader.token(), reader.token()
        if not (opening.startswith("<") and opening.endswith("Component>")):
            raise reader.error("a component")
        kind = opening[1:].removesuffix("Component>")
        if kind not in kinds:
            raise InputError(
                f"{path}: {name} is a {kind}Component, which cannot be imported. "
                "The components of Kaldi's TDNN and E-TDNN can; see docs/kaldi.md."
            )
        components[name] = Component(path, name, kind, _read_fields(reader, f"</{opening[1:]}"))
    return wiring, components


def write_nnet3(
    path: Path, wiring: list[str], components: Mapping[str, tuple[str, Fields]]
) -> None:
    """Write a binary model, given each component's kind and fields."""
    lines = "".join(f"{line}\n" for line in ["<Nnet3> ", *wiring, ""])
    values: list[Value] = ["<NumComponents>", len(components)]
    for name, (kind, fields) in components.items():
        values += ["<ComponentName>", name, f"<{kind}Component>"]
        for field, value in fields.items():
            values.append(f"<{field}>")
            if value is not None:
                values.append(value)
        values.append(f"</{kind}Component>")
    write_bytes(path, BINARY_MARK + lines.encode() + encode(*values, "</Nnet3>"))


def _read_fields(reader: KaldiReader, closing: str) -> Fields:
    fields: dict[str, Value | None] = {}
    while (token := reader.token()) != closing:
        if not (token.startswith("<") and token.endswith(">")) or token.startswith("</"):
            raise reader.error(closing)
        # Only options of Kaldi's optimiser have a second value.
        fields[token[1:-1]] = next(iter(reader.values()), None)
    return fields
