"""NIST's RTTM files, which say who speaks when, and UEM files, which say what to score."""

import math
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar
from urllib.parse import unquote

from xvecflow.errors import InputError
from xvecflow.formats.keys import decode_key, encode_key
from xvecflow.formats.text import read_text

Span = tuple[float, float]
Item = TypeVar("Item")

REFERENCE_FILE = "reference.rttm"

_RTTM_LINE = "SPEAKER recording 1 start duration <NA> <NA> speaker <NA> <NA>"
_SPACES = "Write a space in a name as %20."
_CONFIDENCE = re.compile(r"<.*>|n/?a|nan|none|null|[\d.e+-]+", re.IGNORECASE)
# The other RTTM record types, which are not speaker turns.
_OTHER_KINDS = {
    *("SPKR-INFO", "SEGMENT", "NOSCORE", "NO_RT_METADATA", "LEXEME", "NON-LEX", "NON-SPEECH"),
    *("FILLER", "EDIT", "IP", "CB", "A/P", "SU"),
}


class Turn(NamedTuple):
    start: float
    end: float
    speaker: str


def format_rttm(recording: str, turns: Iterable[Turn], channel: int = 1) -> str:
    lines = []
    for turn in turns:
        # Round before subtracting, so that adjacent turns stay adjacent.
        start, end = round(turn.start, 3), round(turn.end, 3)
        lines.append(
            f"SPEAKER {encode_key(recording)} {channel} {start:.3f} {end - start:.3f} "
            f"<NA> <NA> {encode_key(turn.speaker)} <NA> <NA>\n"
        )
    return "".join(lines)


def read_rttm(path: Path, by_channel: bool = False) -> dict[str, list[Turn]]:
    """Return the turns of each recording, from a file or a folder of them.

    With `by_channel`, every name ends in `@ch` and the channel column as it is written.
    """
    if path.is_dir():
        return _read_folder(path, ".rttm", partial(read_rttm, by_channel=by_channel))
    turns: dict[str, list[Turn]] = {}
    for place, cells in _lines(path):
        if cells[0] in _OTHER_KINDS:
            continue
        # The field after the speaker is a confidence. A word there means a space in the name.
        is_whole = 8 <= len(cells) <= 10 and all(map(_CONFIDENCE.fullmatch, cells[8:9]))
        if cells[0] != "SPEAKER" or not is_whole:
            raise InputError(f"{place}: should be '{_RTTM_LINE}'. {_SPACES}")
        start, duration = (_seconds(place, cell) for cell in cells[3:5])
        turn = Turn(start, round(start + duration, 9), decode_key(cells[7]))
        turns.setdefault(decode_key(cells[1]) + f"@ch{cells[2]}" * by_channel, []).append(turn)
    return {recording: sorted(each) for recording, each in turns.items()}


def read_uem(path: Path, by_channel: bool = False) -> dict[str, list[Span]]:
    """Return the regions to score in each recording, from a file or a folder of them."""
    if path.is_dir():
        return _read_folder(path, ".uem", partial(read_uem, by_channel=by_channel))
    spans: dict[str, list[Span]] = {}
    for place, cells in _lines(path):
        if len(cells) != 4:
            raise InputError(f"{place}: should be 'recording channel start end'. {_SPACES}")
        start, end = (_seconds(place, cell) for cell in cells[2:])
        if end < start:
            raise InputError(f"{place}: ends before it starts. Give the end, not a duration.")
        spans.setdefault(decode_key(cells[0]) + f"@ch{cells[1]}" * by_channel, []).append(
            (start, end)
        )
    return spans


def read_speaker_counts(path: Path) -> dict[str, int]:
    """Read Kaldi's `reco2num_spk`."""
    counts = {}
    for place, cells in _lines(path):
        if len(cells) != 2 or not cells[1].isdecimal() or not int(cells[1]):
            raise InputError(f"{place}: should be 'recording speakers', with 1 or more speakers.")
        counts[decode_key(cells[0])] = int(cells[1])
    return counts


def files_in(folder: Path, suffix: str) -> list[Path]:
    """Find files by suffix at any depth, except hidden ones such as macOS's `._` files."""
    return sorted(
        file
        for file in folder.rglob("*")
        if file.suffix.lower() == suffix
        and not any(part.startswith(".") for part in file.relative_to(folder).parts)
        and not file.is_dir()
    )


def _read_folder(
    folder: Path, suffix: str, read: Callable[[Path], dict[str, list[Item]]]
) -> dict[str, list[Item]]:
    files = files_in(folder, suffix)
    if not files:
        raise InputError(f"{folder}: is a folder with no {suffix} file. Check the path.")
    found: dict[str, list[Item]] = {}
    origins: dict[str, Path] = {}
    for file in files:
        # An empty file stands for a recording with the file's own name.
        own_name = unquote(file.relative_to(folder).with_suffix("").as_posix())
        for recording, items in (read(file) or {own_name: []}).items():
            if recording in found:
                raise InputError(
                    f"{file}: has lines for the recording '{recording}', as {origins[recording]} "
                    "does. Remove one file, or correct the recording's name in its lines."
                )
            found[recording], origins[recording] = items, file
    return found


def _lines(path: Path) -> Iterator[tuple[str, list[str]]]:
    for number, line in enumerate(read_text(path).split("\n"), 1):
        cells = line.split()
        if cells and not cells[0].startswith(";;") and cells[0] != "#":
            yield f"{path}, line {number}", cells


def _seconds(place: str, cell: str) -> float:
    try:
        seconds = float(cell)
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds < math.inf:
        raise InputError(f"{place}: '{cell}' is not a time. Write seconds, like 12.5.")
    return seconds
