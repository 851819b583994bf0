"""ONNX embedders, as WeSpeaker, 3D-Speaker, sherpa-onnx and xvecflow write them."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from xvecflow.config.features import FeatureSettings
from xvecflow.config.validation import validate
from xvecflow.errors import InputError
from xvecflow.formats.versioned import Format, read_stored
from xvecflow.models.pretrained.source import (
    KALDI_FBANK,
    WHOLE_UTTERANCE,
    Published,
    refuse_lfs_pointer,
)

HUB_FILES = ("*.onnx",)

ONNX_FORMAT = Format("onnx-settings", 1)
METADATA_KEY = "xvecflow"
"""Under this key, our own export holds its settings as JSON."""

# Keyed by sherpa-onnx's `framework` metadata. sherpa-onnx uses one front end for both toolkits,
# but these are the settings that they train with.
_TOOLKITS: dict[str, dict[str, Any]] = {
    "wespeaker": {"window_type": "hamming"},
    "3d-speaker": {"sample_scale": 1},
}
_EMBEDDING_NAMES = ("embs", "embedding", "embeddings")
_SHAPES = "[batch, frames, features] or [batch, samples]"


def files(path: Path) -> tuple[Path, ...] | None:
    return (path,) if path.suffix.lower() == ".onnx" and path.is_file() else None


def read(path: Path, features: Mapping[str, Any]) -> Published:
    import torch

    content = read_stored(path)
    session = _open(path, content)
    metadata = session.get_modelmeta().custom_metadata_map
    _check_framework(path, metadata)
    shape = _input_shape(path, session.get_inputs())
    settings = _front_end_from_metadata(path, metadata, shape)
    warnings = () if settings is None else _warn_of_ignored(path, features, settings)
    if settings is None:
        settings = _front_end_from_user(path, features, shape)
    _check_fit(path, settings, shape)
    args = {"size": len(content), "output": _embedding_name(path, session.get_outputs())}
    tensors = {"content": torch.frombuffer(bytearray(content), dtype=torch.uint8)}
    return Published("onnx", args, settings, path, tensors, warnings=warnings)


def _open(path: Path, content: bytes) -> Any:
    from xvecflow.models.modules.onnx_network import open_session

    refuse_lfs_pointer(path)
    try:
        return open_session(content)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    # onnxruntime's errors have no base class of their own.
    except Exception as error:
        cause = " ".join(str(error).rpartition(" : ")[2].split())[-200:].rstrip(".")
        raise InputError(
            f"{path}: onnxruntime cannot load it ({cause}). "
            "Download it again, or upgrade onnxruntime."
        ) from error


def _check_framework(path: Path, metadata: Mapping[str, str]) -> None:
    if metadata.get("framework", "").lower() == "nemo":
        raise InputError(
            f"{path}: is a NeMo model, whose front end is not supported. "
            "Use a WeSpeaker or 3D-Speaker model."
        )


def _input_shape(path: Path, inputs: list[Any]) -> list[int | None]:
    """Return the size of each axis, or None where it is free."""
    if len(inputs) != 1 or inputs[0].type != "tensor(float)" or len(inputs[0].shape) not in (2, 3):
        takes = " and ".join(f"{each.name}: {each.type} {each.shape}" for each in inputs)
        raise InputError(
            f"{path}: takes {takes or 'no input'}. "
            f"Use a speaker embedder with one input of 32-bit floats, {_SHAPES}."
        )
    shape = [size if isinstance(size, int) and size > 0 else None for size in inputs[0].shape]
    if shape[1] is not None:
        raise InputError(
            f"{path}: its input {inputs[0].shape} has a fixed length of {shape[1]}, and utterances "
            f"vary. Export it with the input {_SHAPES}, and the second axis dynamic."
        )
    if shape[0] not in (None, 1):
        raise InputError(
            f"{path}: takes only batches of {shape[0]}. Export it with a dynamic first axis."
        )
    return shape


def _embedding_name(path: Path, outputs: list[Any]) -> str:
    names = [str(each.name) for each in outputs]
    likely = [name for name in names if name in _EMBEDDING_NAMES] or names
    if len(likely) != 1:
        raise InputError(
            f"{path}: it is unclear which of its outputs ({', '.join(names)}) is the embedding. "
            "Export it with one output, or name that one 'embedding'."
        )
    return likely[0]


def _front_end_from_metadata(
    path: Path, metadata: Mapping[str, str], shape: list[int | None]
) -> FeatureSettings | None:
    origin = f"{path}: metadata"
    if METADATA_KEY in metadata:
        try:
            stamped = json.loads(metadata[METADATA_KEY])
        except ValueError as error:
            raise InputError(f"{origin}: is damaged ({error}). Export the model again.") from error
        return validate(FeatureSettings, ONNX_FORMAT.check(path, stamped).get("features"), origin)
    toolkit = _TOOLKITS.get(metadata.get("framework", "").lower())
    if toolkit is None:
        return None
    if (mean := metadata.get("feature_normalize_type", "")) not in ("", "global-mean"):
        raise InputError(
            f"{origin}: feature_normalize_type '{mean}' is not supported. "
            "Use a model with 'global-mean'."
        )
    values = toolkit | {"num_mel_bins": shape[-1] or KALDI_FBANK.num_mel_bins}
    if "sample_rate" in metadata:
        values["sample_rate"] = metadata["sample_rate"]
    if "normalize_samples" in metadata:
        values["sample_scale"] = 32768 if metadata["normalize_samples"] == "0" else 1
    return _with_overrides(KALDI_FBANK, values, origin)


def _front_end_from_user(
    path: Path, features: Mapping[str, Any], shape: list[int | None]
) -> FeatureSettings:
    if not features:
        advice = (
            "For a WeSpeaker model write `features: {window_type: hamming}`, "
            "and for a 3D-Speaker model `features: {sample_scale: 1}`."
            if len(shape) == 3
            else "It takes samples, so write `features: {kind: waveform, sample_rate: 16000}`."
        )
        raise InputError(
            f"{path}: has no metadata that says which features it takes. {advice} "
            "On the command line, run: xvecflow import FILE FOLDER --features '{...}'"
        )
    base = WHOLE_UTTERANCE if features.get("kind") == "waveform" else KALDI_FBANK
    return _with_overrides(base, features, f"{path}: features")


def _with_overrides(
    base: FeatureSettings, values: Mapping[str, Any], origin: str
) -> FeatureSettings:
    merged = base.changed() | dict(values)
    if "cmn_window" in values and "cmn" not in values and base.cmn == "utterance":
        merged["cmn"] = "each"
    if isinstance(values.get("vad"), Mapping):
        merged["vad"] = base.vad.changed() | dict(values["vad"])
    return validate(FeatureSettings, merged, origin)


def _warn_of_ignored(
    path: Path, features: Mapping[str, Any], own: FeatureSettings
) -> tuple[str, ...]:
    asked = _with_overrides(own, features, f"{path}: features")
    keys = [key for key in features if getattr(asked, key) != getattr(own, key)]
    if not keys:
        return ()
    return (
        f"{path}: its metadata sets the front end, so these features are ignored: "
        f"{', '.join(keys)}. Remove them.",
    )


def _check_fit(path: Path, settings: FeatureSettings, shape: list[int | None]) -> None:
    if (settings.kind == "waveform") != (len(shape) == 2):
        takes, kind = ("samples", "waveform") if len(shape) == 2 else ("features", "fbank")
        raise InputError(
            f"{path}: takes {takes}, but its front end is {settings.kind}. "
            f"Write `features: {{kind: {kind}}}`."
        )
    if len(shape) == 3 and shape[2] not in (None, settings.dim):
        raise InputError(
            f"{path}: takes {shape[2]} features a frame, but its front end gives {settings.dim}. "
            "Set num_mel_bins under `features` to what the model was trained with."
        )
