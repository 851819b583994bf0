"""The lines of a Kaldi config file: a type, `key=value` options and a comment."""

import re
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from xvecflow.errors import InputError, did_you_mean

MAX_CHARACTERS = 1_000_000
MAX_LINE = 10_000

NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.-]{0,199}")
INTEGER = re.compile(r"[+-]?[0-9]{1,12}")

_NEWLINE = re.compile(r"\r\n|[\r\n\x85\u2028\u2029]")
_VARIABLE = re.compile(r"\$(?:\{(\w+)\}|(\w+))")
_KEY_OR_QUOTED = re.compile(r"""(?<![\w-])([A-Za-z][\w-]*) ?=|"[^"]*"|'[^']*'""")
# What word processors and web pages make of hyphens and quotes, and the marks they hide in text.
_TYPOGRAPHY = str.maketrans(
    "\u2010\u2011\u2012\u2013\u2014\u2212\u201c\u201d\u2018\u2019",
    "------\"\"''",
    "\ufeff\u200b\u200c\u200d\u200e\u200f\u2060\u00ad\x1a",
)


@dataclass
class Line:
    """A line with no type is blank or only a comment. Values keep their quotes."""

    origin: str
    number: int
    kind: str = ""
    options: dict[str, str] = field(default_factory=dict)
    comment: str = ""

    def say(self, message: str) -> str:
        return f"{self.origin}, line {self.number}: {message}"

    def error(self, message: str) -> InputError:
        return InputError(self.say(message))

    def __str__(self) -> str:
        options = (f"{key}={value}" for key, value in self.options.items())
        return " ".join(filter(None, [self.kind, *options, self.comment]))


def shorten(text: str) -> str:
    """Make the user's text fit in a message."""
    text = text if len(text) <= 60 else text[:57] + "..."
    return "".join(letter if letter.isprintable() else "?" for letter in text)


def read_lines(text: str, origin: str, variables: Mapping[str, str]) -> Iterator[Line]:
    """Split the text into lines and options, with `$name` and `${name}` filled in."""
    if len(text) > MAX_CHARACTERS:
        raise InputError(
            f"{origin} has {len(text):,} characters, over the limit of {MAX_CHARACTERS:,}. "
            "Is it the right file?"
        )
    for number, written in _joined_lines(text):
        line = Line(origin, number)
        code, mark, comment = written.partition("#")
        line.comment = mark + _fill(comment.rstrip(), variables)
        if len(code) > MAX_LINE:
            raise line.error(f"the line is over the limit of {MAX_LINE:,} characters.")
        code = " ".join(unicodedata.normalize("NFKC", code).translate(_TYPOGRAPHY).split())
        _check_variables(line, code, variables)
        line.kind, _, rest = _fill(code, variables).partition(" ")
        _split_options(line, rest)
        yield line


def _joined_lines(text: str) -> Iterator[tuple[int, str]]:
    """Join lines that end in a backslash, as the shell does in Kaldi's recipes."""
    held: list[str] = []
    for number, written in enumerate([*_NEWLINE.split(text.rstrip()), ""], start=1):
        if "#" not in written and written.rstrip().endswith("\\"):
            held.append(written.rstrip()[:-1])
        else:
            yield number - len(held), "".join([*held, written])
            held = []


def _fill(text: str, variables: Mapping[str, str]) -> str:
    return _VARIABLE.sub(lambda found: variables.get(found[1] or found[2], found[0]), text)


def _check_variables(line: Line, code: str, variables: Mapping[str, str]) -> None:
    for found in _VARIABLE.finditer(code):
        name = found[1] or found[2]
        if name not in variables:
            known = f" Only {', '.join(variables)} are filled in." if variables else ""
            raise line.error(
                f"the variable {shorten(found[0])} has no value here; write its value instead."
                f"{known}{did_you_mean(name, variables)}"
            )


def _split_options(line: Line, text: str) -> None:
    # A value runs up to the next key, so that descriptors may hold spaces.
    keys = [found for found in _KEY_OR_QUOTED.finditer(text) if found[1]]
    starts = [*(found.start() for found in keys), len(text)]
    if stray := text[: starts[0]].strip():
        raise line.error(
            f"expected key=value after '{shorten(line.kind)}', but found '{shorten(stray)}'. "
            "A comment starts with #."
        )
    for found, end in zip(keys, starts[1:], strict=True):
        if found[1] in line.options:
            raise line.error(f"{shorten(found[1])} is given twice. Keep one, and one layer a line.")
        line.options[found[1]] = text[found.end() : end].strip()
