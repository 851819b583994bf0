"""Opening a network on onnxruntime, if there is a graph for it."""

from collections.abc import Callable, Sequence

import numpy as np

from xvecflow.arrays import Float32s
from xvecflow.formats.arrays import Arrays
from xvecflow.models.modules.spec import ModuleSpec
from xvecflow.models.runtime import xconfig
from xvecflow.models.runtime.graph import FEATURES
from xvecflow.models.runtime.kernels import Kernels, best_block
from xvecflow.models.runtime.maps import Maps
from xvecflow.models.runtime.modules import GRAPHS, Part
from xvecflow.models.spec import NetworkSpec
from xvecflow.models.xconfig.spec import XconfigSpec

Run = Callable[[Float32s], list[Float32s]]
"""From one chunk's [frames, dim] features to a [1, size] x-vector for each layer."""

_NOT_PARAMETERS = ("running_mean", "running_var", "num_batches_tracked")
_MISFIT = "its weights do not fit it"


def require_graph(spec: NetworkSpec, layers: Sequence[str]) -> None:
    """Raise NotImplementedError, with the reason, if the spec shows that only torch can run it."""
    if isinstance(spec, XconfigSpec):
        return
    if not isinstance(spec, ModuleSpec):
        raise NotImplementedError("it has a pretrained encoder")
    if spec.definition.network not in GRAPHS or spec.definition.waveform:
        raise NotImplementedError(f"it is the torch module {spec.definition.network}")
    args = spec.definition.args
    if args.get("activation", "relu") != "relu" or set(args.get("groups") or [1]) != {1}:
        raise NotImplementedError("it has grouped convolutions or leaky ReLUs")
    if list(layers) != [spec.default_layer]:
        raise NotImplementedError("the x-vector is taken from inside it")


def open_network(
    spec: NetworkSpec,
    arrays: Arrays,
    layers: Sequence[str],
    threads: int,
    block: int | None = None,
    int8: bool = False,
) -> Run:
    """`arrays` is the network's state dict. Raises NotImplementedError if only torch can run it.

    With `int8`, a built-in module's wide and two-dimensional layers are in 8-bit integers.
    """
    require_graph(spec, layers)
    if any(each.dtype not in (np.float32, np.int64) for each in arrays.values()):
        raise NotImplementedError("its weights are not in float32")
    # Torch says what is wrong with weights that do not fit. A classifier for nobody has one row.
    given = sum(each.size for name, each in arrays.items() if not name.endswith(_NOT_PARAMETERS))
    if given != spec.parameters + (0 if spec.classes else spec.classifier_input + 1):
        raise NotImplementedError(_MISFIT)
    graph = Kernels(block or best_block(), int8)
    try:
        # A network that diverged gets its own message.
        with np.errstate(all="ignore"):
            outputs = _build(spec, arrays, Maps.of_rows(graph, FEATURES, spec.feature_dim), layers)
            names = [each.rows() for each in outputs]
    except (KeyError, ValueError, IndexError) as error:
        raise NotImplementedError(_MISFIT) from error
    return graph.compile(names, threads)


def _build(spec: NetworkSpec, arrays: Arrays, features: Maps, layers: Sequence[str]) -> list[Maps]:
    if isinstance(spec, XconfigSpec):
        return xconfig.build(spec, arrays, features, layers)
    assert isinstance(spec, ModuleSpec)
    return [GRAPHS[spec.definition.network](Part(arrays), features, spec.definition.args)]
