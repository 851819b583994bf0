"""Exporting a network to an ONNX file, which is checked against the extractor first."""

import json
import logging
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch

from xvecflow.config.features import FeatureSettings
from xvecflow.errors import InputError
from xvecflow.extraction.extractor import Extractor
from xvecflow.features.front_end import FrontEnd
from xvecflow.formats.atomic import write_bytes
from xvecflow.formats.versioned import write_json
from xvecflow.models.modules.spec import ModuleSpec
from xvecflow.models.pretrained.onnx import METADATA_KEY, ONNX_FORMAT
from xvecflow.models.pretrained.registry import describe_import
from xvecflow.onnx_sessions import cpu_session
from xvecflow.system.importing import network_of

logger = logging.getLogger(__name__)

TOLERANCE = 1e-3

# Protocol buffers hold 2 GiB.
_MAX_PARAMETERS = 500_000_000
_LONGEST_TRIED = 10_000
_LONGEST_WAVEFORM = 1_000


def _require_packages(*names: str) -> None:
    if not all(map(find_spec, names)):
        raise InputError(f"Exporting to ONNX needs more packages: pip install {' '.join(names)}")


def check_onnx_output(path: Path) -> None:
    _require_packages("onnx", "onnxruntime", "onnxscript")
    if path.is_dir():
        raise InputError(f"{path}: is a folder. Name a file, such as {path / 'model.onnx'}.")
    # It and its .json replace what is there, which must not be a file of the model itself.
    if path.suffix.lower() != ".onnx":
        raise InputError(f"{path}: --onnx takes the file to write, which ends in .onnx.")


def export_onnx(
    system_or_model: Path, path: Path, layer: str | None = None, trust_code: bool = False
) -> dict[int, float]:
    """Write `path`, and its settings as `path`.json. `layer` is by default the system's own.

    Return onnxruntime's relative error against our extractor, by the number of frames tried.
    """
    check_onnx_output(path)
    from xvecflow.export.onnx_model import build_model

    described = describe_import(system_or_model)
    spec, card = described.spec, described.card
    if isinstance(spec, ModuleSpec) and spec.definition.network == "onnx":
        raise InputError(f"{spec.origin}: was imported from an ONNX file. Use that file.")
    for warning in described.warnings:
        logger.warning("%s", warning)
    if spec.parameters - spec.classes * spec.classifier_input > _MAX_PARAMETERS:
        raise InputError(f"{system_or_model}: is too large for the 2 GiB of an ONNX file.")
    layers = spec.choose_layers([layer or described.layer], "the layer to export")
    network = network_of(described, trust_code)
    cpu = torch.device("cpu")
    extractor = Extractor(network, layers, cpu, *card.chunk_sizes)
    features = described.features
    settings = {
        "layer": layers[0],
        "feature_dim": features.dim,
        "min_chunk_size": extractor.min_chunk,
        "max_chunk_size": extractor.max_chunk,
        "features": features.model_dump(mode="json"),
    }
    metadata = {METADATA_KEY: json.dumps(ONNX_FORMAT.stamp(settings))}
    model = build_model(extractor, metadata, features.kind == "waveform")
    content = model.SerializeToString()
    errors = _errors(content, extractor, features)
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


def _errors(content: bytes, extractor: Extractor, features: FeatureSettings) -> dict[int, float]:
    """Return the relative error by length, for padded, odd, even and chunked input."""
    session = cpu_session(content, torch.get_num_threads())
    rng, errors = np.random.default_rng(0), {}
    lengths = {1, extractor.min_chunk, 200, 333, min(extractor.max_chunk, _LONGEST_TRIED) + 7}
    for length in sorted(lengths):
        frames = given = rng.standard_normal((length, features.dim), np.float32)
        if features.kind == "waveform":
            if not extractor.min_chunk <= length <= _LONGEST_WAVEFORM:
                continue
            given = given.reshape(-1) * np.float32(0.1)
            frames = FrontEnd(features).frames(given)
        (ours,) = next(extractor.extract([frames])).values()
        ((theirs,),) = session.run(None, {session.get_inputs()[0].name: given[None]})
        errors[length] = float(np.linalg.norm(theirs - ours) / (np.linalg.norm(ours) or 1))
    return errors
