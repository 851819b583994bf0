"""The registry of built-in torch networks, and checks for their `network_args`. Needs no torch.

To add a network, write a `torch.nn.Module` in a file of this package and list it in `BUILT_IN`.
Its constructor takes the feature size and then `network_args`, and its `forward` maps
[batch, frames, features] to [batch, embedding size].
"""

from collections.abc import Collection, Mapping, Sequence
from importlib import import_module
from typing import Any, NamedTuple, TypeGuard


class BuiltIn(NamedTuple):
    location: str
    """A file of this package, and a class in it."""
    args: Mapping[str, Any] = {}
    """Defaults for `network_args`. Stored models rely on these, so they never change."""
    from_scratch: bool = True
    """False for a network that can only be imported, not trained from random weights."""
    replayable: bool = True
    """False if its training steps differ, or read a tensor's value: see `Embedder.replayable`."""


BUILT_IN = {
    "campplus": BuiltIn("campplus:CamPlusPlus"),
    "redimnet": BuiltIn("redimnet:ReDimNet", {"size": "small"}),
    "redimnet-large": BuiltIn("redimnet:ReDimNet", {"size": "large"}),
    "mhfa": BuiltIn("mhfa:Mhfa"),
    "wespeaker-resnet": BuiltIn("resnet:ResNet"),
    "wespeaker-ecapa": BuiltIn("wespeaker_ecapa:WeSpeakerEcapa"),
    "speechbrain-ecapa": BuiltIn("speechbrain_networks:SpeechBrainEcapa"),
    "speechbrain-xvector": BuiltIn("speechbrain_networks:SpeechBrainXvector"),
    "transformers": BuiltIn(
        "transformers_xvector:TransformersXvector", from_scratch=False, replayable=False
    ),
    "onnx": BuiltIn("onnx_network:OnnxNetwork", from_scratch=False, replayable=False),
}


def build_built_in(name: str, feature_dim: int, args: Mapping[str, Any]) -> Any:
    """Return the torch module, with random weights."""
    file, _, class_name = BUILT_IN[name].location.partition(":")
    network_class = getattr(import_module(f"{__package__}.{file}"), class_name)
    return network_class(feature_dim, **{**BUILT_IN[name].args, **args})


def check_sizes(**sizes: Any) -> None:
    for name, size in sizes.items():
        if not is_size(size):
            raise ValueError(f"{name} must be a whole number above zero, not {size!r}.")


def check_size_lists(min_length: int, **lists: Any) -> None:
    """Each list has a value for each layer or block, so all are equally long."""
    for name, sizes in lists.items():
        if not (isinstance(sizes, Sequence) and all(map(is_size, sizes))):
            raise ValueError(f"{name} must be a list of whole numbers above zero, not {sizes!r}.")
        if len(sizes) < min_length:
            raise ValueError(f"{name} must have at least {min_length} values, not {len(sizes)}.")
    if len({len(sizes) for sizes in lists.values()}) > 1:
        lengths = ", ".join(f"{name} has {len(sizes)}" for name, sizes in lists.items())
        raise ValueError(f"These lists must be equally long: {lengths}.")


def check_switches(**switches: Any) -> None:
    for name, value in switches.items():
        if not isinstance(value, bool):
            raise ValueError(f"{name} must be true or false, not {value!r}.")


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    if value not in list(choices):
        raise ValueError(f"{name} must be one of {', '.join(map(str, choices))}, not {value!r}.")


def is_size(value: Any) -> TypeGuard[int]:
    return isinstance(value, int) and not isinstance(value, bool) and value > 0
