"""Loading the weights of a Kaldi model into a torch network."""

import torch

from xvecflow.models.pretrained.import_description import ImportDescription
from xvecflow.models.pretrained.kaldi.nnet3_components import read_weights
from xvecflow.models.weights import to_tensors
from xvecflow.models.xconfig.interpreter.network import Network, module_of
from xvecflow.models.xconfig.spec import XconfigSpec


def kaldi_network(described: ImportDescription) -> Network:
    assert isinstance(described.spec, XconfigSpec)
    # The seed decides only the one class of a model that has no output layer.
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        network = Network(described.spec.graph)
    for name, component in described.components.items():
        module_of(network, name).load_state_dict(to_tensors(dict(read_weights(component))))
    return network.eval()
