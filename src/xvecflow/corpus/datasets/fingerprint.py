"""Detecting changes to a dataset's audio without decoding it.

The fingerprint of new audio is a hash of its files' paths, sizes and modification times. A job
then records each file's checksum, so that audio which is only touched, copied or moved is
recognised and keeps its fingerprint.
"""

import os
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from xvecflow.audio.source import AudioSource, file_and_offset
from xvecflow.corpus.utterances import Utterance
from xvecflow.errors import InputError
from xvecflow.formats.digests import digest, file_digest
from xvecflow.formats.tsv import read_tsv, write_tsv
from xvecflow.formats.versioned import Format, read_json, write_json

CHECKSUMS_FORMAT = Format("audio-checksums", 1)
ALIAS_FORMAT = Format("audio-alias", 1, checksummed=True)
_STAMPS = "stamps.tsv"


class Stamp(NamedTuple):
    path: str
    size: int
    modified: int


@dataclass(frozen=True)
class FileScan:
    stamps: list[Stamp]
    shape: str
    """A hash of the labels, segment times and file sizes. Touching or moving files keeps it."""
    state: str
    """A hash of `shape` and the files' paths and modification times."""


def scan_files(utterances: Sequence[Utterance]) -> FileScan:
    numbers: dict[str, int] = {}
    rows = []
    for each in utterances:
        audio = each.audio
        if audio.is_command:
            paths, within = source_files(audio), audio.location
        else:
            path, offset = file_and_offset(audio.location)
            paths, within = [path], "" if offset is None else f":{offset}"
        files = [numbers.setdefault(path, len(numbers)) for path in paths]
        cut = (audio.start, audio.end, audio.channel)
        rows.append((each.id, each.speaker, each.session, *cut, within, files))
    stamps = [file_stamp(path) for path in numbers]
    shape = digest(rows, [stamp.size for stamp in stamps])
    return FileScan(stamps, shape, digest(shape, stamps))


def fingerprint(found: FileScan, memory: Path) -> str:
    """Return the fingerprint that the folder `memory` records for this audio, or a new one."""
    folder = memory / found.shape
    alias = folder / f"{found.state}.alias"
    if (folder / f"{found.state}.json").exists():
        return found.state
    if alias.exists():
        return str(read_json(alias, ALIAS_FORMAT)["fingerprint"])
    for record in sorted(folder.glob("*.json")):
        if _same_content(found.stamps, read_json(record, CHECKSUMS_FORMAT)["files"]):
            write_json(alias, ALIAS_FORMAT, {"fingerprint": record.stem})
            return record.stem
    return found.state


def record_checksums(
    utterances: Sequence[Utterance], state: str, memory: Path, origin: str
) -> None:
    """Record the checksums of audio that was in the given `state` when the run began."""
    found = scan_files(utterances)
    is_new = fingerprint(found, memory) == state
    record = memory / found.shape / f"{state}.json"
    files = []
    if is_new and not record.exists():
        files = [(*stamp, _checksum(stamp.path)) for stamp in found.stamps]
    if found.state != state or [file_stamp(stamp.path) for stamp in found.stamps] != found.stamps:
        raise InputError(f"{origin}: has changed since this run began. Repeat the command.")
    if files:
        write_json(record, CHECKSUMS_FORMAT, {"files": files})


def source_files(audio: AudioSource) -> list[str]:
    if not audio.is_command:
        return [file_and_offset(audio.location)[0]]
    try:
        words = shlex.split(audio.location)
    except ValueError:
        words = audio.location.split()
    return [word for word in words if os.path.isfile(word)]  # noqa: PTH113 (never raises)


def file_stamp(path: str) -> Stamp:
    try:
        status = os.stat(path)  # noqa: PTH116 (a Path for each of a million files is slow)
    except (OSError, ValueError):
        return Stamp(path, -1, -1)
    # Audio that becomes readable must count as changed.
    return Stamp(path, status.st_size if os.access(path, os.R_OK) else -1, status.st_mtime_ns)


def _checksum(path: str) -> str:
    try:
        return file_digest(Path(path)) if Path(path).is_file() else ""
    except (OSError, ValueError):
        return ""


def _same_content(stamps: list[Stamp], recorded: list[list[object]]) -> bool:
    return all(
        list(stamp) == before[:3] or _checksum(stamp.path) == before[3]
        for stamp, before in zip(stamps, recorded, strict=True)
    )


def write_stamps(table: Path, stamps: list[Stamp]) -> None:
    write_tsv(table.with_name(_STAMPS), Stamp._fields, stamps)


class ChangeCheck:
    """Stops a job if an audio file has changed since the run began.

    Features are cached under the audio's fingerprint, so features of a file that was edited during
    the run would stay wrong for good. With `watch_audio: false` there is nothing to check.
    """

    def __init__(self, table: Path, utterances: Iterable[Utterance]) -> None:
        wanted = {path for utterance in utterances for path in source_files(utterance.audio)}
        file = table.with_name(_STAMPS)
        self._stamps = {
            row["path"]: Stamp(row["path"], int(row["size"]), int(row["modified"]))
            for row in (read_tsv(file) if file.exists() else ())
            if row["path"] in wanted
        }

    def check(self, audio: AudioSource) -> None:
        for path in source_files(audio):
            if path in self._stamps and file_stamp(path) != self._stamps[path]:
                raise InputError(
                    f"{path}: has changed or gone since this run began. Repeat the command."
                )
