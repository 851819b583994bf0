"""Hugging Face folders of WavLM, wav2vec2 and UniSpeech-SAT with an x-vector head."""

import json
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from xvecflow.config.features import FeatureSettings
from xvecflow.config.validation import validate
from xvecflow.errors import InputError
from xvecflow.formats.text import read_text
from xvecflow.models.pretrained.source import WHOLE_UTTERANCE, Published, read_tensors

CONFIG = "config.json"
_PREPROCESSOR = "preprocessor_config.json"
# The preferred first: each is a whole file, or an index of shards.
_WEIGHTS = {
    "model.safetensors": "model.safetensors",
    "model.safetensors.index.json": "model-*-of-*.safetensors",
    "pytorch_model.bin": "pytorch_model.bin",
    "pytorch_model.bin.index.json": "pytorch_model-*-of-*.bin",
}
HUB_FILES = (CONFIG, _PREPROCESSOR, *dict.fromkeys([*_WEIGHTS, *_WEIGHTS.values()]))

# The class for each model_type.
_ARCHITECTURES = {
    "wavlm": "WavLMForXVector",
    "wav2vec2": "Wav2Vec2ForXVector",
    "unispeech-sat": "UniSpeechSatForXVector",
}
_OTHER_TOOLKITS = ("hyperparams.yaml", "config.yaml", "configuration.json")
_TRAINING_HEADS = ("classifier.", "objective.")
OLD_WEIGHT_NORM = {
    ".weight_g": ".parametrizations.weight.original0",
    ".weight_v": ".parametrizations.weight.original1",
}


def files(path: Path) -> tuple[Path, ...] | None:
    """`path` is the folder, or the weights in it."""
    if not (path.is_dir() or path.name in _WEIGHTS):
        return None
    folder = path if path.is_dir() else path.parent
    candidates = [folder / name for name in _WEIGHTS] if path.is_dir() else [path]
    weights = next(filter(Path.is_file, candidates), None)
    config, preprocessor = folder / CONFIG, folder / _PREPROCESSOR
    if not config.is_file():
        if weights and preprocessor.is_file():
            raise _missing(config)
        return None
    # Other toolkits' repositories have a config.json too, by which the hub counts downloads.
    if not weights and any((folder / name).exists() for name in _OTHER_TOOLKITS):
        return None
    if "model_type" not in _read_json(config):
        return None
    check_architecture(config, str(config))
    if weights is None:
        raise _missing(candidates[0])
    needed = tuple(dict.fromkeys([config, preprocessor, weights, *_shards(weights)]))
    for file in needed:
        if not file.is_file():
            raise _missing(file)
    return needed


def read(path: Path, features: Mapping[str, Any]) -> Published:
    """The model takes samples, so `features` has nothing to set."""
    from xvecflow.models.modules.transformers_xvector import architecture_settings

    found = files(path)
    if found is None:
        raise InputError(f"{path}: is not a transformers model. Name a folder with a {CONFIG}.")
    config_path, preprocessor_path, weights, *_ = found
    config, preprocessor = _read_json(config_path), _read_json(preprocessor_path)
    args = {
        "model_type": config["model_type"],
        "config": architecture_settings(config),
        "normalize": bool(preprocessor.get("do_normalize", True)),
        "sum_final_norm": str(config.get("transformers_version")).startswith("4."),
    }
    _check_settings(config_path, args)
    front_end = {"kind": "waveform", "sample_rate": preprocessor.get("sampling_rate", 16000)}
    settings = validate(
        FeatureSettings, WHOLE_UTTERANCE.changed("cmn") | front_end, str(preprocessor_path)
    )
    # The encoder is named after its type there, and `backbone` here.
    prefix = config["model_type"].replace("-", "_") + "."
    tensors = {
        name: tensor
        for shard in _shards(weights)
        for name, tensor in read_tensors(shard).items()
        # The mask's embedding serves only SpecAugment, and checkpoints differ on having it.
        if not name.startswith(_TRAINING_HEADS) and name != f"{prefix}masked_spec_embed"
    }

    def name_in_checkpoint(name: str) -> str:
        if name.startswith("embedding."):
            return name.replace("embedding.", "feature_extractor.", 1)
        if name.startswith("backbone."):
            name = name.replace("backbone.", prefix, 1)
        for old, new in OLD_WEIGHT_NORM.items():
            if name.replace(new, old) in tensors:
                return name.replace(new, old)
        return name

    return Published("transformers", args, settings, weights, tensors, name_in_checkpoint)


def preferred_weights(names: Sequence[str]) -> list[str]:
    """Of the files in a folder, return one copy of a transformers model's weights, if any."""
    for pattern in _WEIGHTS.values():
        if found := [name for name in names if fnmatchcase(name, pattern)]:
            return found
    return []


def check_architecture(config_path: Path, origin: str) -> None:
    """Refuse a transformers model that is not one of the three. `origin` starts the message."""
    config = _read_json(config_path)
    if "model_type" not in config:
        return
    model_type, declared = str(config["model_type"]), config.get("architectures")
    supported = _ARCHITECTURES.get(model_type)
    if supported and (not declared or declared == [supported]):
        return
    found = declared[0] if isinstance(declared, list) and declared else model_type
    raise InputError(
        f"{origin}: the architecture {found} (model_type {model_type}) is not supported. "
        f"Use a model that is one of {', '.join(_ARCHITECTURES.values())}. A speech encoder, such "
        "as Whisper, is named in 'features: {kind: encoder, source: ...}' instead."
    )


def read_settings(folder: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the model's config, and its feature extractor's if the folder has that."""
    preprocessor = folder / _PREPROCESSOR
    return _read_json(folder / CONFIG), _read_json(preprocessor) if preprocessor.exists() else {}


def weight_files(folder: Path) -> list[Path]:
    candidates = [folder / name for name in _WEIGHTS]
    shards = _shards(next(filter(Path.is_file, candidates), candidates[0]))
    for file in shards:
        if not file.is_file():
            raise _missing(file)
    return shards


def _check_settings(config_path: Path, args: Mapping[str, Any]) -> None:
    import torch

    from xvecflow.models.modules.transformers_xvector import build_with_head

    try:
        with torch.device("meta"):
            build_with_head(args["model_type"], args["config"])
    except InputError as error:
        raise InputError(f"{config_path}: {error}") from error
    # A wrong value fails in whichever layer is first to use it.
    except Exception as error:
        cause = " ".join(str(error).split())[:200].rstrip(".")
        raise InputError(
            f"{config_path}: transformers cannot build this network ({cause}). "
            "Restore the file as it was published."
        ) from error


def _shards(weights: Path) -> list[Path]:
    if weights.suffix != ".json":
        return [weights]
    homes = _read_json(weights).get("weight_map")
    names = sorted(set(map(str, homes.values()))) if isinstance(homes, dict) else []
    if not names or any(Path(name).name != name for name in names):
        raise InputError(f"{weights}: its weight_map must name files beside it. Download it again.")
    return [weights.with_name(name) for name in names]


def _read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(read_text(path).strip() or "{}")
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: is not valid JSON ({error}). Download it again.") from error
    if not isinstance(content, dict):
        raise InputError(f"{path}: holds no settings. Download it again.")
    return content


def _missing(path: Path) -> InputError:
    return InputError(f"{path}: is missing, and the model needs it. Download the whole folder.")
