"""Matching the ids that a list writes to those of a dataset."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import product
from pathlib import Path

from xvecflow.audio.source import AUDIO_SUFFIXES
from xvecflow.corpus.names import composed, nearest_id
from xvecflow.errors import InputError
from xvecflow.formats.dialect import TITLE_HINT
from xvecflow.formats.keys import decode_key

_SEVERAL = -1
_MOST_SHOWN = 3
_RAW_BYTE = re.compile("[\udc80-\udcff]")


def _normal(name: str) -> str:
    if not name.isascii():
        # A name on disk that is not UTF-8 reads as Windows-1252 in a list.
        name = _RAW_BYTE.sub(lambda byte: _as_windows_1252(byte[0]), name)
        name = composed(name)
    return name.replace("\\", "/").removeprefix("./")


def _as_windows_1252(byte: str) -> str:
    return byte.encode("utf-8", "surrogateescape").decode("cp1252", "replace")


def _stem(name: str) -> str:
    dot = name.rfind(".")
    return name[:dot] if name[dot:].lower() in AUDIO_SUFFIXES else name


def _file_name(name: str) -> str:
    return name[name.rfind("/") + 1 :]


# From strict to loose: what a written id and a dataset's id are reduced to before comparing.
# The last two are for bare file names: a wrong folder never matches by the name alone.
_RULES: list[tuple[Callable[[str], str], Callable[[str], str]]] = [
    (str, str),
    (_stem, _stem),
    (str, _file_name),
    (_stem, lambda name: _stem(_file_name(name))),
]


class IdResolver:
    def __init__(self, ids: Sequence[str], dataset: str) -> None:
        self._ids = ids
        self._dataset = dataset
        self._positions = {name: position for position, name in enumerate(ids)}
        self._normal_ids: list[str] = []
        self._indexes: dict[int, dict[str, int]] = {}

    def resolve(self, written: str, origin: Path, line: int) -> int:
        """Return the position in `ids` of what line `line` of the file `origin` calls `written`."""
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
        return InputError(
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
        shown = ", ".join(f"'{name}'" for name in matches[:_MOST_SHOWN])
        return (
            f"'{written}' fits {len(matches)} utterances of the dataset '{self._dataset}': "
            f"{shown}{', ...' * (len(matches) > _MOST_SHOWN)}. Write the whole id."
        )

    def _advice(self, name: str, line: int) -> str:
        stems = self._index(1)
        parts = _stem(name).split("/")
        for first in range(1, len(parts)):
            if (position := stems.get("/".join(parts[first:]), _SEVERAL)) != _SEVERAL:
                return f" Did you mean '{self._ids[position]}'? Ids start inside the dataset."
        example = f" Its ids look like '{self._ids[0]}'." if self._ids else " It is empty."
        return nearest_id(name, self._ids) or example + TITLE_HINT * (line == 1)
