"""Each type of layer, as the chain of operations that Kaldi would make of it.

To add a type, write a function from its options and input size to its steps and list it in
`LAYER_TYPES`. A new operation also needs a module in `xvecflow.network.layers`.
"""

import re
from collections.abc import Callable

from xvecflow.xconfig import operations as op
from xvecflow.xconfig.lines import shorten
from xvecflow.xconfig.options import Options

# What each node adds to the layer's name, and its operation.
Steps = list[tuple[str, op.Operation]]

_STATS = re.compile(r"([a-z+]+)\(" + ":".join([r"(-?[0-9]{1,9})"] * 4) + r"\)")
_USUAL_STATS = "mean+stddev(0:1:1:10000)"


def _basic(options: Options, input_dim: int) -> Steps:
    """An affine transform, then the stages that the type's name lists."""
    names = options.line.kind.split("-")[:-1]
    dim = options.size("dim") or input_dim
    bottleneck = options.size("bottleneck-dim")
    target_rms = _target_rms(options)
    stages: dict[str, op.Operation] = {
        "relu": op.Activation("relu"),
        "sigmoid": op.Activation("sigmoid"),
        "tanh": op.Activation("tanh"),
        "batchnorm": op.BatchNorm(target_rms),
        "renorm": op.Renorm(target_rms, options.flag("add-log-stddev")),
        "so": op.ScaleOffset(),
        "dropout": _dropout(options, used="dropout" in names),
    }
    steps: Steps = [(".linear", op.Affine(bottleneck, bias=False))] if bottleneck else []
    return [*steps, (".affine", op.Affine(dim)), *((f".{name}", stages[name]) for name in names)]


def _target_rms(options: Options) -> float:
    target_rms = options.number("target-rms", 1.0)
    if target_rms <= 0:
        raise options.line.error(f"target-rms={target_rms:g} must be above 0.")
    return target_rms


def _dropout(options: Options, used: bool) -> op.Dropout:
    if used and "dropout-proportion" not in options.line.options:
        options.line.options["dropout-proportion"] = "0.5"
        options.warn(
            "dropout stays at Kaldi's default of 0.5, as there is no dropout schedule here. "
            "Set dropout-proportion; the schedule of Kaldi's x-vector recipes peaks at 0.1."
        )
    proportion = options.number("dropout-proportion", 0.5)
    if not 0 <= proportion < 1:
        raise options.line.error(f"dropout-proportion={proportion:g} must be from 0 to under 1.")
    per_dim = options.flag("dropout-per-dim")
    if options.flag("dropout-per-dim-continuous"):
        return op.Dropout(proportion, "continuous")
    return op.Dropout(proportion, "per-dim" if per_dim else "per-value")


def _affine(options: Options, input_dim: int) -> Steps:
    return [("", op.Affine(options.size("dim") or input_dim))]


def _linear(options: Options, input_dim: int) -> Steps:
    return [("", op.Affine(options.size("dim") or input_dim, bias=False))]


def _batchnorm(options: Options, input_dim: int) -> Steps:
    return [("", op.BatchNorm(_target_rms(options)))]


def _renorm(options: Options, input_dim: int) -> Steps:
    return [("", op.Renorm(_target_rms(options)))]


def _no_op(options: Options, input_dim: int) -> Steps:
    return [("", op.Identity())]


def _stats(options: Options, input_dim: int) -> Steps:
    config = options.required("config", _USUAL_STATS).replace(" ", "")
    found = _STATS.fullmatch(config)
    if not found or found[1] not in ("mean", "mean+stddev"):
        raise options.line.error(
            f"config={shorten(config)} is not supported. The statistics are mean or "
            f"mean+stddev, with no count, as in config={_USUAL_STATS}."
        )
    first, input_period, stats_period, last = map(int, found.groups()[1:])
    if (first, input_period, stats_period) != (0, 1, 1) or last < 1:
        raise options.line.error(
            f"config={config} asks for a moving window or for subsampling, which are not "
            f"supported. Pool over the whole segment, as in config={_USUAL_STATS}."
        )
    pooling = op.StatsPooling(last, stddev=found[1] == "mean+stddev")
    dim, written = pooling.output_dim(input_dim), options.size("dim")
    if written not in (None, dim):
        raise options.line.error(
            f"dim={written}, but {found[1]} of {input_dim} values gives {dim}. Leave dim out."
        )
    return [(f"-pooling-0-{last}", pooling)]


LAYER_TYPES: dict[str, Callable[[Options, int], Steps]] = {
    "relu-layer": _basic,
    "relu-batchnorm-layer": _basic,
    "relu-batchnorm-dropout-layer": _basic,
    "relu-batchnorm-so-layer": _basic,
    "relu-dropout-layer": _basic,
    "relu-renorm-layer": _basic,
    "batchnorm-layer": _basic,
    "batchnorm-so-relu-layer": _basic,
    "sigmoid-layer": _basic,
    "tanh-layer": _basic,
    "affine-layer": _affine,
    "affine-component": _affine,
    "linear-component": _linear,
    "batchnorm-component": _batchnorm,
    "renorm-component": _renorm,
    "no-op-component": _no_op,
    "stats-layer": _stats,
}
