"""The recordings of a dataset that is diarized, with their references and speaker counts."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

from pydantic import BaseModel

from xvecflow.audio.source import AUDIO_SUFFIXES
from xvecflow.corpus.channels import CHANNEL_HINT, parse_channel, side_id, split_side_id
from xvecflow.corpus.names import normalize_accents
from xvecflow.corpus.utterances import Utterance
from xvecflow.errors import InputError
from xvecflow.formats.rttm import Span, Turn
from xvecflow.formats.versioned import Format, read_json, write_json

RECORDINGS_FORMAT = Format("recordings", 1, checksummed=True)

Item = TypeVar("Item", bound=tuple[Any, ...])


class Recording(BaseModel):
    name: str
    utterances: list[str]
    """The id of the whole recording, or the ids of its segments."""
    channel: int = 1
    file_id: str | None = None
    """Its name in RTTM lines, if it shares that name with the file's other channels."""
    start: float = 0
    end: float | None = None
    """`start` and `end` give the part of the file in which its segments lie."""
    speakers: int | None = None
    """The number of speakers, if the user gave it."""
    reference: list[Turn] | None = None
    """The reference turns, or None if the recording is not scored."""
    scored: list[Span] | None = None
    """The regions to score, from a UEM file, or None for the whole recording."""

    @property
    def reference_speakers(self) -> set[str]:
        """The speakers in the reference who talk between `start` and `end`."""
        end = math.inf if self.end is None else self.end
        return {t.speaker for t in self.reference or () if t.end > self.start and t.start < end}


def group_recordings(
    utterances: Iterable[Utterance], by_channel: bool = False
) -> list[tuple[Recording, list[str]]]:
    """Group segments by file and channel. Return each recording with the names that match it."""
    groups: dict[object, list[Utterance]] = {}
    for each in utterances:
        is_segment = each.audio.start or each.audio.end is not None
        key = (each.audio.location, each.audio.channel) if is_segment else each.id
        groups.setdefault(key, []).append(each)
    names_of = _names_by_channel if by_channel else _names
    options = [names_of(group, isinstance(key, tuple)) for key, group in groups.items()]
    uses = Counter(name for names in options for name in names)
    firsts = Counter(name for names in options for name in names[:1])
    found = []
    for group, names in zip(groups.values(), options, strict=True):
        # A recording keeps its preferred name even if that is another recording's alternative.
        own = [name for n, name in enumerate(names) if (uses if n else firsts)[name] == 1]
        own = own or [group[0].id]
        ids, channel = [each.id for each in group], (group[0].audio.channel or 0) + 1
        start, ends = min(each.audio.start for each in group), [each.audio.end for each in group]
        end = None if None in ends else max(filter(None, ends), default=None)
        recording = Recording(name=own[0], utterances=ids, channel=channel, start=start, end=end)
        found.append((recording, own))
    return found


def _names(group: Sequence[Utterance], in_segments: bool) -> list[str]:
    """Return the names by which a reference may refer to a recording, preferred name first."""
    first, file = group[0], PurePosixPath(group[0].audio.location).name
    of_file = [] if first.audio.is_command else [_without_suffix(file), file]
    if not in_segments:
        return list(dict.fromkeys([_without_suffix(first.id), first.id, *of_file]))
    # Kaldi's recording id is kept as the session, while a table's default session is its path.
    session = first.session if all(each.session == first.session for each in group) else ""
    named = [session] if session == _without_suffix(session) else []
    channel = (first.audio.channel or 0) + 1
    sides = [f"{name}-{channel}" for name in [*named, *of_file[:1]] if name]
    return list(dict.fromkeys(filter(None, [*named, *of_file, _without_suffix(session), *sides])))


def _names_by_channel(group: Sequence[Utterance], in_segments: bool) -> list[str]:
    """Like `_names`, plus names such as `call@ch2` for an RTTM name with its channel column."""
    first, names = group[0], _names(group, in_segments)
    whole, channel = split_side_id(first.id)
    if channel is not None:
        # A name like call-2 tells the sides apart by itself.
        shared = _names([replace(first, id=whole), *group[1:]], in_segments)
        shared = [
            name
            for name in shared
            if name.removesuffix(f"-{channel + 1}") not in set(shared) - {name}
        ]
        return list(dict.fromkeys([*(side_id(name, channel) for name in shared), *names]))
    if first.audio.channel is None or first.audio.is_command:
        return names
    file = PurePosixPath(first.audio.location).name
    return names + [side_id(name, first.audio.channel) for name in (_without_suffix(file), file)]


def by_side(
    values: Mapping[str, list[Item]], names: Iterable[str], file: object
) -> dict[str, list[Item]]:
    """Key RTTM or UEM entries by recording, using the channel only for multichannel ones."""
    sided = {
        whole
        for whole, side in map(split_side_id, map(normalize_accents, names))
        if side is not None
    }
    found: dict[str, list[Item]] = {}
    for key, items in values.items():
        name, _, cell = key.rpartition("@ch") if items else (key, "", "")
        if items and normalize_accents(name) in sided:
            if (channel := parse_channel(cell)) is None:
                raise InputError(f"{file}: '{name}' has the channel '{cell}', but {CHANNEL_HINT}")
            name = side_id(name, channel)
        found[name] = sorted(found.get(name, []) + items)
    return found


def _without_suffix(name: str) -> str:
    stem, _, suffix = name.rpartition(".")
    return stem if stem and f".{suffix.lower()}" in AUDIO_SUFFIXES else name


def write_recordings(path: Path, recordings: Iterable[Recording]) -> None:
    rows = [each.model_dump(exclude_defaults=True) for each in recordings]
    write_json(path, RECORDINGS_FORMAT, {"recordings": rows})


def read_recordings(path: Path) -> list[Recording]:
    return [Recording(**row) for row in read_json(path, RECORDINGS_FORMAT)["recordings"]]
