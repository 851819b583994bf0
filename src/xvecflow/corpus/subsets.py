"""Parts of published corpora that no one folder holds, named as in `/data/vox1#voxceleb1-dev`."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from xvecflow.corpus.sitw import list_sitw_core
from xvecflow.corpus.utterances import Listing
from xvecflow.corpus.voxceleb import list_voxceleb
from xvecflow.errors import InputError

SUBSETS: dict[str, Callable[[Path, int | None], Listing]] = {
    "voxceleb1": partial(list_voxceleb, 1, "all"),
    "voxceleb1-dev": partial(list_voxceleb, 1, "dev"),
    "voxceleb1-test": partial(list_voxceleb, 1, "test"),
    "voxceleb2": partial(list_voxceleb, 2, "all"),
    "voxceleb2-dev": partial(list_voxceleb, 2, "dev"),
    "voxceleb2-test": partial(list_voxceleb, 2, "test"),
    "sitw-core": list_sitw_core,
}


def names_subset(path: Path) -> bool:
    """Whether `path` is a folder, a `#` and a name, and not simply a file with `#` in its name."""
    if "#" not in path.name or os.path.lexists(path):
        return False
    return os.path.isdir(_split(path)[0])  # noqa: PTH112 (never raises)


def list_subset(path: Path, channel: int | None) -> Listing:
    folder, name = _split(path)
    if name not in SUBSETS:
        raise InputError(f"{path}: no such folder, and '#' may only add: {', '.join(SUBSETS)}.")
    return SUBSETS[name](folder, channel)


def _split(path: Path) -> tuple[Path, str]:
    folder, _, name = str(path).rpartition("#")
    return Path(folder), name
