"""Speakers in the Wild, whose one audio folder serves every condition and names no speakers."""

from pathlib import Path

from xvecflow.audio.source import AudioSource
from xvecflow.corpus.paths import absolute
from xvecflow.corpus.utterances import Listing, Utterance
from xvecflow.errors import InputError
from xvecflow.formats.text import read_text

_ENROLL = ("model", "file")
_TEST = ("file",)
_META = ("file", "speaker", "gender", "microphone", "session")


def list_sitw_core(folder: Path, channel: int | None) -> Listing:
    """List the single-speaker recordings of `dev/` or `eval/`, with ids like `audio/abcde.flac`."""
    if not (folder / "lists").is_dir():
        raise InputError(f"{folder}: has no lists/. Name SITW's dev or eval folder.")
    rows = _rows(folder / "lists" / "enroll-core.lst", _ENROLL)
    rows += _rows(folder / "lists" / "test-core.lst", _TEST)
    meta = folder / "keys" / "meta.lst"
    labels = {row["file"]: row for row in _rows(meta, _META)} if meta.exists() else {}
    utterances = []
    for file in dict.fromkeys(row["file"] for row in rows):
        known = labels.get(file, {})
        audio = AudioSource(absolute(str(folder / file)), channel=channel)
        utterances.append(
            Utterance(file, known.get("speaker", ""), known.get("session", ""), audio)
        )
    return Listing(utterances, [])


def _rows(path: Path, columns: tuple[str, ...]) -> list[dict[str, str]]:
    """Read the leading columns; `meta.lst` goes on with a varying number of others."""
    rows = []
    for number, line in enumerate(read_text(path).splitlines(), 1):
        cells = line.split()
        if 0 < len(cells) < len(columns):
            raise InputError(f"{path}, line {number}: should start with '{' '.join(columns)}'.")
        if cells:
            rows.append(dict(zip(columns, cells, strict=False)))
    if not rows:
        raise InputError(f"{path}: is empty. Unpack SITW again.")
    return rows
