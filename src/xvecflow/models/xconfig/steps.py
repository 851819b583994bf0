"""What a type of layer is given, and the steps that it makes of it."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from xvecflow.models.xconfig import operations as op
from xvecflow.models.xconfig.descriptors import Descriptor, Term
from xvecflow.models.xconfig.options import Options


class Step(NamedTuple):
    """A node: what it adds to the layer's name, and its input if that is not the step before."""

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
        """The size of a layer that cannot change it."""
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
        """The steps, and then the sum of the last and `scale` times the layer's input."""
        before, (kept, *others) = [], self.inputs
        if others:
            # A sum takes its terms whole, so appended parts need a node of their own.
            before, (kept,) = [Step(".input", op.Identity())], self.node(".input")
        scaled = tuple(replace(term, scale=term.scale * scale) for term in kept)
        total = (*scaled, Term(self.name + steps[-1].suffix))
        return [*before, *steps, Step(".noop", op.Identity(), (total,))]
