"""The `NetworkSpec` of a torch module: how to build it, and what probing it found."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field

from xvecflow.config.base import Settings
from xvecflow.config.model_card import CODE, MODULE
from xvecflow.config.validation import validate
from xvecflow.formats.atomic import copy_file
from xvecflow.formats.digests import file_digest
from xvecflow.formats.versioned import Format, read_json, write_json
from xvecflow.models.extract_config import LAYER_NAME
from xvecflow.models.modules.built_in import BUILT_IN
from xvecflow.models.spec import LayerRow, NetworkSpec

MODULE_FORMAT = Format("network", 1)

_MAX_ROWS = 60


class Definition(Settings):
    """Everything that is needed to build a module."""

    network: str
    """A built-in name, or `package.module:Class`. The module is in code/, or else installed."""
    args: dict[str, Any] = Field(default_factory=dict)
    feature_dim: int = Field(ge=1)
    waveform: bool = False
    installed: str | None = None
    """The checksum of an installed module's file."""


class ProbedLayer(Settings):
    name: str = Field(pattern=f"^{LAYER_NAME.pattern}$")
    level: Literal["frame", "segment", "unfit"]
    """`unfit` means that it does not run exactly once, or gives no row for each utterance."""
    size: int = 0
    parameters: int = 0


class Probe(Settings):
    """What running the module on sample batches showed."""

    layers: tuple[ProbedLayer, ...] = Field(min_length=1)
    """Its submodules, in the order in which they finish. The last is the module as a whole."""
    multiply_adds: int
    values_per_frame: int
    min_frames: int = Field(ge=1)
    max_frames: int | None = Field(None, ge=1)


class _Stored(Settings):
    definition: Definition
    probe: Probe


@dataclass(frozen=True, kw_only=True)
class ModuleSpec(NetworkSpec):
    file_name = MODULE

    definition: Definition
    probe: Probe
    folder: Path | None
    """Where it was read from. The user's Python files are in code/ there."""
    folder_of_job: Path | None = None
    """Where a training job will find it, if not in `folder`."""

    @classmethod
    def of(cls, definition: Definition, probe: Probe, origin: str, folder: Path | None) -> Self:
        whole, layers = probe.layers[-1], probe.layers
        return cls(
            definition=definition,
            probe=probe,
            folder=folder,
            origin=origin,
            feature_dim=definition.feature_dim,
            classes=0,
            classifier_input=whole.size,
            embedding_layers={each.name: each.size for each in layers if each.level == "segment"},
            default_layer=whole.name,
            parts=tuple(each.name for each in layers[:-1] if each.parameters),
            parameters=whole.parameters,
            multiply_adds=probe.multiply_adds,
            values_per_frame=probe.values_per_frame,
            min_frames=probe.min_frames,
            max_frames=probe.max_frames,
        )

    @classmethod
    def read(cls, folder: Path, origin: str | None = None) -> Self:
        path = folder / MODULE
        stored = validate(_Stored, read_json(path, MODULE_FORMAT), str(path))
        return cls.of(stored.definition, stored.probe, origin or str(path), folder)

    @property
    def code_files(self) -> dict[str, Path]:
        return python_files(self.folder / CODE) if self.folder else {}

    @property
    def foreign_code(self) -> str | None:
        if self.definition.network in BUILT_IN:
            return None
        return f"in {CODE}/" if self.code_files else f"the installed {self.definition.network}"

    def canonical(self) -> str:
        code = {name: file_digest(path) for name, path in self.code_files.items()}
        return json.dumps([self.definition.changed(), code], sort_keys=True)

    def with_classes(self, classes: int) -> Self:
        added = (classes - self.classes) * (self.classifier_input + 1)
        return replace(self, classes=classes, parameters=self.parameters + added)

    def as_initial(self, origin: str, folder: Path) -> Self:
        return replace(self.with_classes(0), origin=origin, folder_of_job=folder)

    def find(self, name: str) -> str | None:
        return name if any(each.name == name for each in self.probe.layers) else None

    def size_of(self, layer: str) -> int:
        return self.embedding_layers[layer]

    def rows(self, chosen: str) -> list[LayerRow]:
        """Large networks have hundreds of submodules, so the deepest are left out."""
        shown = [each for each in self.probe.layers if each.level != "unfit" or each.parameters]
        by_name = {each.name: each for each in self.probe.layers}
        while len(shown) > _MAX_ROWS and (depth := max(each.name.count(".") for each in shown)):
            shown = [each for each in shown if each.name.count(".") < depth]
        return [
            LayerRow(
                name=each.name,
                size=each.size,
                parameters=each.parameters,
                pooled=each.level == "segment",
                context=None,
                sees_all=each.level == "segment",
                stride=1,
                extractable=each.level == "segment",
                chosen=each.name == chosen,
            )
            for each in self.probe.layers
            if (each in shown or each.name == chosen) and each is by_name[each.name]
        ]

    def save(self, folder: Path) -> None:
        for name, path in self.code_files.items():
            copy_file(path, folder / CODE / name)
        stored = _Stored(definition=self.definition, probe=self.probe)
        write_json(folder / MODULE, MODULE_FORMAT, stored.changed())

    def training_flags(self) -> dict[str, object]:
        return {"xconfig": "", "module": self.folder_of_job or self.folder}

    def _why_not_extractable(self, layer: str) -> str:
        if layer in self.embedding_layers:
            return ""
        if any(each.name == layer and each.level == "frame" for each in self.probe.layers):
            return self._frame_level(layer)
        return (
            f"'{layer}' gives no x-vector: a submodule of {self.origin} must run exactly once, "
            "and return a tensor with a row for each utterance."
        )


def python_files(folder: Path) -> dict[str, Path]:
    return {path.relative_to(folder).as_posix(): path for path in sorted(folder.rglob("*.py"))}
