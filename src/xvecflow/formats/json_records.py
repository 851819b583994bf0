"""Reading a manifest in JSON: an object on each line, a list of objects, or objects by id."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from xvecflow.errors import InputError
from xvecflow.formats.text import read_text

_NAME = re.compile(r".*\.(json|jsonl|ndjson)(\.gz)?", re.IGNORECASE | re.DOTALL)
_OPENING = re.compile(rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"')
_BLANK = re.compile(r"(?:\s+|#.*)*")
_PUNCTUATION = re.compile(r"[\s,:]*")
_IMPOSSIBLE_CHARACTER = re.compile("[\0\ud800-\udc7f\udd00-\udfff]")
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str)


class Record(NamedTuple):
    """One object of a manifest. Its numbers stay text, as the cells of a table do."""

    path: Path
    line: int
    fields: dict[str, Any]

    def error(self, message: str) -> InputError:
        return InputError(f"{self.path}, line {self.line}: {message}")

    def text(self, key: str) -> str:
        """Return a field's text, which is empty if the field is absent or null."""
        value = self.fields.get(key)
        if value is not None and (
            not isinstance(value, str) or _IMPOSSIBLE_CHARACTER.search(value)
        ):
            raise self.error(f"'{key}' should be a text or a number, not {value!r:.60}.")
        return value or ""

    def within(self, key: str) -> list["Record"]:
        """Return the object, or the list of objects, in a field."""
        value = self.fields.get(key) or []
        members = value if isinstance(value, list) else [value]
        return [_record(self.path, self.line, each) for each in members]


def has_json_name(path: Path) -> bool:
    return _NAME.fullmatch(path.name) is not None


def is_json(path: Path) -> bool:
    """Judge by the name, or else by the first characters."""
    try:
        if has_json_name(path) or not path.is_file():
            return has_json_name(path)
        with path.open("rb") as file:
            return _OPENING.match(file.read(256)) is not None
    except OSError:
        return False


def read_records(path: Path) -> Iterator[Record]:
    """Yield each object. Where a file keeps them by id, that id becomes their field 'id'."""
    text = read_text(path, unpack=True)
    line, counted = 1, 0
    for position, value in _values(path, text):
        line, counted = line + text.count("\n", counted, position), position
        yield _record(path, line, value)


def _record(path: Path, line: int, value: object) -> Record:
    if not isinstance(value, dict):
        raise InputError(
            f'{path}, line {line}: expected an object such as {{"audio_filepath": "a.wav"}}, '
            f"not {value!r:.60}."
        )
    return Record(path, line, value)


def _values(path: Path, text: str) -> Iterator[tuple[int, object]]:
    position = _skip(_BLANK, text, 0)
    while position < len(text):
        try:
            value, end = _DECODER.raw_decode(text, position)
        except json.JSONDecodeError as error:
            raise InputError(
                f"{path}, line {error.lineno}: is not valid JSON at column {error.colno}: "
                f"{error.msg.removesuffix(' at')}. Correct it, or check that the file is whole."
            ) from None
        except RecursionError:
            raise InputError(f"{path}: is nested too deeply to be a manifest.") from None
        if isinstance(value, list):
            yield from _members(text, position)
        elif _is_by_id(value):
            members = _members(text, position)
            for (start, key), (_, fields) in zip(members, members, strict=True):
                yield start, fields | {"id": key} if isinstance(fields, dict) else fields
        else:
            yield position, value
        position = _skip(_BLANK, text, end)


def _is_by_id(value: object) -> bool:
    return isinstance(value, dict) and all(isinstance(each, dict) for each in value.values())


def _members(text: str, opening: int) -> Iterator[tuple[int, object]]:
    """Go through a valid list or object again, to learn its lines and keep any repeated key."""
    position = _skip(_PUNCTUATION, text, opening + 1)
    while text[position] not in "]}":
        value, end = _DECODER.raw_decode(text, position)
        yield position, value
        position = _skip(_PUNCTUATION, text, end)


def _skip(pattern: re.Pattern[str], text: str, position: int) -> int:
    found = pattern.match(text, position)
    return found.end() if found else position
