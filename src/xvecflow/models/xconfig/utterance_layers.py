"""Layers that see a whole utterance or chunk: normalisation, recurrence, attention and pooling."""

import re

from xvecflow.models.xconfig import operations as op
from xvecflow.models.xconfig.context_operations import Lstm, MeanNorm, SelfAttention
from xvecflow.models.xconfig.lines import shorten
from xvecflow.models.xconfig.steps import Layer, Step

_STATS = re.compile(r"([a-z+]+)\(" + ":".join([r"(-?[0-9]{1,9})"] * 4) + r"\)")
_USUAL_STATS = "mean+stddev(0:1:1:10000)"


def mean_norm(layer: Layer) -> list[Step]:
    layer.same_dim("it only normalises them")
    return [Step("", MeanNorm(layer.options.flag("variance")))]


def lstm(layer: Layer) -> list[Step]:
    directions = 2 if "blstm" in layer.options.line.kind else 1
    return [Step("", Lstm(layer.options.required_size("cell-dim", 256), directions))]


def self_attention(layer: Layer) -> list[Step]:
    layer.same_dim("the layer adds the two", "Leave dim out, or put an affine-layer above.")
    attention = SelfAttention(layer.divisor("heads", 4))
    return layer.bypassed([Step(".renorm", op.Renorm()), Step(".attention", attention)])


def stats(layer: Layer) -> list[Step]:
    options = layer.options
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
    _check_pooled_dim(layer, found[1], pooling)
    return [Step(f"-pooling-0-{last}", pooling)]


def attentive_stats(layer: Layer) -> list[Step]:
    options = layer.options
    pooling = op.AttentivePooling(
        last_frame=options.size("max-frames", limit=999_999_999) or 10_000,
        bottleneck_dim=options.size("bottleneck-dim") or 128,
        heads=layer.divisor("heads", layer.input_dim),
        global_context=options.flag("global-context"),
    )
    _check_pooled_dim(layer, "mean+stddev", pooling)
    return [Step("", pooling)]


def _check_pooled_dim(layer: Layer, statistics: str, pooling: op.Pooling) -> None:
    dim, written = pooling.output_dim(layer.input_dim), layer.options.size("dim")
    if written not in (None, dim):
        raise layer.options.line.error(
            f"{layer.name} has dim={written}, but {statistics} of the {layer.input_dim} values "
            f"of {layer.source} gives {dim}. Leave dim out."
        )
