"""From the path that a user gives for a dataset to its utterances."""

import os
from operator import attrgetter
from pathlib import Path

from xvecflow.audio.source import AUDIO_SUFFIXES
from xvecflow.corpus.datasets.folder import list_folder
from xvecflow.corpus.datasets.kaldi_dir import list_kaldi_dir
from xvecflow.corpus.datasets.table import list_table
from xvecflow.corpus.recipes.subsets import list_subset, without_subset
from xvecflow.corpus.utterances import Listing
from xvecflow.errors import InputError
from xvecflow.formats.tsv import gc_paused

__all__ = ["Listing", "list_dataset"]

_KINDS = "A dataset is a folder of audio, a Kaldi data directory, or a CSV or TSV table."


@gc_paused()
def list_dataset(
    path: Path, *, allow_commands: bool = False, channel: int | None = None
) -> Listing:
    """List a dataset in order of id, opening no audio.

    `channel` counts from 0, and applies wherever the source names none.
    """
    if os.path.lexists(path / "wav.scp"):
        listing = Listing(list_kaldi_dir(path, allow_commands, channel), [])
    elif os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises where it may not look)
        listing = list_folder(path, channel)
    elif without_subset(path) != path:
        listing = list_subset(path, channel)
    elif not os.path.exists(path):  # noqa: PTH110
        hint = "" if path.is_absolute() else f" Relative paths start at {Path.cwd()}."
        raise InputError(f"{path}: no such folder or file, or no permission to see it.{hint}")
    elif path.name == "wav.scp" or path.suffix.lower() in AUDIO_SUFFIXES:
        raise InputError(f"{path}: name the folder that holds this file. {_KINDS}")
    else:
        listing = Listing(list_table(path, allow_commands, channel), [])
    listing.utterances.sort(key=attrgetter("id"))
    return listing
