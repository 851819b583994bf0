"""What a model to import holds, found without torch."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from xvecflow.backend.backend import Backend
from xvecflow.backend.cosine import Cosine
from xvecflow.backend.scorer import kind_of
from xvecflow.config.features import FeatureSettings
from xvecflow.config.model_card import ModelCard
from xvecflow.errors import InputError
from xvecflow.formats.digests import digest, file_digest
from xvecflow.formats.kaldi_nnet3 import Component
from xvecflow.formats.text import read_text
from xvecflow.models.extract_config import parse_extract_config
from xvecflow.models.spec import NetworkSpec

EXTRACT_CONFIG = "extract.config"
BACKEND = "backend.safetensors"
SMALL_FILE = 1 << 20


@dataclass(frozen=True)
class ImportDescription:
    kind: Literal["kaldi", "xvecflow", "published"]
    source: Path
    features: FeatureSettings
    spec: NetworkSpec
    layer: str
    """Where x-vectors are taken, which is also what the back end is for."""
    card: ModelCard
    """Holds the chunk sizes, and the speakers."""
    model_files: tuple[Path, ...]
    """Every file on which the model and `layer` depend."""
    weight_files: tuple[Path, ...]
    """Those of them whose content no other field stands for."""
    backend: Backend | None = None
    backend_files: tuple[Path, ...] = ()
    warnings: tuple[str, ...] = ()
    components: Mapping[str, Component] = field(default_factory=dict)
    """Of a Kaldi model, by node."""
    given_features: Mapping[str, Any] = field(default_factory=dict)
    """What the user said of the front end, for a file that says nothing itself."""

    @property
    def backend_kind(self) -> str | None:
        return kind_of(self.backend.scorer) if self.backend else None

    @cached_property
    def model_key(self) -> str:
        """Stands for the model: for what its settings say, wherever and however they are kept."""
        checksums = list(map(file_digest, self.weight_files))
        return digest(
            checksums, self.spec.canonical(), self.features.changed(), self.card.changed()
        )

    @cached_property
    def backend_key(self) -> str:
        return digest({path.name: file_digest(path) for path in self.backend_files})

    def plain_cosine(self, layer: str) -> Backend:
        return Backend(self.spec.size_of(layer), (), Cosine())

    @property
    def scoring_warnings(self) -> tuple[str, ...]:
        """For use as a system. Other toolkits train their models for plain cosines."""
        if self.backend or self.kind == "published":
            return self.warnings
        poor = f"{self.source}: has no back end, so scores are plain cosines, which are poor."
        return (*self.warnings, poor)


@contextmanager
def reading_a_copy() -> Iterator[None]:
    """No rule would make a damaged file of the folder again, so never advise deleting it."""
    try:
        yield
    except InputError as error:
        fault, deleting, _ = str(error).partition(" Delete it")
        raise InputError(fault + " Copy the folder again." * bool(deleting)) from error


def present(folder: Path, *names: str) -> tuple[Path, ...]:
    return tuple(folder / name for name in names if os.path.lexists(folder / name))


def extracted_layer(folder: Path) -> str | None:
    for path in present(folder, EXTRACT_CONFIG):
        return parse_extract_config(read_text(path, max_bytes=SMALL_FILE), str(path))
    return None


def known_name(spec: NetworkSpec, layer: str, origin: str) -> str:
    """By the name that users know: `stats` for Kaldi's node `stats-pooling-0-10000`."""
    (name,) = spec.choose_layers([layer], origin)
    if name in spec.embedding_layers or "." in name:
        return name
    same = (each for each in spec.embedding_layers if spec.find(each) == spec.find(name))
    return next((each for each in same if not each.startswith(f"{name}.")), name)
