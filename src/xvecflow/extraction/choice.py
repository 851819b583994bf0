"""Choosing what runs a network: onnxruntime where it has a graph for it, and else torch."""

import logging
import os
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING

from xvecflow.config.cpu import why_slow
from xvecflow.errors import InputError, lacking
from xvecflow.extraction.int8_checks import check_int8, no_int8
from xvecflow.extraction.runtime_extractor import RuntimeExtractor
from xvecflow.formats.arrays import Arrays
from xvecflow.models.runtime.network import require_graph
from xvecflow.models.spec import NetworkSpec

if TYPE_CHECKING:
    import torch

    from xvecflow.extraction.extractor import Extractor
    from xvecflow.models.embedder import Embedder

logger = logging.getLogger(__name__)

RUNTIME = "XVECFLOW_RUNTIME"


def on_runtime(
    where: str,
    spec: NetworkSpec,
    read_weights: Callable[[], Arrays],
    layers: Sequence[str],
    chunk_sizes: tuple[int, int],
    precision: str,
    threads: int | None = None,
) -> RuntimeExtractor | None:
    """Open a network for the CPU, or return None if that is left to `on_torch`.

    `where` starts each message. `chunk_sizes` are the fewest and the most frames of a chunk.
    """
    if (chosen := os.environ.get(RUNTIME) or "auto") not in ("auto", "torch"):
        raise InputError(f"{RUNTIME} is '{chosen}'. Set it to auto or torch.")
    int8 = precision == "int8"
    for warning in check_int8(where, spec, layers) if int8 else ():
        logger.warning("%s", warning)
    # An xconfig's int8 layers run inside its torch network.
    if precision == "bfloat16" or (int8 and spec.int8_share is not None):
        return None
    try:
        if chosen == "torch" and not int8:
            raise NotImplementedError(f"{RUNTIME} is torch")
        require_graph(spec, layers)
        return RuntimeExtractor(spec, read_weights(), layers, chunk_sizes, threads, int8)
    except NotImplementedError as reason:
        if int8:
            raise no_int8(where, reason) from reason
        if not find_spec("torch"):
            raise lacking("torch", f"{where}: its network, since {reason},") from reason
        logger.info("%s: runs on torch, since %s.", where, reason)
        return None


def on_torch(
    network: "Embedder",
    layers: Sequence[str],
    chunk_sizes: tuple[int, int],
    precision: str,
    device: "torch.device",
) -> "Extractor":
    from xvecflow.extraction.extractor import Extractor, Int8Extractor

    if precision == "int8":
        return Int8Extractor(network, layers, *chunk_sizes)
    if device.type == "cpu" and (slow := why_slow(precision)):
        logger.warning("%s", slow)
    return Extractor(network, layers, device, *chunk_sizes, precision == "bfloat16")
