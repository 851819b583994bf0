"""Subsets of published corpora that are not a single folder, as in `/data/vox1#voxceleb1-dev`."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from xvecflow.corpus.recipes.sitw import list_sitw
from xvecflow.corpus.recipes.voxceleb import list_voxceleb
from xvecflow.corpus.utterances import Listing
from xvecflow.errors import InputError

SUBSETS: dict[str, Callable[[Path, int | None], Listing]] = {
    "voxceleb1": partial(list_voxceleb, 1, "all"),
    "voxceleb1-dev": partial(list_voxceleb, 1, "dev"),
    "voxceleb1-test": partial(list_voxceleb, 1, "test"),
    "voxceleb2": partial(list_voxceleb, 2, "all"),
    "voxceleb2-dev": partial(list_voxceleb, 2, "dev"),
    "voxceleb2-test": partial(list_voxceleb, 2, "test"),
    "sitw": partial(list_sitw, "all"),
    "sitw-core": partial(list_sitw, "core"),
}


def without_subset(path: Path) -> Path:
    """Return the path without its `#subset`, unless a file of the full name exists."""
    if "#" not in path.name or os.path.lexists(path):
        return path
    folder = str(path).rpartition("#")[0]
    return Path(folder) if os.path.isdir(folder) else path  # noqa: PTH112 (never raises)


def list_subset(path: Path, channel: int | None) -> Listing:
    name = path.name.rpartition("#")[2]
    if name not in SUBSETS:
        raise InputError(f"{path}: no such folder, and '#' may only add: {', '.join(SUBSETS)}.")
    return SUBSETS[name](without_subset(path), channel)
