"""Presets (named sets of defaults), and the file that pins them for a working directory."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from xvecflow.config.gpu import uses_gpu
from xvecflow.config.yaml_files import read_yaml
from xvecflow.formats.atomic import write_text
from xvecflow.formats.versioned import Format, damaged

PIN_FORMAT = Format("pinned-presets", 1)

_PIN_HEADER = """\
# The defaults that this working directory started with, under the preset that was asked for.
# Your config overrides them. Delete this file to take the installed release's defaults.
"""


@dataclass(frozen=True)
class Preset:
    requested: str
    name: str
    values: dict[str, Any]


def choose_preset(requested: str, device: str, folder: Path, pin: Path) -> Preset:
    pinned = _read_pin(pin).get(requested)
    if pinned is not None:
        if not isinstance(pinned, dict) or not isinstance(pinned.get("values"), dict):
            raise damaged(pin, f"'{requested}' has no values")
        return Preset(requested, str(pinned.get("preset", requested)), pinned["values"])
    name = requested
    if requested == "auto":
        name = "full" if uses_gpu(device) else "small"
    return Preset(requested, name, read_yaml(folder / f"{name}.yaml"))


def pin_preset(preset: Preset, pin: Path) -> None:
    pinned = _read_pin(pin)
    if preset.requested not in pinned:
        pinned[preset.requested] = {"preset": preset.name, "values": preset.values}
        write_text(pin, _PIN_HEADER + yaml.safe_dump(PIN_FORMAT.stamp(pinned), sort_keys=False))


def is_pinned(preset: Preset, pin: Path) -> bool:
    return preset.requested in _read_pin(pin)


def _read_pin(pin: Path) -> dict[str, Any]:
    return PIN_FORMAT.check(pin, read_yaml(pin)) if pin.exists() else {}
