"""Reading and writing feature settings as Kaldi's conf files."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xvecflow.config.features import FeatureSettings, VadSettings
from xvecflow.config.validation import validate
from xvecflow.errors import InputError
from xvecflow.formats import kaldi_io
from xvecflow.formats.kaldi_conf import Option, format_option, read_conf, write_conf

Options = Mapping[str, Option]

VAD_CONF = "vad.conf"
CMN_CONF = "cmn.conf"
ENERGY_CONF = "energy.conf"
LEVEL = "level.mat"

# All values are Kaldi's defaults. These have a setting of the same name here.
_FRAMING: Options = {
    "frame-length": 25.0,
    "frame-shift": 10.0,
    "snip-edges": True,
    "remove-dc-offset": True,
    "energy-floor": 0.0,
}
_FILTERS: Options = {
    **_FRAMING,
    "window-type": "povey",
    "preemphasis-coefficient": 0.97,
    "round-to-power-of-two": True,
    "num-mel-bins": 23,
    "low-freq": 20.0,
    "high-freq": 0.0,
    "raw-energy": True,
    "htk-compat": False,
}
_SETTINGS: Mapping[str, Options] = {
    "mfcc": {**_FILTERS, "use-energy": True, "num-ceps": 13, "cepstral-lifter": 22.0},
    "fbank": {**_FILTERS, "use-energy": False},
}
_VAD: Options = {
    "vad-energy-threshold": 5.0,
    "vad-energy-mean-scale": 0.5,
    "vad-proportion-threshold": 0.6,
    "vad-frames-context": 0,
}
# These change the features, and only this value is implemented.
_FIXED: Options = {
    "blackman-coeff": 0.42,
    "subtract-mean": False,
    "vtln-warp": 1.0,
    "vtln-map": "",
    "use-log-fbank": True,
    "use-power": True,
}
# These concern which audio is read, what is printed, or noise that extraction never adds.
_IGNORED: Options = {
    "dither": 1.0,
    "allow-downsample": False,
    "allow-upsample": False,
    "channel": -1,
    "min-duration": 0.0,
    "max-feature-vectors": -1,
    "output-format": "kaldi",
    "debug-mel": False,
    "vtln-low": 100.0,
    "vtln-high": -500.0,
    "verbose": 0,
}
# Kaldi's recipes have no such file, and give these values on the command line.
_CMN_FIXED: Options = {"norm-vars": False, "center": True}
_CMN: Options = {**_CMN_FIXED, "cmn-window": 300, "min-cmn-window": 100}
# compute-vad has no switch, but every frame passes this.
_EVERY_FRAME = VadSettings(energy_threshold=-1e9, energy_mean_scale=0)


class KaldiFrontEnd(NamedTuple):
    settings: FeatureSettings
    files: list[Path]
    warnings: list[str]


def read_front_end(folder: Path, dim: int) -> KaldiFrontEnd:
    """Read the conf files of the model in `folder`, whose input has `dim` values a frame."""
    path, settings = _features_that_fit(folder, dim)
    vad, cmn = _find(folder, VAD_CONF), _find(folder, CMN_CONF)
    files, warnings = [each for each in (path, vad, cmn) if each], []
    if outside := [str(each) for each in files if not each.is_relative_to(folder)]:
        warnings.append(f"{folder}: using the recipe's {' and '.join(outside)}.")
    if vad:
        settings = settings.model_copy(update={"vad": _read_vad(vad)})
    else:
        warnings.append(f"{folder}: has no {VAD_CONF}, so speech is detected as in voxceleb/v2.")
    if cmn:
        window = _read_checked(cmn, _CMN, _CMN_FIXED)["cmn-window"]
        settings = validate(FeatureSettings, settings.changed() | {"cmn_window": window}, str(cmn))
    if level := _find(folder, LEVEL):
        settings, files = _with_level(settings, level), [*files, level]
    if not starts_with_energy(settings) and not _find(folder, ENERGY_CONF):
        warnings.append(
            f"{path}: the first feature is not the raw log energy, by which speech is detected "
            "here. If compute-vad was run on these features, it kept other frames."
        )
    return KaldiFrontEnd(settings, files, warnings)


def write_front_end(conf: Path, settings: FeatureSettings) -> None:
    """Write the files into the folder `conf`."""
    resolved = settings.model_dump() | {"num_ceps": settings.dim, "use_energy": settings.has_energy}
    audio = {"sample-frequency": settings.sample_rate, "allow-downsample": True, "dither": 0}
    write_conf(conf / f"{settings.kind}.conf", audio | _named(_SETTINGS[settings.kind], resolved))
    if not starts_with_energy(settings):
        energy = audio | _named(_FRAMING, resolved) | {"num-mel-bins": 3, "num-ceps": 1}
        write_conf(conf / ENERGY_CONF, energy)
    vad = settings.vad if settings.vad.enabled else _EVERY_FRAME
    write_conf(conf / VAD_CONF, _named(_VAD, vad.model_dump()))
    window = {"cmn-window": settings.mean_frames, "min-cmn-window": min(100, settings.mean_frames)}
    write_conf(conf / CMN_CONF, {**_CMN, **window})
    if settings.cmn == "level":
        kaldi_io.write_array(conf / LEVEL, _level_matrix(settings.dim))


def starts_with_energy(settings: FeatureSettings) -> bool:
    """Whether compute-vad, which reads the first feature, would find our log energy there."""
    return settings.has_energy and settings.raw_energy and not settings.htk_compat


def _level_matrix(dim: int) -> NDArray[np.float64]:
    """Return the transform-feats matrix that implements `cmn: level`.

    Its input is a frame, followed by the same frame less each bin's sliding mean. Their difference
    is those means, whose average it subtracts from the frame.
    """
    average = np.full((dim, dim), 1 / dim)
    return np.hstack([np.eye(dim) - average, average])


def _with_level(settings: FeatureSettings, path: Path) -> FeatureSettings:
    found, wanted = kaldi_io.read_matrix(path), _level_matrix(settings.dim)
    if found.shape != wanted.shape or not np.allclose(found, wanted, atol=1e-5):
        raise InputError(
            f"{path}: is not the matrix that is exported for 'cmn: level', and no other transform "
            "of features is supported. Export the model again."
        )
    return validate(FeatureSettings, settings.changed() | {"cmn": "level"}, str(path))


def _places(folder: Path) -> Sequence[Path]:
    # A recipe keeps its models in exp/, beside conf/.
    above = folder.resolve().parent
    return [folder, folder / "conf", *([above.with_name("conf")] if above.name == "exp" else [])]


def _find(folder: Path, name: str) -> Path | None:
    return next((place / name for place in _places(folder) if (place / name).exists()), None)


def _features_that_fit(folder: Path, dim: int) -> tuple[Path, FeatureSettings]:
    """Find the conf file that gives `dim` features. Fbank recipes may have an mfcc.conf for VAD."""
    for place in _places(folder):
        paths = [path for kind in _SETTINGS if (path := place / f"{kind}.conf").exists()]
        found = {path: _read_features(path) for path in paths}
        fitting = [each for each in found.items() if each[1].dim == dim]
        if len(fitting) == 1:
            return fitting[0]
        if fitting:
            raise InputError(
                f"{place}: mfcc.conf and fbank.conf both fit the network. "
                f"Keep only the one that it was trained with in {folder}."
            )
        if found:
            given = " and ".join(f"{path} gives {each.dim}" for path, each in found.items())
            raise InputError(
                f"{given} values a frame, but the network takes {dim}. "
                f"Put the file that it was trained with in {folder}."
            )
    raise InputError(
        f"{folder}: has no mfcc.conf or fbank.conf, nor has its conf/. "
        f"Copy in the one that the model was trained with, and its {VAD_CONF}."
    )


def _read_features(path: Path) -> FeatureSettings:
    own = _SETTINGS[path.stem]
    options = _read_checked(path, {**own, **_FIXED, **_IGNORED, "sample-frequency": 16e3}, _FIXED)
    values: dict[str, Option | None] = {_setting(key): options[key] for key in own}
    # Settings that follow from others are left unset, as they are in xvecflow's own models.
    if values.get("num_ceps") == values["num_mel_bins"]:
        values["num_ceps"] = None
    if values["use_energy"] == own["use-energy"]:
        values["use_energy"] = None
    values |= {"kind": path.stem, "sample_rate": options["sample-frequency"]}
    return validate(FeatureSettings, values, str(path))


def _read_vad(path: Path) -> VadSettings:
    options = read_conf(path, {**_VAD, "omit-unvoiced-utts": False})
    vad = validate(VadSettings, {_setting(key): options[key] for key in _VAD}, str(path))
    return VadSettings(enabled=False) if vad == _EVERY_FRAME else vad


def _read_checked(path: Path, defaults: Options, fixed: Options) -> Options:
    options = read_conf(path, defaults)
    for key, only in fixed.items():
        if options[key] != only:
            raise InputError(
                f"{path}: {format_option(key, options[key])} is not supported. "
                f"Only a model trained with {format_option(key, only)} can be imported."
            )
    return options


def _named(options: Options, values: Mapping[str, Any]) -> dict[str, Option]:
    return {key: values[_setting(key)] for key in options}


def _setting(option: str) -> str:
    return option.removeprefix("vad-").replace("-", "_")
