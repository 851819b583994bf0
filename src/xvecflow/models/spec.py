"""`NetworkSpec`: the sizes and layers of a network of any kind, known without importing torch."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import ClassVar, NamedTuple, Self

from xvecflow.errors import InputError, did_you_mean

_MAX_LISTED = 12


class LayerRow(NamedTuple):
    """A line of the table that `xvecflow network` prints."""

    name: str
    size: int | None
    """None for an output layer whose speakers are not known."""
    parameters: int
    pooled: bool
    context: tuple[int, int] | None
    """The offsets of the first and last input frame that an output frame depends on, if known."""
    sees_all: bool
    """Whether it also depends on the whole input, as after a mean or an LSTM."""
    stride: int
    extractable: bool
    chosen: bool


@dataclass(frozen=True, kw_only=True)
class NetworkSpec(ABC):
    file_name: ClassVar[str]
    """The file that describes this kind of network in a model's folder."""

    origin: str
    """The network's name or path, for messages."""
    warnings: tuple[str, ...] = ()
    feature_dim: int
    classes: int
    """The number of training speakers, or 0 while it is not known."""
    classifier_input: int
    embedding_layers: Mapping[str, int]
    """The layers that can give an x-vector, with their sizes."""
    default_layer: str
    parts: tuple[str, ...]
    """The layers that hold weights, which can be frozen."""
    parameters: int
    """The number of weights, including the classifier's once its size is known."""
    multiply_adds: int
    """In a forward pass, for each frame of the features."""
    values_per_frame: int
    """The activations for each input frame, which decide how much memory training needs."""
    min_frames: int
    """The fewest frames that give an x-vector."""
    max_frames: int | None = None
    """The most frames that it can take at once, if it has a limit."""

    @abstractmethod
    def canonical(self) -> str:
        """Return the cache key's text: only what affects the weights, stable across releases."""

    @abstractmethod
    def with_classes(self, classes: int) -> Self:
        """Return the same network with a classifier of this size."""

    @abstractmethod
    def as_initial(self, origin: str, folder: Path) -> Self:
        """Return the spec for fine-tuning this model, whose files will be in `folder`."""

    @abstractmethod
    def find(self, name: str) -> str | None:
        """Return a layer's name as extract.config writes it, or None if there is no such layer."""

    @abstractmethod
    def size_of(self, layer: str) -> int:
        """Return the number of values in a layer's x-vectors."""

    @abstractmethod
    def rows(self, chosen: str) -> list[LayerRow]:
        """Describe the layers, in the order in which they run."""

    @abstractmethod
    def save(self, folder: Path) -> None:
        """Write what `read_spec` reads into a model's folder."""

    @abstractmethod
    def training_flags(self) -> dict[str, object]:
        """Return the arguments that give a training job this network, unaffected by later edits."""

    @abstractmethod
    def _why_not_extractable(self, layer: str) -> str:
        """Say why an existing layer gives no x-vector, or nothing if it does."""

    @property
    def foreign_code(self) -> str | None:
        """Say where the user's Python code is that building the network would run, if any."""
        return None

    @property
    def int8_share(self) -> float | None:
        """The share of the work that `Embedder.in_int8` covers. None if it has no such method."""
        return None

    def shares_frames(self, layers: Sequence[str]) -> bool:
        """Whether the frame layers can run once over a recording, for all its windows."""
        return False

    def choose_layers(self, names: Sequence[str], origin: str) -> list[str]:
        """Resolve `auto` and check every name. `origin` says where the names were given."""
        if not names:
            raise InputError(f"{origin}: no layer is named.\n{self._choices()}")
        chosen = [self.default_layer if name == "auto" else name for name in names]
        for name in chosen:
            if (
                problem := self._unknown(name)
                if self.find(name) is None
                else self._why_not_extractable(name)
            ):
                raise InputError(f"{origin}: {problem}\n{self._choices()}")
        return list(dict.fromkeys(chosen))

    def choose_parts(self, patterns: Sequence[str], origin: str) -> list[str]:
        """Return the layers with weights that these names or shell patterns stand for."""
        chosen = []
        for pattern in patterns:
            if not (found := [name for name in self.parts if fnmatchcase(name, pattern)]):
                raise InputError(
                    f"{origin}: {self.origin} has no layer with weights that matches '{pattern}'."
                    + (did_you_mean(pattern, self.parts) or " 'xvecflow network' lists them.")
                )
            chosen += found
        return list(dict.fromkeys(chosen))

    def _unknown(self, name: str) -> str:
        hint = did_you_mean(name, [*self.embedding_layers, "auto"])
        return (
            f"{self.origin} has no layer '{name if len(name) < 60 else name[:57] + '...'}'.{hint}"
        )

    def _frame_level(self, layer: str) -> str:
        return (
            f"'{layer}' is a frame-level layer of {self.origin}: it comes before the pooling, "
            "so it gives a vector for every frame and none for the utterance."
        )

    def _choices(self) -> str:
        sizes = [f"{name} ({size})" for name, size in self.embedding_layers.items()]
        listed = ["..."] * (len(sizes) > _MAX_LISTED) + sizes[-_MAX_LISTED:]
        return (
            f"Use {self.default_layer}, which is what 'auto' chooses, or another layer after the "
            f"pooling.\nValid layers and their sizes: {', '.join(listed)}."
        )
