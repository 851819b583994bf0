"""Speech that the user has marked, in an RTTM or a Kaldi segments file."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from xvecflow.audio.source import AudioSource
from xvecflow.corpus.names import normalize_accents
from xvecflow.corpus.recordings import by_side
from xvecflow.errors import InputError
from xvecflow.formats.keys import decode_key
from xvecflow.formats.rttm import Span, read_rttm
from xvecflow.formats.text import read_text
from xvecflow.speech.regions import Regions, joined

_SEGMENT_LINE = "utterance recording start end"


def read_marks(path: Path, names_by_channel: Iterable[str] | None = None) -> dict[str, Regions]:
    """Return each recording's speech. Who speaks is not read.

    Given the names in a dataset of sides, an RTTM's channel column tells those apart.
    """
    lines = [(n, line.split()) for n, line in enumerate(read_text(path).split("\n"), 1)]
    lines = [(n, cells) for n, cells in lines if cells and not cells[0].startswith((";;", "#"))]
    spans: dict[str, list[Span]] = {}
    if any(cells[0] == "SPEAKER" and len(cells) > 5 for _, cells in lines):
        turns = read_rttm(path, names_by_channel is not None)
        if names_by_channel is not None:
            turns = by_side(turns, names_by_channel, path)
        spans = {name: [turn[:2] for turn in each] for name, each in turns.items()}
    else:
        for number, cells in lines:
            span = _segment(f"{path}, line {number}", cells)
            spans.setdefault(decode_key(cells[1]), []).append(span)
    if not spans:
        raise InputError(f"{path}: marks no speech. Give an RTTM, or lines of '{_SEGMENT_LINE}'.")
    return {normalize_accents(name): joined(each) for name, each in spans.items()}


def marks_of(marks: Mapping[str, Regions], names: Iterable[str]) -> Regions | None:
    """Return the marks under the first of a recording's names that has any."""
    return next((marks[name] for name in map(normalize_accents, names) if name in marks), None)


def within(regions: Regions, audio: AudioSource) -> Regions:
    """Return what lies in a segment of the recording, in the segment's own time."""
    return joined(regions.clip(audio.start, audio.end) - audio.start)


def _segment(place: str, cells: list[str]) -> Span:
    fault = InputError(f"{place}: should be an RTTM line, or '{_SEGMENT_LINE}' in seconds.")
    try:
        start, end = map(float, cells[2:4])
    except ValueError as error:
        raise fault from error
    # Kaldi's way to say: until the recording ends.
    end = float("inf") if end == -1 else end
    if len(cells) > 5 or not 0 <= start < end:
        raise fault
    return start, end
