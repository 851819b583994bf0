"""Listing the utterances of a dataset, from its path and its settings."""

import logging
import os
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from operator import attrgetter
from pathlib import Path

from xvecflow.audio.source import AUDIO_SUFFIXES
from xvecflow.config.base import Settings
from xvecflow.config.datasets import Channel, Parts, TimeUnit
from xvecflow.corpus import columns
from xvecflow.corpus.datasets.each_channel import split_channels
from xvecflow.corpus.datasets.exclusions import score_single_name, utterances_to_exclude, without
from xvecflow.corpus.datasets.folder import count_audio, list_folder
from xvecflow.corpus.datasets.kaldi_dir import list_kaldi_dir, recording_channels
from xvecflow.corpus.datasets.lhotse import lhotse_kind, list_lhotse, manifests_in, partner_of
from xvecflow.corpus.datasets.manifests import manifest_table
from xvecflow.corpus.datasets.speaker_paths import with_speakers_from
from xvecflow.corpus.datasets.split import keep_parts
from xvecflow.corpus.datasets.table import LAYOUT, list_table
from xvecflow.corpus.names import normalize_accents
from xvecflow.corpus.recipes.subsets import list_subset, without_subset
from xvecflow.corpus.recipes.voxceleb import SITW_OVERLAP, voxceleb1_ids
from xvecflow.corpus.utterances import Listing, Utterance
from xvecflow.errors import InputError
from xvecflow.formats.dialect import Layout
from xvecflow.formats.json_records import is_json, read_records
from xvecflow.formats.lists import read_table
from xvecflow.formats.tsv import gc_paused

logger = logging.getLogger(__name__)


_KINDS = "A dataset is a folder of audio, a Kaldi data directory, a table or a JSON manifest."


@gc_paused()
def list_dataset(
    path: Path,
    *,
    allow_commands: bool = False,
    channel: int | None = None,
    data_root: str | None = None,
    time_unit: TimeUnit | None = None,
    memory: Path | None = None,
) -> Listing:
    """List a dataset in order of id.

    `channel` counts from 0, and applies wherever the source names none. Audio is opened only for a
    table whose times may not be in seconds, and the folder `memory` caches what that finds.
    """
    path = _manifest_of_folder(path) or path
    if (data_root or time_unit) and os.path.isdir(without_subset(path)):  # noqa: PTH112
        setting = "data_root" if data_root else "time_unit"
        raise InputError(f"{path}: '{setting}' applies only to a table or a manifest. Remove it.")
    if os.path.lexists(path / "wav.scp"):
        listing = Listing(list_kaldi_dir(path, allow_commands, channel), [])
    elif os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises where it may not look)
        listing = list_folder(path, channel)
        _warn_of_unused_manifests(path)
    elif without_subset(path) != path:
        listing = list_subset(path, channel)
    elif not os.path.exists(path):  # noqa: PTH110
        hint = "" if path.is_absolute() else f" Relative paths start at {Path.cwd()}."
        raise InputError(f"{path}: no such folder or file, or no permission to see it.{hint}")
    elif path.name == "wav.scp" or path.suffix.lower() in AUDIO_SUFFIXES:
        raise InputError(f"{path}: name the folder that holds this file. {_KINDS}")
    else:
        listing = Listing(
            _list_file(path, allow_commands, channel, data_root, time_unit, memory), []
        )
    listing.utterances.sort(key=attrgetter("id"))
    return listing


def _list_file(
    path: Path,
    allow_commands: bool,
    channel: int | None,
    data_root: str | None,
    time_unit: TimeUnit | None,
    memory: Path | None,
) -> list[Utterance]:
    if data_root and not os.path.isdir(data_root):  # noqa: PTH112
        raise InputError(f"data_root: {data_root} is not a folder. Correct the path.")
    if not is_json(path):
        table = read_table(path, LAYOUT)
    elif (first := next(records := read_records(path), None)) is None:
        raise InputError(f"{path}: lists no audio. Add a line for each file.")
    elif kind := lhotse_kind(first):
        if time_unit not in (None, "seconds"):
            raise InputError(f"{path}: lhotse's times are in seconds. Remove 'time_unit'.")
        return list_lhotse(path, kind, chain([first], records), allow_commands, channel, data_root)
    else:
        table = manifest_table(path, chain([first], records))
    return list_table(table, allow_commands, channel, data_root, time_unit, memory)


def _manifest_of_folder(path: Path) -> Path | None:
    """A folder with lhotse's manifests, and no audio, stands for them."""
    if not _is_plain_folder(path) or not (found := manifests_in(path)) or count_audio(path, 0):
        return None
    if len(found) > 1:
        raise InputError(
            f"{path}: holds {len(found)} sets of lhotse's manifests. Name one file, such as "
            f"{found[0]}."
        )
    return found[0]


def _warn_of_unused_manifests(folder: Path) -> None:
    for manifest in manifests_in(folder)[:1]:
        # A file called recordings.json may be anything.
        with suppress(InputError, StopIteration):
            if lhotse_kind(next(read_records(manifest))):
                logger.warning(
                    "%s: is read as a folder of audio. To use %s instead, name that file.",
                    *(folder, manifest.name),
                )


def manifest_files(path: Path) -> list[Path]:
    """Return the manifests that a dataset is listed from, besides the file `path` itself."""
    inside = _manifest_of_folder(path)
    return list(filter(None, (inside, partner_of(inside or path))))


def is_folder_of_audio(path: Path) -> bool:
    return _is_plain_folder(path) and not _manifest_of_folder(path)


def _is_plain_folder(path: Path) -> bool:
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
    exclude: str | None = None
    part: Parts | None = None
    speaker_from: int | str | None = None
    data_root: str | None = None
    time_unit: TimeUnit | None = None
    labels: str | None = None
    """A table from `cluster_speakers`, whose speakers `list_audio` writes instead."""


def list_source(
    source: SourceSettings, whole: Listing | None = None, cache: Path | None = None
) -> Listing:
    """List a source. `whole` replaces the listing of its path if the files do not exist yet.

    `cache` is a folder for what has to be read from the audio of a table.
    """
    channel = source.channel - 1 if isinstance(source.channel, int) else None
    listing = whole or list_dataset(
        Path(source.path),
        allow_commands=source.allow_commands,
        channel=channel,
        data_root=source.data_root,
        time_unit=source.time_unit,
        memory=cache,
    )
    utterances, left_out = listing.utterances, listing.left_out
    if source.speaker_from:
        in_folder = is_folder_of_audio(Path(source.path))
        utterances = with_speakers_from(source.speaker_from, utterances, source.path, in_folder)
    unwanted: set[str] = set()
    if source.exclude:
        labelled = Listing(utterances, left_out)
        unwanted = utterances_to_exclude(Path(source.exclude), source.path, labelled)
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
    if source.channel == "each":
        # Channels are split late: the filters above need the speaker labels, which that removes.
        named = recording_channels(Path(source.path))
        memory = Path(source.channel_memory) if source.channel_memory else None
        chosen = split_channels(chosen, source.path, named, source.keep_mix, memory)
    # This comes after the split into parts, so that it moves no speaker to another part.
    return without(chosen, unwanted, Path(source.exclude)) if source.exclude else chosen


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


_SPEAKER_LAYOUT = Layout(
    columns={"speaker": columns.SPEAKER},
    is_header=lambda named, _: True,
    score_row=score_single_name,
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
