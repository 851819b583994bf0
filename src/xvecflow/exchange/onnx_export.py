"""A network as an ONNX file that is checked before it is written."""

import json
import logging
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch

from xvecflow.errors import InputError
from xvecflow.exchange.description import describe_import
from xvecflow.exchange.importing import network_of
from xvecflow.extraction.extractor import Extractor
from xvecflow.formats.atomic import write_bytes
from xvecflow.formats.versioned import Format, write_json
from xvecflow.models.xconfig.embedding import choose_layers

logger = logging.getLogger(__name__)

ONNX_FORMAT = Format("onnx-settings", 1)
METADATA_KEY = "xvecflow"
TOLERANCE = 1e-3

# Protocol buffers hold 2 GiB.
_MAX_PARAMETERS = 500_000_000
_LONGEST_TRIED = 10_000


def check_onnx_output(path: Path) -> None:
    if not (find_spec("onnx") and find_spec("onnxruntime")):
        raise InputError("Exporting to ONNX needs more packages: pip install onnx onnxruntime")
    if path.is_dir():
        raise InputError(f"{path}: is a folder. Name a file, such as {path / 'model.onnx'}.")
    # It and its .json replace what is there, which must not be a file of the model itself.
    if path.suffix.lower() != ".onnx":
        raise InputError(f"{path}: --onnx takes the file to write, which ends in .onnx.")


def export_onnx(system_or_model: Path, path: Path, layer: str | None = None) -> dict[int, float]:
    """Write `path`, and its settings as `path`.json. `layer` is by default the system's own.

    Return onnxruntime's relative error against our extractor, by the number of frames tried.
    """
    check_onnx_output(path)
    from xvecflow.exchange.onnx_model import build_model

    described = describe_import(system_or_model)
    graph, card = described.graph, described.card
    for warning in described.warnings:
        logger.warning("%s", warning)
    if graph.parameters - graph.output.parameters > _MAX_PARAMETERS:
        raise InputError(f"{system_or_model}: is too large for the 2 GiB of an ONNX file.")
    layers = choose_layers(graph, [layer or described.layer], "the layer to export")
    network = network_of(system_or_model, described)
    cpu = torch.device("cpu")
    extractor = Extractor(network, layers, cpu, card.min_chunk_size, card.max_chunk_size)
    features = described.features
    settings = {
        "layer": layers[0],
        "feature_dim": features.dim,
        "min_chunk_size": extractor.min_chunk,
        "max_chunk_size": extractor.max_chunk,
        "features": features.model_dump(mode="json"),
    }
    model = build_model(extractor, {METADATA_KEY: json.dumps(ONNX_FORMAT.stamp(settings))})
    content = model.SerializeToString()
    errors = _errors(content, extractor)
    for frames, error in errors.items():
        if not error <= TOLERANCE:
            raise InputError(
                f"{path}: was not written, as onnxruntime's x-vector for {frames} frames differs "
                f"from ours by {error:.1e} of its length. Check that the weights are finite, or "
                "try another release of onnxruntime."
            )
    write_json(path.with_name(f"{path.name}.json"), ONNX_FORMAT, settings)
    write_bytes(path, content)
    return errors


def _errors(content: bytes, extractor: Extractor) -> dict[int, float]:
    """For padded input, whole input of odd and even length, and input that is cut into chunks."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
    rng, errors = np.random.default_rng(0), {}
    lengths = {1, extractor.min_chunk, 200, 333, min(extractor.max_chunk, _LONGEST_TRIED) + 7}
    for length in sorted(lengths):
        frames = rng.standard_normal((length, extractor.network.graph.input.dim), np.float32)
        (ours,) = next(extractor.extract([frames])).values()
        ((theirs,),) = session.run(None, {session.get_inputs()[0].name: frames[None]})
        errors[length] = float(np.linalg.norm(theirs - ours) / (np.linalg.norm(ours) or 1))
    return errors
