"""WeSpeaker's ResNets, ECAPA-TDNNs and CAM++: a checkpoint with the config of its training."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from xvecflow.config.features import FeatureSettings
from xvecflow.errors import InputError
from xvecflow.models.pretrained.source import KALDI_FBANK, Published, read_tensors
from xvecflow.models.pretrained.toolkit_settings import (
    CHECKPOINT_SUFFIXES,
    YAML_SUFFIXES,
    Section,
    changed_features,
    mentions,
    missing_file,
    read_settings,
)

HUB_FILES = ("config.yaml", "avg_model.pt", "avg_model", "*celeb*.pt", "*celeb*.yaml")

_CONFIG = "config.yaml"
_AVERAGED = ("avg_model.pt", "avg_model", "models/avg_model.pt")
"""Where WeSpeaker's command line, hub repositories and recipes keep the weights."""
_RESNETS = {f"ResNet{depth}": depth for depth in (18, 34, 50, 101, 152, 221, 293)}
_ECAPAS = {
    f"ECAPA_TDNN{'_GLOB' * context}_c{channels}": {"channels": channels, "global_context": context}
    for context in (False, True)
    for channels in (512, 1024)
}
_CAMPPLUS = "CAMPPlus"
_POOLINGS = ("TAP", "TSDP", "TSTP", "ASTP")
_COMMON_ARGS = ("feat_dim", "embed_dim", "pooling_func")
_NEEDED_FOR = "a WeSpeaker model"
_OTHER_MODEL = "Use a model with WeSpeaker's usual front end."


def files(path: Path) -> tuple[Path, ...] | None:
    if path.is_dir():
        config, checkpoint = _config_in(path), _averaged_in(path)
    elif path.suffix in YAML_SUFFIXES:
        config, checkpoint = path if _is_config(path) else None, None
    elif path.is_file() and (path.suffix in CHECKPOINT_SUFFIXES or path.name in _AVERAGED):
        config, checkpoint = _config_beside(path), path
    else:
        return None
    if config is None:
        if checkpoint is None or checkpoint.name not in _AVERAGED:
            return None
        # Reading this file will say what is wrong with it.
        config = checkpoint.with_name(_CONFIG)
        if not config.is_file():
            raise missing_file(config, _NEEDED_FOR)
    return config, checkpoint or _checkpoint_beside(config)


def read(path: Path, features: Mapping[str, Any]) -> Published:
    found = files(path)
    assert found is not None
    config, checkpoint = read_settings(found[0]), found[1]
    model = _architecture(config)
    front_end = _front_end(config)
    everything = read_tensors(checkpoint)
    # CAM++ holds its pooling under two names, so the checkpoint has those tensors twice.
    left_out = ("projection.", "pool.") if model == _CAMPPLUS else "projection."
    tensors = {name: each for name, each in everything.items() if not name.startswith(left_out)}
    network, args = _network(model, config.section("model_args"), tensors)
    warnings = []
    if model == _CAMPPLUS and args["embedding_size"] == 192 and len(tensors) == len(everything):
        warnings.append(
            f"{checkpoint}: looks like a CAM++ of 3D-Speaker's, repacked for WeSpeaker. It gets "
            "WeSpeaker's Hamming window, but 3D-Speaker trains with Povey's. Import the original."
        )
    return Published(network, args, front_end, checkpoint, tensors, warnings=tuple(warnings))


def _is_config(path: Path) -> bool:
    return mentions(path, r"\bmodel_args\b")


def _config_in(folder: Path) -> Path | None:
    if _is_config(folder / _CONFIG):
        return folder / _CONFIG
    # The release archives name both files after the model.
    found = sorted(filter(_is_config, folder.glob("*.yaml")))
    if len(found) > 1:
        raise InputError(f"{folder}: has {found[0].name} and {found[1].name}. Name one of them.")
    return found[0] if found else None


def _config_beside(checkpoint: Path) -> Path | None:
    places = [checkpoint.with_suffix(".yaml"), checkpoint.with_name(_CONFIG)]
    if checkpoint.absolute().parent.name == "models":
        places.append(checkpoint.absolute().parent.with_name(_CONFIG))
    return next(filter(_is_config, places), None)


def _averaged_in(folder: Path) -> Path | None:
    return next((folder / name for name in _AVERAGED if (folder / name).is_file()), None)


def _checkpoint_beside(config: Path) -> Path:
    if config.with_suffix(".pt").is_file():
        return config.with_suffix(".pt")
    if averaged := _averaged_in(config.parent):
        return averaged
    found = sorted(config.parent.glob("*.pt"))
    if len(found) > 1:
        raise InputError(
            f"{config.parent}: has no {_AVERAGED[0]}, but {found[0].name} and {found[1].name}. "
            "Name the checkpoint to import."
        )
    if not found:
        # A download leaves out the files of other architectures, which is then the real cause.
        _architecture(read_settings(config))
        raise missing_file(config.with_name(_AVERAGED[0]), _NEEDED_FOR)
    return found[0]


def _architecture(config: Section) -> str:
    return str(config.choice("model", [*_RESNETS, *_ECAPAS, _CAMPPLUS]))


def _network(model: str, given: Section, tensors: Collection[str]) -> tuple[str, dict[str, Any]]:
    args = {
        "embedding_size": given.size("embed_dim", 512 if model == _CAMPPLUS else None),
        "pooling": given.choice("pooling_func", _POOLINGS, "ASTP" if model in _ECAPAS else "TSTP"),
    }
    if model in _RESNETS:
        given.refuse_others(*_COMMON_ARGS, "two_emb_layer")
        # WeSpeaker's default has changed, so without the key only the tensors can tell.
        two_layers = given.switch("two_emb_layer", "seg_2.weight" in tensors)
        args |= {"depth": _RESNETS[model], "two_embedding_layers": two_layers}
        return "wespeaker-resnet", args
    if model in _ECAPAS:
        given.refuse_others(*_COMMON_ARGS, "emb_bn")
        args |= {**_ECAPAS[model], "embedding_norm": given.switch("emb_bn", False)}
        return "wespeaker-ecapa", args
    given.refuse_others(*_COMMON_ARGS, "growth_rate", "bn_size", "init_channels", "config_str")
    given.choice("config_str", ["batchnorm-relu"], "batchnorm-relu")
    growth_rate = given.size("growth_rate", 32)
    return "campplus", args | {
        "growth_rate": growth_rate,
        "bottleneck_channels": given.size("bn_size", 4) * growth_rate,
        "initial_channels": given.size("init_channels", 128),
    }


def _front_end(config: Section) -> FeatureSettings:
    # With `feat`, the model was trained on archives of features that the config does not describe.
    config.choice("data_type", ["shard", "raw"], "raw", _OTHER_MODEL)
    dataset = config.section("dataset_args")
    dataset.choice("frontend", ["fbank"], "fbank", _OTHER_MODEL)
    fbank = dataset.section("fbank_args")
    fbank.refuse_others("num_mel_bins", "frame_length", "frame_shift", "dither")
    inputs = config.section("model_args").size("feat_dim", 80)
    if (bins := fbank.size("num_mel_bins", inputs)) != inputs:
        raise fbank.fault(
            "num_mel_bins", f"is {bins}, but model_args.feat_dim is {inputs}. Make them agree."
        )
    subtracts_mean = dataset.switch("cmvn", True)
    if subtracts_mean:
        cmvn = dataset.section("cmvn_args")
        cmvn.refuse_others("norm_mean", "norm_var")
        cmvn.choice("norm_var", [False], False, _OTHER_MODEL)
        subtracts_mean = cmvn.switch("norm_mean", True)
    return changed_features(
        config.path,
        KALDI_FBANK,
        sample_rate=dataset.number("resample_rate", 16000),
        num_mel_bins=bins,
        frame_length=fbank.number("frame_length", 25),
        frame_shift=fbank.number("frame_shift", 10),
        window_type="hamming",
        **({} if subtracts_mean else {"cmn": "each", "cmn_window": 0}),
    )
