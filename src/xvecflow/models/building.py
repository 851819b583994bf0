"""From a network's description to the torch module that runs it."""

from xvecflow.models.embedder import Embedder
from xvecflow.models.modules.embedder import ModuleEmbedder
from xvecflow.models.modules.spec import ModuleSpec
from xvecflow.models.spec import NetworkSpec
from xvecflow.models.xconfig.interpreter.network import Network
from xvecflow.models.xconfig.spec import XconfigSpec


def build_network(spec: NetworkSpec) -> Embedder:
    """Return it with random weights. Any code of the user's is run: see `require_trust`."""
    if isinstance(spec, ModuleSpec):
        return ModuleEmbedder(spec)
    assert isinstance(spec, XconfigSpec)
    return Network(spec.graph)
