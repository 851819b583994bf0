"""Speakers in the Wild (SITW). All conditions share one audio folder, with no speaker folders."""

from pathlib import Path

from xvecflow.audio.source import AudioSource
from xvecflow.corpus.datasets.paths import absolute
from xvecflow.corpus.utterances import Listing, Utterance
from xvecflow.errors import InputError
from xvecflow.formats.text import read_text

_ENROLL = ("model", "file")
_ASSIST = ("model", "file", "start", "end")
_TEST = ("file",)
_CORE_LISTS = {"enroll-core": _ENROLL, "test-core": _TEST}
_LISTS = {"core": _CORE_LISTS, "all": _CORE_LISTS | {"enroll-assist": _ASSIST, "test-multi": _TEST}}
_META = ("file", "speaker", "gender", "microphone", "session")


def list_sitw(conditions: str, folder: Path, channel: int | None) -> Listing:
    """List the recordings of `dev/` or `eval/`, with ids like `audio/abcde.flac`.

    A recording of several speakers is labelled with its person of interest.
    """
    if not (folder / "lists").is_dir():
        raise InputError(f"{folder}: has no lists/. Name SITW's dev or eval folder.")
    rows = []
    for name, columns in _LISTS[conditions].items():
        rows += _rows(folder / "lists" / f"{name}.lst", columns)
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
