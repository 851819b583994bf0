"""3D-Speaker's CAM++: a bare checkpoint, or the folder that ModelScope or a training run gives.

The network's sizes are read from its tensors. Settings files, if any, give the front end.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from xvecflow.errors import InputError
from xvecflow.models.pretrained.source import KALDI_FBANK, Published, read_tensors
from xvecflow.models.pretrained.toolkit_settings import (
    CHECKPOINT_SUFFIXES,
    USE_ONNX,
    Section,
    changed_features,
    mentions,
    missing_file,
    read_settings,
)

HUB_FILES = ("configuration.json", "config.yaml", "campplus*.bin", "campplus*.pt")

_MODELSCOPE = "configuration.json"
_CONFIG = "config.yaml"
_TRAINED = "embedding_model.ckpt"
_SAMPLE_RATE = 16000
# 3D-Speaker adds nothing to a variance. This is too little to show, and keeps gradients finite.
_POOLING_EPSILON = 1e-14
_OTHER_MODEL = "Use a model with 3D-Speaker's usual front end."
_OTHER_TOOLKITS = {
    "blocks.0.conv.": "SpeechBrain's. Put its hyperparams.yaml",
    "projection.": "WeSpeaker's. Put its config.yaml",
    "layer2.se_res2block.": "WeSpeaker's. Put its config.yaml",
}
"""Advice for another toolkit's checkpoint, keyed by the start of a tensor's name."""


def files(path: Path) -> tuple[Path, ...] | None:
    if path.is_dir():
        checkpoint = _checkpoint_in(path)
    elif _is_modelscope(path) or _is_config(path):
        checkpoint = _checkpoint_in(path.parent)
    else:
        checkpoint = path if path.suffix in CHECKPOINT_SUFFIXES and path.is_file() else None
    return (checkpoint, *_settings_of(checkpoint)) if checkpoint else None


def read(path: Path, features: Mapping[str, Any]) -> Published:
    found = files(path)
    assert found is not None
    checkpoint, *settings_files = found
    stated: dict[str, Any] = {}
    for settings in map(read_settings, settings_files):
        reader = _read_modelscope if settings.path.name == _MODELSCOPE else _read_config
        stated |= reader(settings)
    tensors = read_tensors(checkpoint)
    _check_is_campplus(checkpoint, tensors)
    args, bins = _sizes(checkpoint, tensors)
    front_end = changed_features(
        found[-1], KALDI_FBANK, **{"sample_scale": 1, "num_mel_bins": bins, **stated}
    )
    return Published("campplus", args, front_end, checkpoint, tensors)


def _is_modelscope(path: Path) -> bool:
    return path.name == _MODELSCOPE and mentions(path, r"speaker-verification|-sv\b")


def _is_config(path: Path) -> bool:
    return path.name == _CONFIG and mentions(path, r"\bspeakerlab\.|\bCAMPPlus\b")


def _checkpoint_in(folder: Path) -> Path | None:
    if _is_modelscope(folder / _MODELSCOPE):
        settings = read_settings(folder / _MODELSCOPE)
        _read_modelscope(settings)
        if isinstance(name := settings.section("model").get("pretrained_model"), str):
            if not (checkpoint := folder / Path(name).name).is_file():
                raise missing_file(checkpoint, "a 3D-Speaker model")
            return checkpoint
    if (folder / _TRAINED).is_file():
        return folder / _TRAINED
    # A lone safetensors file is more likely to be another tool's.
    found = sorted(
        file
        for file in folder.iterdir()
        if file.suffix in CHECKPOINT_SUFFIXES
        and (file.suffix != ".safetensors" or file.name.startswith("campplus"))
        and file.is_file()
    )
    if len(found) > 1:
        raise InputError(
            f"{folder}: has several checkpoints, such as {found[0].name} and {found[1].name}. "
            "Name the one to import."
        )
    if not found and _is_config(folder / _CONFIG):
        raise InputError(
            f"{folder}: has 3D-Speaker's {_CONFIG} but no checkpoint. Name the checkpoint, such "
            f"as models/CKPT-EPOCH-60-00/{_TRAINED} in a training run."
        )
    return found[0] if found else None


def _settings_of(checkpoint: Path) -> list[Path]:
    folder = checkpoint.parent
    # A training run has config.yaml and models/CKPT-*/embedding_model.ckpt.
    run = folder.absolute().parent.parent if folder.absolute().name.startswith("CKPT") else folder
    return [
        *filter(_is_modelscope, [folder / _MODELSCOPE]),
        *filter(_is_config, dict.fromkeys([run / _CONFIG, folder / _CONFIG])),
    ]


def _read_modelscope(settings: Section) -> dict[str, Any]:
    """Return the settings of the front end that the file states."""
    model = settings.section("model")
    model.choice("type", ["cam++-sv"])
    given = model.section("model_config")
    given.choice("sample_rate", [_SAMPLE_RATE], _SAMPLE_RATE, _OTHER_MODEL)
    return {"num_mel_bins": given.size("fbank_dim")} if given.get("fbank_dim") else {}


def _read_config(settings: Section) -> dict[str, Any]:
    """Return the front-end settings of a training run's config, or of FunASR's."""
    if "embedding_model" not in settings.values:
        settings.choice("model", ["CAMPPlus"])
        settings.section("frontend_conf").choice("fs", [_SAMPLE_RATE], _SAMPLE_RATE, _OTHER_MODEL)
        return _read_network(settings.section("model_conf"))
    model, extractor = settings.section("embedding_model"), settings.section("feature_extractor")
    model.choice("obj", ["speakerlab.models.campplus.DTDNN.CAMPPlus"])
    extractor.choice("obj", ["speakerlab.process.processor.FBank"], fix=_OTHER_MODEL)
    fbank = extractor.section("args")
    fbank.refuse_others("n_mels", "sample_rate", "mean_nor")
    fbank.choice("sample_rate", [_SAMPLE_RATE], _SAMPLE_RATE, _OTHER_MODEL)
    mean = {} if fbank.switch("mean_nor", False) else {"cmn": "each", "cmn_window": 0}
    return _read_network(model.section("args")) | {"num_mel_bins": fbank.size("n_mels"), **mean}


def _read_network(given: Section) -> dict[str, Any]:
    sizes = ("feat_dim", "embedding_size", "growth_rate", "bn_size", "init_channels")
    given.refuse_others(*sizes, "config_str", "output_level", "memory_efficient")
    given.choice("config_str", ["batchnorm-relu"], "batchnorm-relu")
    given.choice("output_level", ["segment"], "segment", "Use a model that pools its frames.")
    return {"num_mel_bins": given.size("feat_dim")} if given.get("feat_dim") else {}


def _check_is_campplus(checkpoint: Path, tensors: Mapping[str, Any]) -> None:
    for start, whose in _OTHER_TOOLKITS.items():
        if any(name.startswith(start) for name in tensors):
            raise InputError(f"{checkpoint}: looks like a checkpoint of {whose} beside it.")
    if not any(name.startswith("xvector.block1.") and ".cam_layer." in name for name in tensors):
        is_eres2net = any(name.startswith("fuse") for name in tensors)
        found = "an ERes2Net" if is_eres2net else f"a network with '{next(iter(tensors))[:60]}'"
        raise InputError(
            f"{checkpoint}: holds {found}, an unsupported architecture. Only 3D-Speaker's CAM++ "
            f"can be imported from a checkpoint alone. {USE_ONNX}"
        )


def _sizes(checkpoint: Path, tensors: Mapping[str, Any]) -> tuple[dict[str, Any], int]:
    """Return the network's arguments, and the number of filters rounded to a multiple of 8."""

    def outputs_and_inputs(layer: str) -> tuple[int, int]:
        name = f"{layer}.weight"
        if name not in tensors or tensors[name].ndim < 3 or not tensors[name].numel():
            raise InputError(
                f"{checkpoint}: lacks the tensor '{name}', or has it in the wrong shape. "
                "Download the checkpoint again."
            )
        return tensors[name].shape[0], tensors[name].shape[1]

    head_channels, _ = outputs_and_inputs("head.conv1")
    initial_channels, head_outputs = outputs_and_inputs("xvector.tdnn.linear")
    growth_rate, bottleneck = outputs_and_inputs("xvector.block1.tdnnd1.cam_layer.linear_local")
    args = {
        "embedding_size": outputs_and_inputs("xvector.dense.linear")[0],
        "growth_rate": growth_rate,
        "bottleneck_channels": bottleneck,
        "initial_channels": initial_channels,
        "pooling_epsilon": _POOLING_EPSILON,
    }
    return args, 8 * (head_outputs // head_channels)
