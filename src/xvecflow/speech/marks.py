"""Speech that the user has marked, in RTTM files or a Kaldi segments file."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from xvecflow.audio.source import AudioSource
from xvecflow.corpus.channels import parse_channel
from xvecflow.corpus.names import normalize_accents
from xvecflow.errors import InputError
from xvecflow.formats.digests import digest, file_digest
from xvecflow.formats.keys import decode_key
from xvecflow.formats.rttm import Span, files_in, read_rttm
from xvecflow.formats.text import read_text
from xvecflow.speech.regions import Regions, joined

_SEGMENT_LINE = "utterance recording start end"

# A recording's name, its channel from 0 if the line names one, and its stretches of speech.
_Marked = tuple[str, int | None, list[Span]]


class SpeechMarks:
    """The speech of each recording and channel. Who speaks is not read."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._spans: dict[str, dict[int | None, list[Span]]] = {}
        for name, channel, spans in _read(path):
            self._spans.setdefault(normalize_accents(name), {}).setdefault(channel, []).extend(
                spans
            )
        if not self._spans:
            raise InputError(
                f"{path}: marks no speech. Give an RTTM, or lines of '{_SEGMENT_LINE}'."
            )

    @property
    def first_name(self) -> str:
        return next(iter(self._spans))

    def name_among(self, names: Iterable[str]) -> str | None:
        """Return the first of a recording's possible names that has marks."""
        return next((name for name in map(normalize_accents, names) if name in self._spans), None)

    def channels(self, name: str) -> set[int]:
        return {channel for channel in self._spans[name] if channel is not None}

    def regions(self, name: str, channel: int | None = None) -> Regions:
        """Return the speech of one channel, or with None of all. Lines that name no channel
        belong to every one."""
        own = self._spans[name]
        chosen = (each for each in own if channel is None or each in (channel, None))
        return joined([span for each in chosen for span in own[each]])


def marks_digest(path: Path) -> str:
    if not path.is_dir():
        return file_digest(path)
    return digest([(file.name, file_digest(file)) for file in files_in(path, ".rttm")])


def within(regions: Regions, audio: AudioSource) -> Regions:
    """Return what lies in a segment of the recording, in the segment's own time."""
    return joined(regions.clip(audio.start, audio.end) - audio.start)


def _read(path: Path) -> Iterator[_Marked]:
    if path.is_dir():
        return _from_rttm(path)
    lines = [(n, line.split()) for n, line in enumerate(read_text(path).split("\n"), 1)]
    lines = [(n, cells) for n, cells in lines if cells and not cells[0].startswith((";;", "#"))]
    if any(cells[0] == "SPEAKER" and len(cells) > 5 for _, cells in lines):
        return _from_rttm(path)
    return (_from_segment(f"{path}, line {number}", cells) for number, cells in lines)


def _from_rttm(path: Path) -> Iterator[_Marked]:
    found = []
    for key, turns in read_rttm(path, by_channel=True).items():
        name, _, cell = key.rpartition("@ch") if turns else (key, "", "")
        found.append((name, cell, [turn[:2] for turn in turns]))
    # A 0 throughout is a filler, like <NA>. Beside other numbers, it shows that they count from 0.
    cells = {cell for _, cell, _ in found}
    counts_from_0 = {"0", "1"} <= cells
    for name, cell, spans in found:
        yield name, int(cell) if counts_from_0 and cell.isdecimal() else parse_channel(cell), spans


def _from_segment(place: str, cells: list[str]) -> _Marked:
    fault = InputError(f"{place}: should be an RTTM line, or '{_SEGMENT_LINE}' in seconds.")
    try:
        start, end = map(float, cells[2:4])
    except ValueError as error:
        raise fault from error
    # Kaldi's way to say: until the recording ends.
    end = float("inf") if end == -1 else end
    if len(cells) > 5 or not 0 <= start < end:
        raise fault
    # Kaldi's fifth column is the channel, counted from 0.
    cell = "".join(cells[4:])
    return (
        decode_key(cells[1]),
        int(cell) if cell.isdecimal() else parse_channel(cell),
        [(start, end)],
    )
