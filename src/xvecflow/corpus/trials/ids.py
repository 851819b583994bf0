"""Finding the utterance of a dataset that a list refers to by an id and an optional side."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import NamedTuple

from xvecflow.audio.source import AUDIO_SUFFIXES, AudioSource
from xvecflow.corpus.channels import side_id, split_side_id
from xvecflow.corpus.datasets.each_channel import readable_channel_count
from xvecflow.corpus.names import nearest_id, normalize_accents
from xvecflow.errors import InputError
from xvecflow.formats.dialect import TITLE_HINT
from xvecflow.formats.keys import decode_key

logger = logging.getLogger(__name__)

_SEVERAL = -1
_MAX_SHOWN = 3
_RAW_BYTE = re.compile("[\udc80-\udcff]")


def _normal(name: str) -> str:
    if not name.isascii():
        # A name on disk that is not UTF-8 reads as Windows-1252 in a list.
        name = _RAW_BYTE.sub(lambda byte: _as_windows_1252(byte[0]), name)
        name = normalize_accents(name)
    return name.replace("\\", "/").removeprefix("./")


def _as_windows_1252(byte: str) -> str:
    return byte.encode("utf-8", "surrogateescape").decode("cp1252", "replace")


def _stem(name: str) -> str:
    dot = name.rfind(".")
    return name[:dot] if name[dot:].lower() in AUDIO_SUFFIXES else name


def _file_name(name: str) -> str:
    return name[name.rfind("/") + 1 :]


# Matching rules, from strict to loose. Each transforms the list's id and the dataset's id.
# The last two are for bare file names: a wrong folder never matches by the name alone.
_RULES: list[tuple[Callable[[str], str], Callable[[str], str]]] = [
    (str, str),
    (_stem, _stem),
    (str, _file_name),
    (_stem, lambda name: _stem(_file_name(name))),
]


class UnknownId(InputError):
    """A list names something that the dataset lacks."""


class IdResolver:
    """Matches ids, allowing another extension or none, or a bare file name that is unique."""

    def __init__(self, ids: Sequence[str], dataset: str) -> None:
        self._ids = ids
        self._dataset = dataset
        self._positions = {name: position for position, name in enumerate(ids)}
        self._normal_ids: list[str] = []
        self._indexes: dict[int, dict[str, int]] = {}

    def resolve(self, written: str, origin: Path, line: int) -> int:
        """Return the index in `ids` of an id. `origin` and `line` are used in error messages."""
        position = self.find(written, origin, line)
        if position is None:
            raise self.unknown(written, origin, line)
        return position

    def find(self, written: str, origin: Path, line: int) -> int | None:
        """Like `resolve`, but with None for an unknown id. An ambiguous one is still an error."""
        position = self._positions.get(written)
        if position is None and (position := self._search(written, origin, line)) is not None:
            self._positions[written] = position
        return position

    def unknown(self, written: str, origin: Path, line: int) -> InputError:
        return UnknownId(
            f"{origin}, line {line}: '{written}' is not in the dataset '{self._dataset}'."
            + self._advice(_normal(written), line)
        )

    def _search(self, written: str, origin: Path, line: int) -> int | None:
        name = _normal(written)
        spellings = [name, _normal(decode_key(written))] if "%" in written else [name]
        for rule, spelling in product(range(2 if "/" in name else 4), spellings):
            key = _RULES[rule][0](spelling)
            position = self._index(rule).get(key)
            if position == _SEVERAL:
                raise InputError(f"{origin}, line {line}: {self._ambiguity(written, key, rule)}")
            if position is not None:
                return position
        return None

    def _index(self, rule: int) -> dict[str, int]:
        """Build each rule's index only once a list needs it."""
        if rule not in self._indexes:
            self._normal_ids = self._normal_ids or list(map(_normal, self._ids))
            keys = list(map(_RULES[rule][1], self._normal_ids))
            index = dict(zip(keys, range(len(keys)), strict=True))
            if len(index) < len(keys):
                index.update((key, _SEVERAL) for key, n in Counter(keys).items() if n > 1)
            self._indexes[rule] = index
        return self._indexes[rule]

    def _ambiguity(self, written: str, key: str, rule: int) -> str:
        keys = map(_RULES[rule][1], self._normal_ids)
        matches = [name for name, other in zip(self._ids, keys, strict=True) if other == key]
        shown = ", ".join(f"'{name}'" for name in matches[:_MAX_SHOWN])
        return (
            f"'{written}' fits {len(matches)} utterances of the dataset '{self._dataset}': "
            f"{shown}{', ...' * (len(matches) > _MAX_SHOWN)}. Write the whole id."
        )

    def _advice(self, name: str, line: int) -> str:
        stems = self._index(1)
        parts = _stem(name).split("/")
        for first in range(1, len(parts)):
            if (position := stems.get("/".join(parts[first:]), _SEVERAL)) != _SEVERAL:
                return f" Did you mean '{self._ids[position]}'? Ids start inside the dataset."
        example = f" Its ids look like '{self._ids[0]}'." if self._ids else " It is empty."
        return nearest_id(name, self._ids) or example + TITLE_HINT * (line == 1)


class DatasetIds(NamedTuple):
    """The utterances of the dataset on one side of a trial list."""

    name: str
    speakers: Mapping[str, str]
    """The speaker of each id."""
    audio: Mapping[str, AudioSource] = {}
    """Used to check channels. Utterances that were skipped have no entry."""


class UtteranceFinder:
    """Matches an id to a recording, and then the side to one of that recording's channels."""

    def __init__(self, dataset: DatasetIds) -> None:
        self.dataset = dataset
        self._sides: dict[str, dict[int, str]] = {}
        recordings = dict.fromkeys(dataset.speakers)
        for each in [each for each in recordings if "@ch" in each]:
            name, channel = split_side_id(each)
            if channel is not None:
                self._sides.setdefault(name, {})[channel] = each
                del recordings[each]
                recordings[name] = None
        self._names = list(recordings)
        self._resolver = IdResolver(self._names, dataset.name)
        self._checked: dict[str, set[int]] = {}
        self._has_warned_of_mono = False

    def find(self, written: str, channel: int | None, origin: Path, line: int) -> str:
        """Return the dataset's id for an id and side in a list. `channel` counts from 0."""
        if channel is None and written in self.dataset.speakers:
            return written
        name, in_id = split_side_id(written)
        if in_id is not None and self._resolver.find(written, origin, line) is not None:
            name, in_id = written, None  # a file whose own name ends like '@ch1'
        if in_id is not None and channel not in (None, in_id):
            raise InputError(f"{origin}, line {line}: the side contradicts '{written}'. Fix one.")
        channel = channel if in_id is None else in_id
        position = self._resolver.find(name, origin, line)
        if position is None:
            return self._kaldi_side(name, channel, origin, line)
        found, place = self._names[position], f"{origin}, line {line}"
        sides, is_whole = self._sides.get(found, {}), found in self.dataset.speakers
        if channel is None:
            if not is_whole:
                raise InputError(
                    f"{place}: '{written}' has several channels in the dataset "
                    f"'{self.dataset.name}'. Say which in a column 'side' (for a trial's first "
                    f"id, 'enroll_side'), or write '{side_id(written, min(sides))}'."
                )
            return found
        claim = f"{place}: names channel {channel + 1} of '{name}'"
        if sides:
            if channel not in sides:
                present = " and ".join(str(each + 1) for each in sorted(sides))
                raise InputError(
                    f"{claim}, of which the dataset '{self.dataset.name}' has only channel "
                    f"{present}. Correct the side."
                )
            return sides[channel]
        if channel not in self._checked.setdefault(found, set()):
            self._checked[found].add(channel)
            self._check_side(found, channel, claim)
        return found

    def _kaldi_side(self, name: str, channel: int | None, origin: Path, line: int) -> str:
        """Kaldi's recipes make a recording of each side, and name it like sw02001-B."""
        letter = "" if channel is None else "AB"[channel : channel + 1]
        for suffix in (f"-{letter}", f"_{letter}") if letter else ():
            for each in (name + suffix, name + suffix.lower()):
                if each in self.dataset.speakers:
                    return each
        if normalize_accents(name) in self.dataset.speakers.values():
            raise InputError(
                f"{origin}, line {line}: '{name}' is a speaker of the dataset "
                f"'{self.dataset.name}'. Only a trial's first id may be one; name an utterance."
            )
        raise self._resolver.unknown(name, origin, line)

    def _check_side(self, found: str, channel: int, claim: str) -> None:
        audio = self.dataset.audio.get(found)
        if audio is None:
            return
        if audio.channel not in (None, channel):
            raise InputError(
                f"{claim}, but the dataset '{self.dataset.name}' reads its channel "
                f"{(audio.channel or 0) + 1}. Correct the side, or the dataset's 'channel'."
            )
        # Kaldi's commands choose the side themselves, and the id then says which.
        named = self._checked[found]
        if named == {0} or (channel == 1 and found.upper().endswith(("-B", "_B"))):
            return
        count = readable_channel_count(audio)
        if count is None or count > max(named):
            return
        if count > 1 or len(named) > 1:
            raise InputError(
                f"{claim}, whose audio has {count} channel{'s' * (count > 1)}"
                f"{', though another line names another side' * (count == 1)}. "
                "Correct the side, or give the audio with all its channels."
            )
        # A corpus may have been split into a file for each side that its lists use.
        if not self._has_warned_of_mono:
            logger.warning("%s, which is mono. Such files are taken to hold the side named.", claim)
            self._has_warned_of_mono = True
