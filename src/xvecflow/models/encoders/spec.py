"""The `NetworkSpec` of a pretrained encoder with a network, its head, behind it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

from xvecflow.config.model_card import ENCODER
from xvecflow.config.validation import validate
from xvecflow.formats.versioned import Format, read_json, write_json
from xvecflow.models.encoders.description import Encoder
from xvecflow.models.spec import LayerRow, NetworkSpec

ENCODER_FORMAT = Format("encoder", 1)

# Activations of a transformer layer for a frame, in multiples of its size.
_VALUES_PER_LAYER = 16


@dataclass(frozen=True, kw_only=True)
class EncoderSpec(NetworkSpec):
    """It takes rows of samples. Its layers and parts are those of the head."""

    encoder: Encoder
    head: NetworkSpec
    source: Path | None
    """The folder of the published weights, unless a trained model has them already."""

    @classmethod
    def of(cls, encoder: Encoder, head: NetworkSpec, source: Path | None = None) -> Self:
        weights, work = encoder.cost()
        values = {each.name: getattr(head, each.name) for each in fields(NetworkSpec)}
        values["feature_dim"] = encoder.frame_samples
        values["parameters"] += weights
        values["multiply_adds"] += work
        values["values_per_frame"] += _VALUES_PER_LAYER * encoder.depth * encoder.size
        return cls(encoder=encoder, head=head, source=source, **values)

    @property
    def file_name(self) -> str:  # type: ignore[override]
        return self.head.file_name

    @property
    def foreign_code(self) -> str | None:
        return self.head.foreign_code

    def canonical(self) -> str:
        return json.dumps([self.encoder.changed(), self.head.canonical()], sort_keys=True)

    def with_classes(self, classes: int) -> Self:
        return self.of(self.encoder, self.head.with_classes(classes), self.source)

    def as_initial(self, origin: str, folder: Path) -> Self:
        return self.of(self.encoder, self.head.as_initial(origin, folder))

    def find(self, name: str) -> str | None:
        return self.head.find(name)

    def size_of(self, layer: str) -> int:
        return self.head.size_of(layer)

    def rows(self, chosen: str) -> list[LayerRow]:
        own = LayerRow(
            name=f"({self.encoder.model_type})",
            size=self.head.feature_dim,
            parameters=self.parameters - self.head.parameters,
            pooled=False,
            context=None,
            sees_all=True,
            stride=1,
            extractable=False,
            chosen=False,
        )
        return [own, *self.head.rows(chosen)]

    def save(self, folder: Path) -> None:
        self.head.save(folder)
        write_json(folder / ENCODER, ENCODER_FORMAT, self.encoder.changed())

    def training_flags(self) -> dict[str, object]:
        own = {"encoder": self.encoder, "encoder_source": self.source}
        return self.head.training_flags() | own

    def _why_not_extractable(self, layer: str) -> str:
        return self.head._why_not_extractable(layer)


def head_input(encoder: Encoder, network: str, args: Mapping[str, Any]) -> tuple[int, Any]:
    """Return a head's feature size and arguments. `mhfa` gets two sums of the layers."""
    if network == "mhfa" and args.get("separate_keys", True):
        return 2 * encoder.size, {**args, "separate_keys": True}
    return encoder.size, args


def read_encoder(folder: Path) -> Encoder:
    path = folder / ENCODER
    return validate(Encoder, read_json(path, ENCODER_FORMAT), str(path))
