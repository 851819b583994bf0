"""One page on which to see and hear who speaks when. It holds its own audio."""

import base64
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

from xvecflow.audio.decoder import Decoder
from xvecflow.audio.opening import open_decoder
from xvecflow.audio.source import AudioSource, UnusableAudio
from xvecflow.errors import InputError
from xvecflow.formats.atomic import atomic_path
from xvecflow.formats.rttm import Turn
from xvecflow.report.mp3 import LEAD_IN_SECONDS, encode_mp3
from xvecflow.report.templating import load_template

# A browser holds the whole page in memory, and an hour of audio adds 14 MB to it.
MAX_HOURS = 12
_PIECE_BYTES = 3 << 18


class Played(NamedTuple):
    name: str
    audio: AudioSource
    """Its whole file is played, so the turns' times count from the start of that."""
    turns: Sequence[Turn]


class _Speaker(NamedTuple):
    turns: list[Turn]
    seconds: float


class _Section(NamedTuple):
    name: str
    seconds: float
    turns: list[Turn]
    speakers: dict[str, _Speaker]
    """In the order in which they first speak."""
    audio: Iterator[str]
    """Pieces of base64, each of which decodes alone."""


def write_player(path: Path, recordings: Sequence[Played]) -> None:
    check_playable(path, [each.audio for each in recordings])
    page = load_template("player.html", clock=_clock).generate(
        names=[each.name for each in recordings],
        sections=_sections(path, recordings),
        lead_in=LEAD_IN_SECONDS,
    )
    # A file's name need not be UTF-8.
    with atomic_path(path) as scratch, scratch.open("w", encoding="utf-8", errors="replace") as out:
        out.writelines(page)


def check_playable(path: Path, sources: Iterable[AudioSource]) -> None:
    """Refuse audio whose headers show it to be too long for one page, without decoding it."""
    seconds = 0.0
    for source in sources:
        if not source.is_command:
            # Audio that cannot be opened is reported where it is decoded.
            with suppress(UnusableAudio), open_decoder(source) as decoder:
                seconds += (decoder.frames or 0) / decoder.rate
            _check_length(path, seconds)


def _check_length(path: Path, seconds: float) -> None:
    if seconds > MAX_HOURS * 3600:
        raise InputError(
            f"{path}: would hold more than {MAX_HOURS} hours of audio, which is too much for a "
            "browser. Put fewer recordings on one page."
        )


@contextmanager
def _opened(source: AudioSource) -> Iterator[Decoder]:
    try:
        with open_decoder(source) as decoder:
            yield decoder
    except UnusableAudio as error:
        raise InputError(f"{source.location}: {error}. Leave it out of the page.") from error


def _sections(path: Path, recordings: Sequence[Played]) -> Iterator[_Section]:
    """Encode each recording when the page reaches it."""
    earlier_seconds = 0.0
    for name, source, given in recordings:
        with tempfile.TemporaryFile() as mp3:
            seconds = 0.0
            with _opened(source) as decoder:
                for seconds in encode_mp3(decoder, source.channel, mp3):
                    _check_length(path, earlier_seconds + seconds)
            earlier_seconds += seconds
            turns = sorted(turn for turn in given if turn.end > turn.start)
            seconds = max([seconds, *(turn.end for turn in turns)])
            yield _Section(name, seconds, turns, _speakers(turns), _base64_pieces(mp3))


def _base64_pieces(file: IO[bytes]) -> Iterator[str]:
    file.seek(0)
    while piece := file.read(_PIECE_BYTES):
        yield base64.b64encode(piece).decode()


def _speakers(turns: Iterable[Turn]) -> dict[str, _Speaker]:
    grouped: dict[str, list[Turn]] = {}
    for turn in turns:
        grouped.setdefault(turn.speaker, []).append(turn)
    return {name: _Speaker(own, _talking_seconds(own)) for name, own in grouped.items()}


def _talking_seconds(turns: Iterable[Turn]) -> float:
    """Of sorted turns. Time in which they overlap counts once."""
    seconds = reached = 0.0
    for turn in turns:
        seconds += max(0.0, turn.end - max(turn.start, reached))
        reached = max(reached, turn.end)
    return seconds


def _clock(seconds: float) -> str:
    minutes, tenths = divmod(round(10 * seconds), 600)
    hours, minutes = divmod(minutes, 60)
    return (f"{hours}:{minutes:02}" if hours else str(minutes)) + f":{tenths / 10:04.1f}"
