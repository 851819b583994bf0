"""A network's weights in a model folder."""

from collections.abc import Mapping
from pathlib import Path

import torch

from xvecflow.config.model_card import WEIGHTS, XCONFIG, read_graph
from xvecflow.errors import InputError
from xvecflow.formats.arrays import Arrays, read_arrays, write_arrays
from xvecflow.formats.versioned import Format
from xvecflow.models.xconfig.interpreter.network import Network

WEIGHTS_FORMAT = Format("weights", 1)


def to_arrays(tensors: Mapping[str, torch.Tensor]) -> Arrays:
    return {name: tensor.detach().cpu().numpy() for name, tensor in tensors.items()}


def to_tensors(arrays: Arrays) -> dict[str, torch.Tensor]:
    return {name: torch.tensor(array) for name, array in arrays.items()}


def save_weights(folder: Path, network: Network) -> None:
    write_arrays(folder / WEIGHTS, WEIGHTS_FORMAT, to_arrays(network.state_dict()))


def load_network(folder: Path) -> Network:
    network = Network(read_graph(folder))
    arrays, _ = read_arrays(folder / WEIGHTS, WEIGHTS_FORMAT)
    try:
        network.load_state_dict(to_tensors(arrays))
    except RuntimeError as error:
        detail = str(error).splitlines()[-1].strip()
        raise InputError(
            f"{folder / WEIGHTS}: does not fit {XCONFIG} beside it ({detail}) "
            "Restore the files that were saved together."
        ) from error
    return network.eval()
