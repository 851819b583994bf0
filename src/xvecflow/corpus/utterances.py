"""The utterance table, to which every kind of dataset is converted."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from xvecflow.audio.source import AudioSource
from xvecflow.formats.tsv import gc_paused, read_tsv, write_tsv
from xvecflow.formats.versioned import damaged

COLUMNS = ("utterance", "speaker", "session", "path", "start", "end", "channel", "command")
MIX = "mix"


@dataclass(frozen=True, slots=True)
class Utterance:
    id: str
    speaker: str
    """Empty if unknown."""
    session: str
    """Empty if unknown. Session names need only be unique within a speaker."""
    audio: AudioSource


@dataclass(frozen=True)
class Listing:
    utterances: list[Utterance]
    left_out: list[tuple[str, str, str]]
    """The id, path and reason for each file that looks like audio but cannot be used."""
    multichannel: int = 0
    """The number of multichannel utterances. It is counted only with `channel: each`."""


def to_row(utterance: Utterance) -> tuple[str, ...]:
    """Return the cells for COLUMNS. Channels are written from 1, as in users' tables."""
    audio = utterance.audio
    return (
        utterance.id,
        utterance.speaker,
        utterance.session,
        "" if audio.is_command else audio.location,
        str(audio.start) if audio.start or audio.end is not None else "",
        "" if audio.end is None else str(audio.end),
        MIX * audio.mix_is_wanted if audio.channel is None else str(audio.channel + 1),
        audio.location if audio.is_command else "",
    )


def from_row(row: dict[str, str]) -> Utterance:
    audio = AudioSource(
        row["command"] or row["path"],
        float(row["start"] or 0),
        float(row["end"]) if row["end"] else None,
        int(row["channel"]) - 1 if row["channel"] not in ("", MIX) else None,
        bool(row["command"]),
        row["channel"] == MIX,
    )
    return Utterance(row["utterance"], row["speaker"], row["session"], audio)


def write_utterances(path: Path, utterances: Iterable[Utterance]) -> None:
    write_tsv(path, COLUMNS, map(to_row, utterances))


@gc_paused()
def read_utterances(path: Path) -> list[Utterance]:
    """Read a table that the workflow wrote; users' tables go through `list_dataset`."""
    try:
        return [from_row(row) for row in read_tsv(path)]
    except KeyError as error:
        raise damaged(path, f"no column {error}") from None
    except ValueError as error:
        raise damaged(path, str(error)) from None
