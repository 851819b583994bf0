"""The networks that come with xvecflow as torch modules. Naming one needs no torch."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any, NamedTuple


class BuiltIn(NamedTuple):
    location: str
    """A file of this package, and a class in it."""
    args: Mapping[str, Any] = {}
    """What `network_args` is laid over. Stored models rely on these, so they never change."""
    from_scratch: bool = True
    """False where only an import can supply the arguments."""


BUILT_IN = {
    "campplus": BuiltIn("campplus:CamPlusPlus"),
    "redimnet": BuiltIn("redimnet:ReDimNet", {"size": "small"}),
    "redimnet-large": BuiltIn("redimnet:ReDimNet", {"size": "large"}),
    "wespeaker-resnet": BuiltIn("resnet:ResNet"),
    "wespeaker-ecapa": BuiltIn("wespeaker_ecapa:Ecapa"),
    "speechbrain-ecapa": BuiltIn("speechbrain_networks:Ecapa"),
    "speechbrain-xvector": BuiltIn("speechbrain_networks:Xvector"),
    "transformers": BuiltIn("transformers_xvector:TransformersXvector", from_scratch=False),
    "onnx": BuiltIn("onnx_network:OnnxNetwork", from_scratch=False),
}


def build_built_in(name: str, feature_dim: int, args: Mapping[str, Any]) -> Any:
    """Return the torch module, with random weights."""
    file, _, class_name = BUILT_IN[name].location.partition(":")
    network_class = getattr(import_module(f"{__package__}.{file}"), class_name)
    return network_class(feature_dim, **{**BUILT_IN[name].args, **args})
