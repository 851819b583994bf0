"""A dataset as the recordings to diarize, with all that the user knows of each."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath

from pydantic import BaseModel

from xvecflow.audio.source import AUDIO_SUFFIXES
from xvecflow.corpus.utterances import Utterance
from xvecflow.formats.rttm import Span, Turn
from xvecflow.formats.versioned import Format, read_json, write_json

RECORDINGS_FORMAT = Format("recordings", 1)


class Recording(BaseModel):
    name: str
    utterances: list[str]
    """One, or its segments."""
    channel: int = 1
    start: float = 0
    end: float | None = None
    """The stretch of the file in which its segments lie."""
    speakers: int | None = None
    """How many, if that is given."""
    reference: list[Turn] | None = None
    """None if it is not scored."""
    scored: list[Span] | None = None
    """None for all of it."""

    @property
    def speakers_heard(self) -> set[str]:
        """Those of the reference who speak between `start` and `end`."""
        end = math.inf if self.end is None else self.end
        return {t.speaker for t in self.reference or () if t.end > self.start and t.start < end}


def group_recordings(utterances: Iterable[Utterance]) -> list[tuple[Recording, list[str]]]:
    """Gather the segments of each file and channel. Each comes with the names it may go by."""
    groups: dict[object, list[Utterance]] = {}
    for each in utterances:
        is_segment = each.audio.start or each.audio.end is not None
        key = (each.audio.location, each.audio.channel) if is_segment else each.id
        groups.setdefault(key, []).append(each)
    options = [_names(group, isinstance(key, tuple)) for key, group in groups.items()]
    uses = Counter(name for names in options for name in names)
    firsts = Counter(name for names in options for name in names[:1])
    found = []
    for group, names in zip(groups.values(), options, strict=True):
        # Its best name stays its own, even if a file in another folder is called the same.
        own = [name for n, name in enumerate(names) if (uses if n else firsts)[name] == 1]
        own = own or [group[0].id]
        ids, channel = [each.id for each in group], (group[0].audio.channel or 0) + 1
        start, ends = min(each.audio.start for each in group), [each.audio.end for each in group]
        end = None if None in ends else max(filter(None, ends), default=None)
        recording = Recording(name=own[0], utterances=ids, channel=channel, start=start, end=end)
        found.append((recording, own))
    return found


def _names(group: Sequence[Utterance], in_segments: bool) -> list[str]:
    """Best first."""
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


def _without_suffix(name: str) -> str:
    stem, _, suffix = name.rpartition(".")
    return stem if stem and f".{suffix.lower()}" in AUDIO_SUFFIXES else name


def write_recordings(path: Path, recordings: Iterable[Recording]) -> None:
    rows = [each.model_dump(exclude_defaults=True) for each in recordings]
    write_json(path, RECORDINGS_FORMAT, {"recordings": rows})


def read_recordings(path: Path) -> list[Recording]:
    return [Recording(**row) for row in read_json(path, RECORDINGS_FORMAT)["recordings"]]
