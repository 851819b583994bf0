"""Building a network from its spec, and saving and loading its weights."""

from collections.abc import Mapping
from pathlib import Path

import torch

from xvecflow.config.model_card import WEIGHTS
from xvecflow.errors import InputError
from xvecflow.formats.arrays import Arrays, write_arrays
from xvecflow.models.embedder import Embedder
from xvecflow.models.encoders.embedder import EncoderEmbedder
from xvecflow.models.encoders.spec import EncoderSpec
from xvecflow.models.folder import WEIGHTS_FORMAT, read_spec, read_weights, require_trust
from xvecflow.models.modules.embedder import ModuleEmbedder
from xvecflow.models.modules.spec import ModuleSpec
from xvecflow.models.spec import NetworkSpec
from xvecflow.models.xconfig.interpreter.network import Network
from xvecflow.models.xconfig.spec import XconfigSpec


def build_network(spec: NetworkSpec) -> Embedder:
    """Build a network with random weights. This runs any user's code: see `require_trust`."""
    if isinstance(spec, EncoderSpec):
        return EncoderEmbedder(spec, build_network(spec.head))
    if isinstance(spec, ModuleSpec):
        return ModuleEmbedder(spec)
    assert isinstance(spec, XconfigSpec)
    return Network(spec.graph)


def to_arrays(tensors: Mapping[str, torch.Tensor]) -> Arrays:
    return {name: tensor.detach().cpu().numpy() for name, tensor in tensors.items()}


def to_tensors(arrays: Arrays) -> dict[str, torch.Tensor]:
    return {name: torch.tensor(array) for name, array in arrays.items()}


def save_weights(folder: Path, network: Embedder) -> None:
    write_arrays(folder / WEIGHTS, WEIGHTS_FORMAT, to_arrays(network.state_dict()))


def load_network(folder: Path, trust_code: bool = False) -> Embedder:
    """Load a model folder's network, in evaluation mode.

    Jobs pass `trust_code` for folders under results/, since the plan has checked those.
    """
    spec = read_spec(folder)
    require_trust(folder, spec, trust_code)
    network = build_network(spec)
    arrays = read_weights(folder)
    try:
        network.load_state_dict(to_tensors(arrays))
    except RuntimeError as error:
        detail = str(error).splitlines()[-1].strip()[:300]
        raise InputError(
            f"{folder / WEIGHTS}: does not fit {spec.file_name} beside it ({detail}) "
            "Restore the files that were saved together."
        ) from error
    return network.eval()
