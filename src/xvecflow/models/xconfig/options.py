"""What a layer type is given (its line's options and its input) and returns (a list of steps).

Options that only concern Kaldi's trainer are accepted and ignored.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import NamedTuple

from xvecflow.errors import did_you_mean
from xvecflow.models.xconfig import operations as op
from xvecflow.models.xconfig.descriptors import Descriptor, Term
from xvecflow.models.xconfig.lines import INTEGER, NAME, Line, shorten

MAX_DIM = 100_000

# These tune Kaldi's optimiser, initialisation or scripts, and have no counterpart here.
_HARMLESS = (
    "max-change",
    "self-repair-scale",
    "ng-affine-options",
    "ng-linear-options",
    "param-stddev",
    "bias-stddev",
    "bias-mean",
    "include-in-init",
)
# These change what is learnt, unless they have the value given first.
_CONSEQUENTIAL = {
    "l2-regularize": ("0", "weight decay is a training setting, the same for all layers"),
    "learning-rate-factor": ("1", "all layers learn at the same rate"),
    "orthonormal-constraint": ("0", "only linear-component and affine-component take it"),
    "include-log-softmax": ("true", "the loss is a training setting"),
    "objective-type": ("linear", "the loss is a training setting"),
    "presoftmax-scale-file": ("", "the speakers' scores are not scaled"),
    "output-delay": ("0", "there is one output for a whole segment"),
}


class Options:
    """Typed access to a line's options. `finish` refuses any option that was never read.

    The line is edited as it is read, so that writing it out again gives no warnings.
    """

    def __init__(self, line: Line, warnings: list[str]) -> None:
        self.line = line
        self._warnings = warnings
        self._known: list[str] = []

    def warn(self, message: str) -> None:
        self._warnings.append(self.line.say(message))

    def text(self, key: str, default: str = "") -> str:
        self._known.append(key)
        value = self.line.options.get(key)
        if value is None:
            return default
        if not _unquoted(value):
            raise self.line.error(f"{key}= has no value. Was a shell variable empty?")
        return _unquoted(value)

    def required(self, key: str, example: str) -> str:
        if value := self.text(key):
            return value
        near = [given for given in self.line.options if did_you_mean(given.lower(), [key])]
        hint = f" Is '{shorten(near[0])}' a misspelling of it?" if near else ""
        raise self.line.error(f"{self.line.kind} needs {key}=, as in {key}={example}.{hint}")

    def name(self) -> str:
        name = self.required("name", "tdnn1")
        if not NAME.fullmatch(name) or len(name) > 100:
            raise self.line.error(
                f"'{shorten(name)}' is not a valid name. Use up to 100 ASCII letters, digits, "
                "'_', '-' and '.', starting with a letter or '_'."
            )
        return name

    def size(self, key: str, limit: int = MAX_DIM) -> int | None:
        """A size, or None where it is left out, which Kaldi also writes as -1."""
        value = self.text(key, "-1")
        if value == "-1":
            return None
        if not INTEGER.fullmatch(value) or not 1 <= int(value) <= limit:
            raise self.line.error(
                f"{key}={shorten(value)} must be a whole number from 1 to {limit:,}."
            )
        return int(value)

    def required_size(self, key: str, example: int) -> int:
        self.required(key, str(example))
        if (size := self.size(key)) is None:
            raise self.line.error(f"{key}=-1 must be a size, such as {example}.")
        return size

    def integer(self, key: str, default: int) -> int:
        value = self.text(key, str(default))
        if not INTEGER.fullmatch(value):
            raise self.line.error(f"{key}={shorten(value)} must be a whole number.")
        return int(value)

    def choice(self, key: str, choices: Collection[str]) -> str:
        """One of the choices, by default the first."""
        value = self.text(key, next(iter(choices)))
        if value not in choices:
            raise self.line.error(f"{key}={shorten(value)} must be one of {', '.join(choices)}.")
        return value

    def number(self, key: str, default: float) -> float:
        value = self.text(key, str(default))
        number = _to_number(value)
        if number is None:
            raise self.line.error(f"{key}={shorten(value)} must be a number, such as {default}.")
        return number

    def flag(self, key: str) -> bool:
        value = self.text(key, "false")
        if value.lower() not in ("true", "false"):
            raise self.line.error(f"{key}={shorten(value)} must be true or false.")
        return value.lower() == "true"

    def finish(self) -> None:
        known = [*self._known, *_HARMLESS, *_CONSEQUENTIAL]
        for key in list(self.line.options):
            if key not in known:
                own = ", ".join(dict.fromkeys(self._known))
                hint = did_you_mean(key.lower(), known) or f" Its options are {own}."
                raise self.line.error(f"{self.line.kind} has no option '{shorten(key)}'.{hint}")
            if key in _CONSEQUENTIAL and key not in self._known:
                self._ignore(key, *_CONSEQUENTIAL[key])

    def _ignore(self, key: str, neutral: str, reason: str) -> None:
        value = _unquoted(self.line.options[key])
        number = _to_number(value)
        if value.lower() in (neutral, "") or (number is not None and number == _to_number(neutral)):
            return
        self.warn(f"{key}={shorten(value)} is ignored: {reason}.")
        note = f"# ignored: {key}={self.line.options.pop(key)}"
        self.line.comment = f"{self.line.comment} {note}".strip()


def _unquoted(value: str) -> str:
    quoted = len(value) >= 2 and value[0] == value[-1] and value[0] in "\"'"
    return value[1:-1].strip() if quoted else value


def _to_number(value: str) -> float | None:
    try:
        number = float(value)
    except ValueError:
        return None
    return number if math.isfinite(number) else None


class Step(NamedTuple):
    """A node of a layer. `suffix` extends the layer's name; `inputs` defaults to the last step."""

    suffix: str
    operation: op.Operation
    inputs: Descriptor = ()


@dataclass(frozen=True)
class Layer:
    """A line's options and its input. `source` names the layers that the input comes from."""

    name: str
    options: Options
    inputs: Descriptor
    input_dim: int
    input_channels: int
    source: str

    def node(self, suffix: str) -> Descriptor:
        return ((Term(self.name + suffix),),)

    def dim(self) -> int:
        return self.options.size("dim") or self.input_dim

    def same_dim(self, reason: str, fix: str = "Leave dim out.") -> int:
        """Return the input's size, and refuse a different `dim`, for the given reason."""
        if (dim := self.dim()) != self.input_dim:
            raise self.options.line.error(
                f"{self.name} has {dim} values and its input {self.source} has {self.input_dim}, "
                f"but {reason}, so they must be equal. {fix}"
            )
        return dim

    def divisor(self, key: str, default: int) -> int:
        """An option that splits the input into equal groups."""
        groups = self.options.size(key) or default
        if self.input_dim % groups:
            raise self.options.line.error(
                f"{self.name} cannot split the {self.input_dim} values of {self.source} into "
                f"{key}={groups} equal groups. Use a number that divides {self.input_dim}."
            )
        return groups

    def bypassed(self, steps: list[Step], scale: float = 1.0) -> list[Step]:
        """Add a residual connection: `scale` times the layer's input is added to the last step."""
        before, (kept, *others) = [], self.inputs
        if others:
            # A sum takes its terms whole, so appended parts need a node of their own.
            before, (kept,) = [Step(".input", op.Identity())], self.node(".input")
        scaled = tuple(replace(term, scale=term.scale * scale) for term in kept)
        total = (*scaled, Term(self.name + steps[-1].suffix))
        return [*before, *steps, Step(".noop", op.Identity(), (total,))]
