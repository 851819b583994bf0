"""The registry of import sources, and recognising the kind of model that a path holds.

A path may hold one of xvecflow's own models, a Kaldi model, or a model published by one of
`SOURCES`. Nothing here imports torch.
"""

import json
import os
import pkgutil
import re
from collections.abc import Mapping
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, cast

from xvecflow.backend.backend import Backend
from xvecflow.config import model_card
from xvecflow.config.features import FeatureSettings
from xvecflow.config.model_card import MODULE, read_features
from xvecflow.config.pretrained import NNET3, is_kaldi_folder, is_on_hub
from xvecflow.config.training import TrainSettings
from xvecflow.errors import InputError, not_imported
from xvecflow.formats.atomic import atomic_path
from xvecflow.formats.checksums import require_unchanged
from xvecflow.formats.digests import digest, file_digest
from xvecflow.models.folder import model_files, read_spec
from xvecflow.models.modules.spec import ModuleSpec
from xvecflow.models.pretrained import hub
from xvecflow.models.pretrained.import_description import (
    BACKEND,
    EXTRACT_CONFIG,
    ImportDescription,
    extracted_layer,
    known_name,
    present,
    reading_a_copy,
)
from xvecflow.models.pretrained.kaldi.folder import describe_kaldi
from xvecflow.models.pretrained.source import ImportSource
from xvecflow.models.torch_process import call_in_subprocess, library_stamp

SOURCES = ("onnx", "transformers", "speechbrain", "wespeaker", "three_d_speaker")
"""The files of this package that implement `source.ImportSource`, in the order they are tried."""

WARNINGS = "warnings.json"
_DESCRIBE = "xvecflow.models.pretrained.checkpoints:describe_into"

_SETTINGS_SUFFIXES = (".json", ".yaml", ".yml")


class Pretrained(NamedTuple):
    """What loading and probing a published model found."""

    spec: ModuleSpec
    features: FeatureSettings
    files: tuple[Path, ...]
    """Every file that the model depends on."""
    warnings: tuple[str, ...]


def locate(
    source: str | Path, commit: str | None = None, check: hub.Check | None = None
) -> tuple[Path, str | None]:
    """Return a model's local path, and its commit if it had to be fetched from the hub."""
    if is_on_hub(source):
        if not find_spec("huggingface_hub"):
            raise not_imported("huggingface_hub", source)
        patterns = [each for name in SOURCES for each in _source(name).HUB_FILES]
        return hub.download(re.sub("^hf:/+", hub.PREFIX, str(source)), patterns, commit, check)
    return Path(source), None


def find_source(path: Path) -> tuple[ImportSource, tuple[Path, ...]] | None:
    """Return the first source that recognises this file or folder, and the model's files."""
    for source in map(_source, SOURCES):
        if (files := source.files(path)) is not None:
            return source, files
    return None


def describe_pretrained(
    path: Path, features: Mapping[str, Any], cache: Path | None
) -> Pretrained | None:
    """Describe a published model, or return None if no source recognises `path`.

    `features` gives the front end of a model that does not state its own. With a `cache`, the
    checkpoint is loaded only once, and in a subprocess.
    """
    if (found := find_source(path)) is None:
        return None
    if not find_spec("torch"):
        raise not_imported("torch", path)
    files, asked = found[1], {"path": str(path), "features": dict(features)}
    if cache is None:
        with TemporaryDirectory() as scratch:
            pkgutil.resolve_name(_DESCRIBE)(folder=scratch, **asked)
            return _read(Path(scratch), path, files)
    folder = cache / digest(list(map(file_digest, files)), asked, library_stamp())
    if not (folder / MODULE).exists():
        with atomic_path(folder) as fresh:
            call_in_subprocess(_DESCRIBE, str(path), folder=str(fresh), **asked)
    return _read(folder, path, files)


def _source(name: str) -> ImportSource:
    return cast(ImportSource, import_module(f"{__package__}.{name}"))


def _read(folder: Path, path: Path, files: tuple[Path, ...]) -> Pretrained:
    warnings = tuple(json.loads((folder / WARNINGS).read_text()))
    return Pretrained(ModuleSpec.read(folder, str(path)), read_features(folder), files, warnings)


def describe_import(
    path: Path, features: Mapping[str, Any] | None = None, cache: Path | None = None
) -> ImportDescription:
    """Describe the model at `path`, whichever kind it is.

    `features` and `cache` are as for `describe_pretrained`.
    """
    if not os.path.exists(path):  # noqa: PTH110 (never raises)
        raise InputError(
            f"{path}: there is no such folder or file. Name the one that holds the model, or a "
            "model on the Hugging Face hub as hf://owner/name."
        )
    if path.name == NNET3 and path.is_file():
        raise InputError(f"{path}: is only the network. Name its folder, {path.parent}.")
    if is_kaldi_folder(path):
        return describe_kaldi(path)
    if os.path.lexists(path / model_card.CARD):
        return _describe_ours(path)
    if found := describe_pretrained(path, features or {}, cache):
        return ImportDescription(
            kind="published",
            source=path,
            features=found.features,
            spec=found.spec,
            layer=found.spec.default_layer,
            # These toolkits do not pad short input.
            card=model_card.ModelCard(speakers=(), train=TrainSettings(epochs=0), min_chunk_size=1),
            model_files=found.files,
            weight_files=tuple(f for f in found.files if f.suffix not in _SETTINGS_SUFFIXES),
            warnings=found.warnings,
            given_features=features or {},
        )
    raise InputError(
        f"{path}: is no model that can be imported. Name a folder of results/systems, or one with "
        f"Kaldi's {NNET3}, WeSpeaker's config.yaml, SpeechBrain's hyperparams.yaml or the "
        "config.json of transformers; or a 3D-Speaker checkpoint, or an .onnx file."
    )


def _describe_ours(folder: Path) -> ImportDescription:
    files = model_files(folder)
    if lacking := [n for n in files if n != model_card.HISTORY and not (folder / n).is_file()]:
        raise InputError(
            f"{folder}: has no {lacking[0]}. "
            "Name a whole folder from results/models or results/systems."
        )
    backend_files = present(folder, BACKEND)
    with reading_a_copy():
        spec, card = read_spec(folder), model_card.read_card(folder)
        require_unchanged(folder, [file.name for file in backend_files])
        backend = Backend.load(folder / BACKEND) if backend_files else None
    return ImportDescription(
        kind="xvecflow",
        source=folder,
        features=model_card.read_features(folder),
        spec=spec,
        layer=known_name(spec, extracted_layer(folder) or "auto", str(folder / EXTRACT_CONFIG)),
        card=card,
        model_files=present(folder, *files, EXTRACT_CONFIG),
        weight_files=present(folder, model_card.WEIGHTS, model_card.HISTORY),
        backend=backend,
        backend_files=backend_files,
    )
