"""Other toolkits' settings files, read as data, with messages that name the file and the key."""

import json
import re
import reprlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from xvecflow.config.features import FeatureSettings
from xvecflow.errors import InputError
from xvecflow.formats.text import read_text

CHECKPOINT_SUFFIXES = (".pt", ".pth", ".bin", ".ckpt", ".safetensors")
YAML_SUFFIXES = (".yaml", ".yml")
USE_ONNX = "Export the model to ONNX and import that."

_MAX_BYTES = 1 << 20
_LARGEST_SIZE = 1 << 14
_REFERENCE = re.compile(r"<([\w.-]+)>")
_REFERENCE_TAGS = ("!ref", "!copy")
_SHORT = reprlib.Repr()
_SHORT.maxlevel, _SHORT.maxstring, _SHORT.maxother = 2, 100, 100


@dataclass(frozen=True)
class Tagged:
    """A YAML value with a tag, such as `!new:package.Class`. It is kept as data and never run."""

    tag: str
    value: Any

    def __repr__(self) -> str:
        return f"{self.tag} {self.value if isinstance(self.value, str) else '...'}".strip()


class _DataLoader(yaml.SafeLoader):
    def construct_tagged(self, _: str, node: yaml.Node) -> Tagged:
        if isinstance(node, yaml.MappingNode):
            return Tagged(node.tag, self.construct_mapping(node))
        if isinstance(node, yaml.SequenceNode):
            return Tagged(node.tag, self.construct_sequence(node))
        return Tagged(node.tag, node.value)


_DataLoader.add_multi_constructor("", _DataLoader.construct_tagged)


@dataclass(frozen=True)
class Section:
    """A mapping in a settings file, with typed getters that resolve references."""

    path: Path
    values: Mapping[Any, Any]
    top: Mapping[Any, Any]
    prefix: str = ""

    def fault(self, key: str, complaint: str) -> InputError:
        return InputError(f"{self.path}: {self.prefix}{key}: {complaint}")

    def get(self, key: str, default: Any = None) -> Any:
        value = self._resolved(key, self.values.get(key))
        return default if value is None else value

    def section(self, key: str) -> "Section":
        """Return the pairs under the key, or the arguments of the object that it builds."""
        value = self.get(key, {})
        if isinstance(value, Tagged):
            value = value.value or {}
        if not isinstance(value, dict):
            raise self.fault(key, f"should hold 'key: value' pairs, not {_SHORT.repr(value)}.")
        return Section(self.path, value, self.top, f"{self.prefix}{key}.")

    def size(self, key: str, default: int | None = None) -> int:
        return self._as_size(key, self._needed(key, default))

    def sizes(self, key: str, default: list[int]) -> list[int]:
        values = self.get(key, default)
        if not isinstance(values, list):
            raise self.fault(key, f"should be a list in [brackets], not {_SHORT.repr(values)}.")
        return [self._as_size(key, self._resolved(key, value)) for value in values]

    def number(self, key: str, default: float) -> float:
        value = self.get(key, default)
        if isinstance(value, bool) or not isinstance(value, int | float):
            raise self.fault(key, f"should be a number, not {_SHORT.repr(value)}.")
        return value

    def switch(self, key: str, default: bool) -> bool:
        value = self.get(key, default)
        if not isinstance(value, bool):
            raise self.fault(key, f"should be true or false, not {_SHORT.repr(value)}.")
        return value

    def choice(
        self, key: str, supported: Collection[Any], default: Any = None, fix: str = USE_ONNX
    ) -> Any:
        """Return the value, or the toolkit's default, and refuse one that is not supported."""
        value = self._needed(key, default)
        if value not in list(supported):
            found = _SHORT.repr(value) + ", the toolkit's default," * (self.get(key) is None)
            only = ", ".join(map(str, supported))
            raise self.fault(key, f"{found} is not supported, only {only}. {fix}")
        return value

    def refuse_others(self, *known: str) -> None:
        """Refuse keys other than `known`, since an unknown setting may change the embedding."""
        for key in self.values:
            if key not in known:
                raise self.fault(
                    key, "is not supported. Remove it if it does not change the embedding."
                )

    def _needed(self, key: str, default: Any) -> Any:
        if (value := self.get(key, default)) is None:
            raise self.fault(key, "is missing. Use the file that came with the checkpoint.")
        return value

    def _as_size(self, key: str, value: Any) -> int:
        if isinstance(value, bool) or not isinstance(value, int) or not 0 < value <= _LARGEST_SIZE:
            raise self.fault(
                key,
                f"should be a whole number from 1 to {_LARGEST_SIZE}, not {_SHORT.repr(value)}.",
            )
        return value

    def _resolved(self, key: str, value: Any) -> Any:
        """SpeechBrain writes a reference as `!ref <name>`, and 3D-Speaker as `<name>`."""
        followed = set()
        while True:
            is_reference = isinstance(value, Tagged) and value.tag in _REFERENCE_TAGS
            text = value.value if is_reference else value
            if not (isinstance(text, str) and (found := _REFERENCE.fullmatch(text))):
                return value
            if found[1] in followed or found[1] not in self.top:
                raise self.fault(key, f"refers to {text}, which has no value. Give it one.")
            followed.add(found[1])
            value = self.top[found[1]]


def read_settings(path: Path) -> Section:
    """Read a YAML or JSON file. Nothing that it names is imported or run."""
    text = read_text(path, max_bytes=_MAX_BYTES)
    fix = "Use the file that came with the checkpoint."
    try:
        values = json.loads(text) if path.suffix == ".json" else yaml.load(text, _DataLoader)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: {error.msg}. {fix}") from error
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{path}{line}: {error.problem}. {fix}") from error
    # PyYAML's own constructors raise the last three for a value that does not fit its type.
    except (yaml.YAMLError, RecursionError, ValueError, LookupError, AttributeError) as error:
        raise InputError(f"{path}: cannot be parsed. {fix}") from error
    if not isinstance(values, dict):
        raise InputError(f"{path}: should hold 'key: value' lines. {fix}")
    return Section(path, values, values)


def changed_features(origin: Path, base: FeatureSettings, **changes: Any) -> FeatureSettings:
    """Return `base` with `changes`, reporting_errors the file `origin` if they are invalid."""
    try:
        return FeatureSettings(**base.changed() | changes)
    except ValidationError as error:
        fault = error.errors()[0]
        cause = ": ".join([*map(str, fault["loc"]), fault["msg"].removeprefix("Value error, ")])
        raise InputError(f"{origin}: its front end cannot be computed: {cause}") from error


def mentions(path: Path, pattern: str) -> bool:
    """Return whether this is a short text file that matches `pattern`, without parsing it."""
    try:
        return re.search(pattern, read_text(path, max_bytes=_MAX_BYTES)) is not None
    except InputError:
        return False


def missing_file(path: Path, needed_for: str) -> InputError:
    if path.is_symlink():
        return InputError(f"{path}: is a link to a file that is gone. Download the model again.")
    return InputError(f"{path}: is missing, and {needed_for} needs it. Download the whole model.")
