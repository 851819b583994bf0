"""The description of a trained model that is to be imported. Making one needs no torch."""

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
    """A model's front end, network, embedding layer and back end, and the files they came from."""

    kind: Literal["kaldi", "xvecflow", "published"]
    source: Path
    features: FeatureSettings
    spec: NetworkSpec
    layer: str
    """The layer that x-vectors are taken from, and that the back end was trained for."""
    card: ModelCard
    """Holds the chunk sizes, and the speakers."""
    model_files: tuple[Path, ...]
    """Every file on which the model and `layer` depend."""
    weight_files: tuple[Path, ...]
    """The model files whose content no other field reflects, and that are therefore hashed."""
    backend: Backend | None = None
    backend_files: tuple[Path, ...] = ()
    warnings: tuple[str, ...] = ()
    components: Mapping[str, Component] = field(default_factory=dict)
    """For a Kaldi model, the nnet3 component of each node."""
    given_features: Mapping[str, Any] = field(default_factory=dict)
    """The feature settings that the user gave, for a model that does not state its own."""

    @property
    def backend_kind(self) -> str | None:
        return kind_of(self.backend.scorer) if self.backend else None

    @cached_property
    def model_key(self) -> str:
        """A hash of the weights and the settings, independent of their paths and formatting."""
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
        """The warnings to show when the model is used for scoring.

        A published model needs no back end: other toolkits train theirs for cosine scoring.
        """
        if self.backend or self.kind == "published":
            return self.warnings
        poor = f"{self.source}: has no back end, so scores are plain cosines, which are poor."
        return (*self.warnings, poor)


@contextmanager
def reading_a_copy() -> Iterator[None]:
    """Replace the advice to delete a damaged file: no rule could make this one again."""
    try:
        yield
    except InputError as error:
        fault, deleting, _ = str(error).partition(" Delete it")
        raise InputError(fault + " Copy the folder again." * bool(deleting)) from error


def present(folder: Path, *names: str) -> tuple[Path, ...]:
    """Return the paths of those of `names` that exist in the folder."""
    return tuple(folder / name for name in names if os.path.lexists(folder / name))


def extracted_layer(folder: Path) -> str | None:
    """Return the node named in the folder's extract.config, if it has one."""
    for path in present(folder, EXTRACT_CONFIG):
        return parse_extract_config(read_text(path, max_bytes=SMALL_FILE), str(path))
    return None


def known_name(spec: NetworkSpec, layer: str, origin: str) -> str:
    """Return the name that users know a layer by: `stats` for `stats-pooling-0-10000`."""
    (name,) = spec.choose_layers([layer], origin)
    if name in spec.embedding_layers or "." in name:
        return name
    same = (each for each in spec.embedding_layers if spec.find(each) == spec.find(name))
    return next((each for each in same if not each.startswith(f"{name}.")), name)
