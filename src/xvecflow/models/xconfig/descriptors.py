"""Kaldi's descriptors: the `input=` expressions that splice, shift, scale and add layers."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from xvecflow.errors import InputError, did_you_mean
from xvecflow.models.xconfig.lines import INTEGER, NAME, Line, shorten

MAX_NESTING = 50

_FUNCTIONS = ("Append", "Offset", "Sum", "Scale")
_TOKEN = re.compile(r"[(),@]|[^\s(),@]+")
_BACK_REFERENCE = re.compile(r"\[ ?-([0-9]{1,9}) ?\]")
_NUMBER = re.compile(r"[+-]?([0-9]{1,9}(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9])?")


@dataclass(frozen=True)
class Term:
    """A node's value `offset` frames later, times `scale`."""

    node: str
    offset: int = 0
    scale: float = 1.0

    def __str__(self) -> str:
        shifted = f"{self.node}@{self.offset}" if self.offset else self.node
        return shifted if self.scale == 1 else f"{self.scale}*{shifted}"


# Any descriptor comes down to parts that are appended, each a sum of terms.
Part = tuple[Term, ...]
Descriptor = tuple[Part, ...]


def name_back_references(text: str, earlier: Sequence[str], line: Line) -> str:
    """Replace [-1], [-2] and so on by the names of the layers that many lines above."""

    def name(found: re.Match[str]) -> str:
        if not 1 <= int(found[1]) <= len(earlier):
            raise line.error(f"{found[0]} is not one of the {len(earlier)} layers above this one.")
        return earlier[-int(found[1])]

    return _BACK_REFERENCE.sub(name, text)


def parse_descriptor(
    text: str, line: Line, previous: str, resolve: Callable[[str], str]
) -> Descriptor:
    """Parse `text`. A bare integer shifts the layer `previous`; `resolve` names a layer's node."""
    parser = _Parser(text, line, previous, resolve)
    descriptor = parser.expression(depth=0)
    parser.expect("")
    return descriptor


class _Parser:
    def __init__(self, text: str, line: Line, previous: str, resolve: Callable[[str], str]) -> None:
        self._text = text
        self._line = line
        self._previous = previous
        self._resolve = resolve
        self._tokens = ["", *reversed(_TOKEN.findall(text))]

    def expression(self, depth: int) -> Descriptor:
        if depth > MAX_NESTING:
            raise self._error(f"it is nested over the limit of {MAX_NESTING} levels.")
        if INTEGER.fullmatch(self._tokens[-1]):
            return ((Term(self._resolve(self._previous), self._offset()),),)
        word = self._take(NAME, "a layer's name or a frame offset")
        if self._accept("("):
            descriptor = self._call(word, depth + 1)
            self.expect(")")
            return descriptor
        return ((Term(self._resolve(word), self._offset() if self._accept("@") else 0),),)

    def expect(self, token: str) -> None:
        if not self._accept(token):
            raise self._unexpected(f"'{token}'" if token else "the end")

    def _call(self, function: str, depth: int) -> Descriptor:
        if function == "Append":
            return tuple(part for argument in self._arguments(depth) for part in argument)
        if function == "Sum":
            arguments = self._arguments(depth)
            if len({len(argument) for argument in arguments}) > 1:
                raise self._error("the arguments of Sum must append equally many parts.")
            return tuple(sum(parts, ()) for parts in zip(*arguments, strict=True))
        if function == "Offset":
            inner = self.expression(depth)
            self.expect(",")
            offset = self._offset()
            return _each_term(inner, lambda term: replace(term, offset=term.offset + offset))
        if function == "Scale":
            scale = float(self._take(_NUMBER, "a number"))
            self.expect(",")
            inner = self.expression(depth)
            return _each_term(inner, lambda term: replace(term, scale=term.scale * scale))
        raise self._error(
            f"{shorten(function)}() is not supported; {', '.join(_FUNCTIONS)} are."
            f"{did_you_mean(function.capitalize(), _FUNCTIONS)}"
        )

    def _arguments(self, depth: int) -> list[Descriptor]:
        arguments = [self.expression(depth)]
        while self._accept(","):
            arguments.append(self.expression(depth))
        return arguments

    def _offset(self) -> int:
        return int(self._take(INTEGER, "a whole number of frames"))

    def _take(self, pattern: re.Pattern[str], wanted: str) -> str:
        if not pattern.fullmatch(self._tokens[-1]):
            raise self._unexpected(wanted)
        return self._tokens.pop()

    def _accept(self, token: str) -> bool:
        found = self._tokens[-1] == token
        if found:
            self._tokens.pop()
        return found

    def _unexpected(self, wanted: str) -> InputError:
        found = f"'{shorten(self._tokens[-1])}'" if self._tokens[-1] else "the end"
        return self._error(f"expected {wanted}, but found {found}.")

    def _error(self, message: str) -> InputError:
        return self._line.error(f"in input={shorten(self._text)}, {message}")


def _each_term(descriptor: Descriptor, change: Callable[[Term], Term]) -> Descriptor:
    return tuple(tuple(map(change, part)) for part in descriptor)
