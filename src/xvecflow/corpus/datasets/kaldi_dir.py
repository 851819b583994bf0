"""A Kaldi data directory: wav.scp, and optionally utt2spk and segments."""

import logging
import os
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from pathlib import Path

from xvecflow.audio.source import AudioSource, split_offset
from xvecflow.corpus import columns
from xvecflow.corpus.channels import CHANNEL_HINT, parse_channel
from xvecflow.corpus.columns import read_spans
from xvecflow.corpus.datasets.paths import (
    REFUSED_COMMAND,
    base_folders,
    locate_files,
    normalize_slashes,
)
from xvecflow.corpus.names import nearest_id, refuse_duplicates, speaker_names
from xvecflow.corpus.utterances import Utterance
from xvecflow.errors import InputError
from xvecflow.formats.dialect import Layout
from xvecflow.formats.lists import read_table
from xvecflow.formats.table import Table

logger = logging.getLogger(__name__)

_RECORDING = ("recording", "recordingid", "reco", "recoid")
_WAV_SCP = {"id": (*_RECORDING, *columns.UTTERANCE), "path": (*columns.PATH, "command")}
_UTT2SPK = {"utterance": columns.UTTERANCE, "speaker": columns.SPEAKER}
_SEGMENTS = {
    "utterance": columns.UTTERANCE,
    "recording": _RECORDING,
    "start": columns.START,
    "end": columns.END,
    "channel": columns.CHANNEL,
}
_RECO2FILE = {"recording": _RECORDING, "file": columns.PATH, "channel": columns.CHANNEL}

RECORDING_CHANNELS = "reco2file_and_channel"

_Recordings = dict[str, tuple[str, bool]]
"""For each recording id: its path or command, and whether that is a command."""


def list_kaldi_dir(folder: Path, allow_commands: bool, channel: int | None) -> list[Utterance]:
    recordings = _read_wav_scp(folder / "wav.scp", allow_commands)
    if os.path.lexists(folder / "segments"):
        source, parts = "segments", _read_segments(folder / "segments", recordings, channel)
    else:
        source = "wav.scp"
        parts = {
            name: ("", AudioSource(location, 0.0, None, channel, is_command))
            for name, (location, is_command) in recordings.items()
        }
    speakers = {}
    if os.path.lexists(folder / "utt2spk"):
        speakers = _read_utt2spk(folder / "utt2spk", parts, source)
    return [Utterance(name, speakers.get(name, ""), *part) for name, part in parts.items()]


def recording_channels(folder: Path) -> dict[str, int]:
    """Return the channels, from 0, in the folder's `reco2file_and_channel`, if it has one."""
    if not all(os.path.lexists(folder / name) for name in ("wav.scp", RECORDING_CHANNELS)):
        return {}
    table, (recordings, _, cells) = _read(folder / RECORDING_CHANNELS, _RECO2FILE, required=3)
    channels = {}
    for row, (recording, cell) in enumerate(zip(recordings, cells, strict=True)):
        if (channel := parse_channel(cell)) is None:
            raise table.error(row, f"channel is '{cell}'. Here, {CHANNEL_HINT}")
        channels[recording] = channel
    return channels


def _read(
    path: Path, names: Mapping[str, Sequence[str]], required: int, max_fields: int | None = None
) -> tuple[Table, list[list[str]]]:
    """Return a file's columns in the order of `names`. The first holds unique ids."""
    needed = list(names)[:required]
    layout = Layout(
        columns=names,
        is_header=lambda named, _: all(name in named for name in needed),
        score_row=lambda row: required <= len(row) <= len(names) and not _is_broken_key(row[0]),
        max_fields=max_fields,
    )
    table = read_table(path, layout)
    if not len(table):
        raise InputError(f"{path}: is empty. Each line should be '{' '.join(needed)}'.")
    if table.header:
        cells = [table.column(name) for name in names]
    else:
        if (wrong := (table.widths < required) | (table.widths > len(names))).any():
            raise table.wrong_fields(int(wrong.argmax()), f"'{' '.join(needed)}'")
        cells = [table.column_at(position)[:] for position in range(len(names))]
    for name, column in zip(needed, cells, strict=False):
        if not all(column):
            raise table.error(column.index(""), f"the {name} is empty. Fill it in.")
    refuse_duplicates(table, cells[0], "Remove or rename one.")
    return table, cells


def _is_broken_key(key: str) -> bool:
    """Kaldi's keys have no white space, so a key with some means that the separator is wrong."""
    return " " in key or "\t" in key


def _read_wav_scp(path: Path, allow_commands: bool) -> _Recordings:
    table, (ids, entries) = _read(path, _WAV_SCP, required=2, max_fields=2)
    piped = [entry.endswith("|") for entry in entries]
    if any(piped) and not allow_commands:
        raise table.error(piped.index(True), REFUSED_COMMAND)
    if "|" in entries:
        raise table.error(entries.index("|"), "the command is empty. Fill it in.")
    bases = base_folders(table)
    paths = ["" if entry.endswith("|") else normalize_slashes(entry, bases) for entry in entries]
    paths, offsets = _without_offsets(paths, bases)
    files = locate_files(table, paths, first_wins=True)
    return {
        name: (file + offset or entry[:-1].rstrip(), not file)
        for name, entry, file, offset in zip(ids, entries, files, offsets, strict=True)
    }


def _without_offsets(entries: list[str], bases: list[str]) -> tuple[list[str], list[str]]:
    """Split each entry such as `audio.ark:1234` before the colon, unless that is a file's name."""

    def exists(path: str) -> bool:
        path = os.path.expanduser(path)  # noqa: PTH111 (a Path for each of a million is slow)
        return any(os.path.isfile(os.path.join(base, path)) for base in bases)  # noqa: PTH113, PTH118

    is_archive, paths, offsets = cache(exists), list(entries), [""] * len(entries)
    for row, entry in enumerate(entries):
        path, offset = split_offset(entry)
        if offset is not None and (is_archive(path) or not exists(entry)):
            paths[row], offsets[row] = path, entry[len(path) :]
    return paths, offsets


def _read_segments(
    path: Path, recordings: _Recordings, default_channel: int | None
) -> dict[str, tuple[str, AudioSource]]:
    table, (ids, sources, starts, ends, channels) = _read(path, _SEGMENTS, required=4)
    _refuse_unknown(table, sources, recordings, "recording", "wav.scp")
    parts = {}
    for row, (start, end) in enumerate(read_spans(table, starts, ends)):
        cell = channels[row]
        if cell and not (cell.isdecimal() and len(cell) < 5):
            raise table.error(row, f"channel is '{cell}'. In segments, channels count from 0.")
        location, is_command = recordings[sources[row]]
        channel = int(cell) if cell else default_channel
        parts[ids[row]] = (sources[row], AudioSource(location, start, end, channel, is_command))
    if unused := recordings.keys() - sources:
        logger.warning(
            "%s: %d recordings of wav.scp, such as '%s', have no segment and are not used.",
            *(path, len(unused), min(unused)),
        )
    return parts


def read_utt2spk(path: Path) -> dict[str, str]:
    """Read an utt2spk file on its own, outside a data directory."""
    table, (ids, cells) = _read(path, _UTT2SPK, required=2)
    return dict(zip(ids, speaker_names(table, cells), strict=True))


def _read_utt2spk(path: Path, utterances: Collection[str], source: str) -> dict[str, str]:
    table, (ids, cells) = _read(path, _UTT2SPK, required=2)
    _refuse_unknown(table, ids, utterances, "utterance", source)
    speakers = dict(zip(ids, speaker_names(table, cells), strict=True))
    if len(speakers) < len(utterances):
        example = min(name for name in utterances if name not in speakers)
        logger.warning(
            "%s: %d utterances of %s, such as '%s', have no speaker.",
            *(path, len(utterances) - len(speakers), source, example),
        )
    return speakers


def _refuse_unknown(
    table: Table, ids: Sequence[str], known: Collection[str], kind: str, source: str
) -> None:
    for row, name in enumerate(ids):
        if name not in known:
            fix = nearest_id(name, known) or " Add it there, or remove this line."
            raise table.error(row, f"the {kind} '{name}' is not in {source}.{fix}")
