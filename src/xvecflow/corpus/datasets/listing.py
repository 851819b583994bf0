"""Listing the utterances of a dataset, from its path and its settings."""

import logging
import os
from dataclasses import replace
from operator import attrgetter
from pathlib import Path

from xvecflow.audio.source import AUDIO_SUFFIXES
from xvecflow.config.base import Settings
from xvecflow.config.datasets import Channel, Parts
from xvecflow.corpus import columns
from xvecflow.corpus.datasets.each_channel import split_channels
from xvecflow.corpus.datasets.folder import list_folder
from xvecflow.corpus.datasets.kaldi_dir import list_kaldi_dir, recording_channels
from xvecflow.corpus.datasets.speaker_paths import with_speakers_from
from xvecflow.corpus.datasets.split import keep_parts
from xvecflow.corpus.datasets.table import list_table
from xvecflow.corpus.names import normalize_accents
from xvecflow.corpus.recipes.subsets import list_subset, without_subset
from xvecflow.corpus.recipes.voxceleb import SITW_OVERLAP, voxceleb1_ids
from xvecflow.corpus.utterances import Listing
from xvecflow.errors import InputError
from xvecflow.formats.dialect import Cells, Layout
from xvecflow.formats.lists import read_table
from xvecflow.formats.tsv import gc_paused

logger = logging.getLogger(__name__)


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


def is_folder_of_audio(path: Path) -> bool:
    return os.path.isdir(path) and not os.path.lexists(path / "wav.scp")  # noqa: PTH112


class SourceSettings(Settings):
    """A source is one set of audio, whose features are shared by all datasets that use it."""

    path: str
    allow_commands: bool = False
    channel: Channel | None = None
    """The channel, counted from 1, or `each` or `mix`."""
    keep_mix: bool = False
    """With `each`: keep a recording's mix beside its channels."""
    channel_memory: str | None = None
    """With `each`: a file that caches each recording's number of channels."""
    exclude_speakers: str | None = None
    part: Parts | None = None
    speaker_from: int | str | None = None


def list_source(source: SourceSettings, whole: Listing | None = None) -> Listing:
    """List a source. `whole` replaces the listing of its path if the files do not exist yet."""
    channel = source.channel - 1 if isinstance(source.channel, int) else None
    listing = whole or list_dataset(
        Path(source.path), allow_commands=source.allow_commands, channel=channel
    )
    utterances, left_out = listing.utterances, listing.left_out
    if source.speaker_from:
        in_folder = is_folder_of_audio(Path(source.path))
        utterances = with_speakers_from(source.speaker_from, utterances, source.path, in_folder)
    if source.exclude_speakers:
        present = {utterance.speaker for utterance in utterances}
        excluded = speakers_to_exclude(Path(source.exclude_speakers), present)
        utterances = [utterance for utterance in utterances if utterance.speaker not in excluded]
    if source.part:
        parts = (source.part,) if isinstance(source.part, str) else source.part
        try:
            utterances = keep_parts(utterances, parts)
        except InputError as error:
            raise InputError(f"{source.path}: {error}") from error
        # Files that could not be listed have no speaker, and are reported once.
        left_out = left_out if "train" in parts else []
    if source.channel == "mix":
        utterances = [
            replace(each, audio=replace(each.audio, mix_is_wanted=True)) for each in utterances
        ]
    chosen = Listing(utterances, left_out)
    if source.channel != "each":
        return chosen
    # Channels are split last: the filters above need the speaker labels, which splitting removes.
    named = recording_channels(Path(source.path))
    memory = Path(source.channel_memory) if source.channel_memory else None
    return split_channels(chosen, source.path, named, source.keep_mix, memory)


def speakers_to_exclude(path: Path, present: set[str]) -> set[str]:
    excluded = set(read_speakers(path))
    if present <= excluded:
        raise InputError(f"{path}: excludes every speaker of its dataset. Check the file.")
    if excluded and present.isdisjoint(excluded):
        logger.warning(
            "%s excludes nobody: it has names like '%s', and the dataset like '%s'.",
            *(path, min(excluded), max(present)),
        )
    return excluded & present


def _score_row(row: Cells) -> int:
    # Prefer any separator that splits a line, so that extra columns are an error, not a name.
    return 0 if row[-1].endswith((",", ";")) else min(len(row), 2)


_SPEAKER_LAYOUT = Layout(
    columns={"speaker": columns.SPEAKER},
    is_header=lambda named, _: True,
    score_row=_score_row,
    max_fields=1,
)


def read_speakers(path: Path) -> list[str]:
    """Return the names in order, each once. A name may hold spaces; the list may be empty."""
    table = read_table(path, _SPEAKER_LAYOUT)
    if table.header:
        names = table.column("speaker")
    else:
        if (wrong := table.widths != 1).any():
            expected = "one speaker a line, or a header that names 'speaker'"
            raise table.wrong_fields(int(wrong.argmax()), expected)
        names = table.column_at(0).names
    names = list(dict.fromkeys(normalize_accents(name) for name in names if name))
    return voxceleb1_ids(names, path) if path.name == SITW_OVERLAP else names
