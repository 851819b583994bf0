"""A network's weights, node by node."""

from torch import nn

from xvecflow.formats.arrays import Arrays
from xvecflow.models.xconfig.interpreter.network import Network, module_name


def module_of(network: Network, node: str) -> nn.Module:
    is_output = node == network.graph.output.name
    return network.classifier if is_output else network.get_submodule(module_name(node))


def weights_by_node(network: Network) -> dict[str, Arrays]:
    nodes = list(network.graph.nodes)[1:]
    return {
        node: {name: x.cpu().numpy() for name, x in module_of(network, node).state_dict().items()}
        for node in nodes
    }
