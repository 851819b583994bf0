"""Recognising a published model, and describing it without torch in this process."""

import json
import pkgutil
import re
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import Any, NamedTuple

from xvecflow.config.features import FeatureSettings
from xvecflow.config.initial_models import is_on_hub
from xvecflow.config.model_card import MODULE, read_features
from xvecflow.formats.atomic import atomic_path
from xvecflow.formats.digests import digest, file_digest
from xvecflow.models.modules.spec import ModuleSpec
from xvecflow.models.pretrained import hub
from xvecflow.models.torch_process import call_apart, library_stamp

SOURCES = ("onnx", "transformers", "speechbrain", "wespeaker", "three_d_speaker")
"""Files of this package, tried in turn. Each has `files`, `read` and `HUB_FILES`."""

WARNINGS = "warnings.json"
_DESCRIBE = "xvecflow.models.pretrained.loading:describe_into"


class Pretrained(NamedTuple):
    spec: ModuleSpec
    features: FeatureSettings
    files: tuple[Path, ...]
    """Every file on which it depends."""
    warnings: tuple[str, ...]


def locate(source: str | Path, commit: str | None = None) -> tuple[Path, str | None]:
    """Return where a source's files are, and for one on the hub the commit that they are of."""
    if is_on_hub(source):
        patterns = [each for name in SOURCES for each in _source(name).HUB_FILES]
        return hub.download(re.sub("^hf:/+", hub.PREFIX, str(source)), patterns, commit)
    return Path(source), None


def find_source(path: Path) -> tuple[ModuleType, tuple[Path, ...]] | None:
    """Return the first source that knows this file or folder, with the model's files."""
    for source in map(_source, SOURCES):
        if (files := source.files(path)) is not None:
            return source, files
    return None


def describe_pretrained(
    path: Path, features: Mapping[str, Any], cache: Path | None
) -> Pretrained | None:
    """Return None if no source knows `path`. `features` is for a file that names no front end.

    With a `cache`, the checkpoint is checked only once, and in another process.
    """
    if (found := find_source(path)) is None:
        return None
    files, asked = found[1], {"path": str(path), "features": dict(features)}
    if cache is None:
        with TemporaryDirectory() as scratch:
            pkgutil.resolve_name(_DESCRIBE)(folder=scratch, **asked)
            return _read(Path(scratch), path, files)
    folder = cache / digest(list(map(file_digest, files)), asked, library_stamp())
    if not (folder / MODULE).exists():
        with atomic_path(folder) as fresh:
            call_apart(_DESCRIBE, str(path), folder=str(fresh), **asked)
    return _read(folder, path, files)


def _source(name: str) -> ModuleType:
    return import_module(f"{__package__}.{name}")


def _read(folder: Path, path: Path, files: tuple[Path, ...]) -> Pretrained:
    warnings = tuple(json.loads((folder / WARNINGS).read_text()))
    return Pretrained(ModuleSpec.read(folder, str(path)), read_features(folder), files, warnings)
