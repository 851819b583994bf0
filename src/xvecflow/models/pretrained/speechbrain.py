"""SpeechBrain's ECAPA-TDNN and x-vector, as `EncoderClassifier.encode_batch` runs them."""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from xvecflow.config.features import FeatureSettings
from xvecflow.models.pretrained.source import WHOLE_UTTERANCE, Published, read_tensors
from xvecflow.models.pretrained.toolkit_settings import (
    USE_ONNX,
    YAML_SUFFIXES,
    Section,
    Tagged,
    changed_features,
    mentions,
    missing_file,
    read_settings,
)

_HYPERPARAMS = "hyperparams.yaml"
_CHECKPOINT = "embedding_model.ckpt"
HUB_FILES = (_HYPERPARAMS, _CHECKPOINT)

_ECAPA = "speechbrain.lobes.models.ECAPA_TDNN.ECAPA_TDNN"
_XVECTOR = "speechbrain.lobes.models.Xvector.Xvector"
_FBANK = "speechbrain.lobes.features.Fbank"
_NORMALISATION = "speechbrain.processing.features.InputNormalization"
_RELU, _LEAKY_RELU = Tagged("!name:torch.nn.ReLU", ""), Tagged("!name:torch.nn.LeakyReLU", "")
_NEEDED_FOR = "a SpeechBrain model"
_OTHER_MODEL = "Use a model with SpeechBrain's usual front end."

_Network = tuple[str, dict[str, Any], Callable[[str], str]]
"""A built-in network, its arguments, and how the checkpoint names its tensors."""


def files(path: Path) -> tuple[Path, ...] | None:
    if path.suffix in YAML_SUFFIXES and path.is_file():
        if path.name != _HYPERPARAMS and not mentions(path, "!new:speechbrain"):
            return None
        return path, _checkpoint_beside(path)
    is_checkpoint = path.suffix == ".ckpt" and path.is_file()
    if not (is_checkpoint or path.is_dir()):
        return None
    hyperparams = (path.parent if is_checkpoint else path) / _HYPERPARAMS
    if hyperparams.is_file():
        return hyperparams, path if is_checkpoint else _checkpoint_beside(hyperparams)
    # 3D-Speaker also names its weights embedding_model.ckpt, so they alone do not tell.
    if hyperparams.is_symlink() or hyperparams.with_name("mean_var_norm_emb.ckpt").exists():
        raise missing_file(hyperparams, _NEEDED_FOR)
    return None


def read(path: Path, features: Mapping[str, Any]) -> Published:
    found = files(path)
    assert found is not None
    hyperparams, checkpoint = read_settings(found[0]), found[1]
    model, given = _module(hyperparams, "embedding_model", [_ECAPA, _XVECTOR], USE_ONNX)
    front_end = _front_end(hyperparams)
    network, args, name_in_checkpoint = (_ecapa if model == _ECAPA else _xvector)(given)
    key = "input_size" if model == _ECAPA else "in_channels"
    if (inputs := given.size(key, 40)) != front_end.dim:
        raise given.fault(key, f"is {inputs}, but n_mels is {front_end.dim}. Make them agree.")
    return Published(
        network, args, front_end, checkpoint, read_tensors(checkpoint), name_in_checkpoint
    )


def _checkpoint_beside(path: Path) -> Path:
    hyperparams = read_settings(path)
    _module(hyperparams, "embedding_model", [_ECAPA, _XVECTOR], USE_ONNX)
    # The folder in this path is often a hub's repository, which is never visited.
    stated = hyperparams.section("pretrainer").section("paths").get("embedding_model")
    stated = stated.value if isinstance(stated, Tagged) else stated
    named = path.parent / (Path(stated).name if isinstance(stated, str) else _CHECKPOINT)
    # SpeechBrain saves what it fetches under the usual name.
    for checkpoint in (named, path.with_name(_CHECKPOINT)):
        if checkpoint.is_file():
            return checkpoint
    raise missing_file(named, _NEEDED_FOR)


def _module(
    hyperparams: Section, name: str, classes: Collection[str], fix: str
) -> tuple[str, Section]:
    """Return the class and the arguments of one of the modules that `encode_batch` calls."""
    modules = hyperparams.section("modules")
    # A module is usually a reference, and messages should name the place of its definition.
    is_inline = name in modules.values and modules.get(name) is not hyperparams.get(name)
    home = modules if is_inline else hyperparams
    built = home.get(name)
    if not (isinstance(built, Tagged) and built.tag.startswith("!new:")):
        raise home.fault(
            name,
            "is not defined with !new:, so this is not the file of a speaker model. Use one that "
            "SpeechBrain's EncoderClassifier can load.",
        )
    if (found := built.tag.removeprefix("!new:")) not in classes:
        only = " and ".join(each.rpartition(".")[2] for each in classes)
        raise home.fault(name, f"{found} is not supported, only SpeechBrain's {only}. {fix}")
    return found, home.section(name)


def _front_end(hyperparams: Section) -> FeatureSettings:
    _, mean = _module(hyperparams, "mean_var_norm", [_NORMALISATION], _OTHER_MODEL)
    without_effect = ("avg_factor", "requires_grad", "update_until_epoch", "avoid_padding_norm")
    mean.refuse_others("norm_type", "mean_norm", "std_norm", "epsilon", "device", *without_effect)
    mean.choice("norm_type", ["sentence"], "global", _OTHER_MODEL)
    mean.choice("mean_norm", [True], True, _OTHER_MODEL)
    mean.choice("std_norm", [False], True, _OTHER_MODEL)

    _, fbank = _module(hyperparams, "compute_features", [_FBANK], _OTHER_MODEL)
    fixed = {
        "deltas": False,
        "context": False,
        "requires_grad": False,
        "filter_shape": "triangular",
    }
    for key, value in fixed.items():
        fbank.choice(key, [value], value, _OTHER_MODEL)
    fbank.refuse_others(
        *fixed,
        *("sample_rate", "n_mels", "f_min", "f_max", "n_fft", "win_length", "hop_length"),
        # These act only in training, or with the settings that were refused above.
        *("left_frames", "right_frames", "param_change_factor", "param_rand_factor"),
    )
    rate = fbank.number("sample_rate", 16000)
    length, shift = fbank.number("win_length", 25), fbank.number("hop_length", 10)
    settings = changed_features(
        hyperparams.path,
        WHOLE_UTTERANCE,
        kind="speechbrain_fbank",
        sample_rate=rate,
        num_mel_bins=fbank.size("n_mels", 40),
        low_freq=fbank.number("f_min", 0),
        high_freq=fbank.number("f_max", rate // 2),
        frame_length=length,
        frame_shift=shift,
    )
    # SpeechBrain rounds a duration to the nearest sample, where Kaldi rounds it down.
    for key, duration, samples in (
        ("win_length", length, settings.frame_samples),
        ("hop_length", shift, settings.shift_samples),
    ):
        if round(rate / 1000 * duration) != samples:
            raise fbank.fault(
                key, f"{duration} ms is no whole number of samples at {rate} Hz. {_OTHER_MODEL}"
            )
    if (n_fft := fbank.size("n_fft", 400)) != settings.fft_size:
        raise fbank.fault(
            "n_fft",
            f"{n_fft} is not supported, only the window's {settings.fft_size} samples. "
            + _OTHER_MODEL,
        )
    return settings


def _activation(given: Section, default: Tagged) -> str:
    found = given.choice("activation", [_RELU, _LEAKY_RELU], default)
    return "relu" if found == _RELU else "leaky_relu"


def _ecapa(given: Section) -> _Network:
    lists = {
        "channels": [512, 512, 512, 512, 1536],
        "kernel_sizes": [5, 3, 3, 3, 1],
        "dilations": [1, 2, 3, 4, 1],
    }
    sizes = {"attention_channels": 128, "res2net_scale": 8, "se_channels": 128}
    others = ("input_size", "lin_neurons", "groups", "global_context", "activation")
    given.refuse_others(*lists, *sizes, *others, "dropout", "device")
    args: dict[str, Any] = {key: given.sizes(key, default) for key, default in lists.items()}
    # SpeechBrain takes a longer list of groups, and uses its start and its last value.
    groups = given.sizes("groups", [1] * len(args["channels"]))
    args |= {key: given.size(key, default) for key, default in sizes.items()}
    args |= {
        "groups": groups[: len(args["channels"]) - 1] + groups[-1:],
        "embedding_size": given.size("lin_neurons", 192),
        "global_context": given.switch("global_context", True),
        "activation": _activation(given, _RELU),
    }
    return "speechbrain-ecapa", args, _ecapa_name


def _ecapa_name(name: str) -> str:
    """SpeechBrain wraps each of torch's layers in one of its own."""
    layer, _, tensor = name.rpartition(".")
    return f"{layer}.{'norm' if layer.endswith(('norm', 'asp_bn')) else 'conv'}.{tensor}"


def _xvector(given: Section) -> _Network:
    lists = {
        "channels": [512, 512, 512, 512, 1500],
        "kernel_sizes": [5, 3, 3, 1, 1],
        "dilations": [1, 2, 3, 1, 1],
    }
    others = ("tdnn_blocks", "in_channels", "lin_neurons", "activation", "device")
    given.refuse_others(*(f"tdnn_{key}" for key in lists), *others)
    layers = given.size("tdnn_blocks", 5)
    args: dict[str, Any] = {}
    for key, default in lists.items():
        args[key] = given.sizes(f"tdnn_{key}", default)[:layers]
        if len(args[key]) < layers:
            raise given.fault(f"tdnn_{key}", f"needs {layers} values, as many as tdnn_blocks.")
    args["embedding_size"] = given.size("lin_neurons", 512)
    args["activation"] = _activation(given, _LEAKY_RELU)
    return "speechbrain-xvector", args, partial(_xvector_name, layers)


def _xvector_name(layers: int, name: str) -> str:
    """SpeechBrain lists each convolution, activation and norm, the pooling and the embedding."""
    layer, _, tensor = name.partition(".")
    if layer == "embedding":
        return f"blocks.{3 * layers + 1}.w.{tensor}"
    first = 3 * (int(layer.removeprefix("tdnn")) - 1)
    return f"blocks.{first + 2 * tensor.startswith('norm')}.{tensor}"
