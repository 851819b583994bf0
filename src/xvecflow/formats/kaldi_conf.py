"""The files of `--option=value` lines that Kaldi's programs take with --config."""

from collections.abc import Mapping
from pathlib import Path

from xvecflow.errors import InputError, did_you_mean
from xvecflow.formats.atomic import write_text
from xvecflow.formats.text import read_text

Option = bool | int | float | str

_FLAGS = {"": True, "true": True, "t": True, "1": True, "false": False, "f": False, "0": False}
_MAX_BYTES = 1 << 20


def read_conf(path: Path, defaults: Mapping[str, Option]) -> dict[str, Option]:
    """Return every option, with the type of its default. As in Kaldi, the last value wins."""
    options = dict(defaults)
    for number, written in enumerate(read_text(path, max_bytes=_MAX_BYTES).split("\n"), start=1):
        line, place = written.partition("#")[0].strip(), f"{path}, line {number}"
        if not line:
            continue
        if not line.startswith("--"):
            raise InputError(f"{place}: expected --option=value, but found {line[:60]!r}.")
        key, _, text = (part.strip() for part in line[2:].partition("="))
        key = key.lower().replace("_", "-")
        if key not in defaults:
            hint = did_you_mean(key, defaults) or " Remove it if the model was trained without it."
            raise InputError(f"{place}: the option --{key[:60]} is not known here.{hint}")
        usual = defaults[key]
        try:
            options[key] = _FLAGS[text.lower()] if isinstance(usual, bool) else type(usual)(text)
        except (KeyError, ValueError):
            raise InputError(
                f"{place}: {text[:60]!r} is not a valid value for --{key}. "
                f"Write it as in {format_option(key, usual)}."
            ) from None
    return options


def write_conf(path: Path, options: Mapping[str, Option]) -> None:
    write_text(path, "".join(f"{format_option(*option)}\n" for option in options.items()))


def format_option(key: str, value: Option) -> str:
    return f"--{key}={str(value).lower() if isinstance(value, bool) else value}"
