"""The xconfig layer types. Each is a function from a layer's options and input to its steps.

To add a type, write such a function and list it in `LAYER_TYPES`. A new operation also needs a
torch module in `interpreter.layers`.
"""

import re
from collections.abc import Callable
from dataclasses import replace

from xvecflow.errors import did_you_mean
from xvecflow.models.xconfig import operations as op
from xvecflow.models.xconfig.descriptors import Descriptor, Term
from xvecflow.models.xconfig.lines import shorten
from xvecflow.models.xconfig.nodes import MAX_CONTEXT
from xvecflow.models.xconfig.options import Layer, Options, Step

# The offsets, in time strides, that each factor of a tdnnf-layer splices.
_CONTEXTS = {
    "default": ((-1, 0), (0, 1)),
    "shift-left": ((-1, 0), (-1, 0)),
    "left-only": ((-1, 0), (0,)),
    "none": ((0,), (0,)),
}

MAX_KERNEL = 99
MAX_STRIDE = 16
MAX_BLOCKS = 100
MAX_GROUPS = 64

_RELU = op.Activation("relu")
_LEARNT = op.BatchNorm(learnt=True)

_STATS = re.compile(r"([a-z+]+)\(" + ":".join([r"(-?[0-9]{1,9})"] * 4) + r"\)")
_USUAL_STATS = "mean+stddev(0:1:1:10000)"

# Kaldi's types whose meaning differs from that of the nearest type here, by a part of their names.
_DIFFERENT = {
    "lstm": "Kaldi's LSTMs have peepholes and delays. For one without, use plain-lstm-layer or "
    "the bidirectional plain-blstm-layer, with cell-dim=.",
    "attention-re": "Kaldi's attention is limited in time. For attention over the whole segment, "
    "use self-attention-layer.",
    "conv-": "Use conv1d-layer, conv2d-layer or resnet-layer, which pad with zeros.",
}


def basic(layer: Layer) -> list[Step]:
    """An affine transform, then the stages that the type's name lists."""
    options = layer.options
    names = options.line.kind.split("-")[:-1]
    dim = layer.dim()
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
    steps = [Step(".linear", op.Affine(bottleneck, bias=False))] if bottleneck else []
    steps.append(Step(".affine", op.Affine(dim)))
    return [*steps, *(Step(f".{name}", stages[name]) for name in names)]


def factorised(layer: Layer) -> list[Step]:
    """Povey and others, "Semi-orthogonal low-rank matrix factorization" (2018)."""
    options = layer.options
    dim, bottleneck = layer.dim(), options.required_size("bottleneck-dim", 128)
    if bottleneck >= dim:
        raise options.line.error(
            f"bottleneck-dim={bottleneck} must be under the layer's dim, {dim}."
        )
    bypass = options.number("bypass-scale", 0.66)
    if abs(bypass) > 1:
        raise options.line.error(f"bypass-scale={bypass:g} must be from -1 to 1.")
    if bypass:
        layer.same_dim("the bypass adds the two", "Change dim, or set bypass-scale=0.")
    stride, context = options.integer("time-stride", 1), options.choice("context", _CONTEXTS)
    first, second = _CONTEXTS[context if stride else "none"]
    narrow = op.Affine(bottleneck, bias=False, orthonormal=op.FLOATING)
    steps = [
        Step(".linear", narrow, _spliced(layer.inputs, first, stride)),
        Step(".affine", op.Affine(dim), _spliced(layer.node(".linear"), second, stride)),
        Step(".relu", op.Activation("relu")),
        Step(".batchnorm", op.BatchNorm()),
    ]
    if options.number("dropout-proportion", -1) != -1:
        steps.append(Step(".dropout", op.Dropout(_proportion(options), "continuous")))
    return layer.bypassed(steps, bypass) if bypass else steps


def affine(layer: Layer) -> list[Step]:
    return [Step("", op.Affine(layer.dim()))]


def affine_component(layer: Layer) -> list[Step]:
    return [Step("", op.Affine(layer.dim(), orthonormal=_orthonormal(layer.options)))]


def linear(layer: Layer) -> list[Step]:
    return [Step("", op.Affine(layer.dim(), bias=False, orthonormal=_orthonormal(layer.options)))]


def batchnorm(layer: Layer) -> list[Step]:
    options = layer.options
    return [Step("", op.BatchNorm(_target_rms(options), learnt=options.flag("learn-scale")))]


def renorm(layer: Layer) -> list[Step]:
    return [Step("", op.Renorm(_target_rms(layer.options)))]


def no_op(layer: Layer) -> list[Step]:
    return [Step("", op.Identity())]


def _spliced(inputs: Descriptor, offsets: tuple[int, ...], stride: int) -> Descriptor:
    return tuple(
        tuple(replace(term, offset=term.offset + offset * stride) for term in part)
        for offset in offsets
        for part in inputs
    )


def _orthonormal(options: Options) -> float:
    scale = options.number("orthonormal-constraint", 0.0)
    return op.FLOATING if scale < 0 else scale


def _target_rms(options: Options) -> float:
    target_rms = options.number("target-rms", 1.0)
    if target_rms <= 0:
        raise options.line.error(f"target-rms={target_rms:g} must be above 0.")
    return target_rms


def _proportion(options: Options) -> float:
    proportion = options.number("dropout-proportion", 0.5)
    if not 0 <= proportion < 1:
        raise options.line.error(f"dropout-proportion={proportion:g} must be from 0 to under 1.")
    return proportion


def _dropout(options: Options, used: bool) -> op.Dropout:
    if used and "dropout-proportion" not in options.line.options:
        options.line.options["dropout-proportion"] = "0.5"
        options.warn(
            "dropout stays at Kaldi's default of 0.5, as there is no dropout schedule here. "
            "Set dropout-proportion; the schedule of Kaldi's x-vector recipes peaks at 0.1."
        )
    proportion = _proportion(options)
    per_dim = options.flag("dropout-per-dim")
    if options.flag("dropout-per-dim-continuous"):
        return op.Dropout(proportion, "continuous")
    return op.Dropout(proportion, "per-dim" if per_dim else "per-value")


def conv1d(layer: Layer) -> list[Step]:
    convolution = op.Conv1d(layer.dim(), *_kernel_and_dilation(layer.options))
    return [Step(".conv", convolution), Step(".relu", _RELU), Step(".batchnorm", _LEARNT)]


def squeeze_excite(layer: Layer) -> list[Step]:
    layer.same_dim("it only rescales them")
    return [Step("", op.SqueezeExcite(layer.options.size("bottleneck-dim") or 128))]


def se_res2(layer: Layer) -> list[Step]:
    """The block of Desplanques and others, "ECAPA-TDNN" (2020)."""
    dim = layer.same_dim("the block adds the two", "Leave dim out, or put a conv1d-layer above.")
    groups = layer.divisor("groups", 8)
    if not 2 <= groups <= MAX_GROUPS:
        raise layer.options.line.error(f"groups={groups} must be from 2 to {MAX_GROUPS}.")

    def dense(number: int) -> list[Step]:
        stages = {"affine": op.Affine(dim), "relu": _RELU, "batchnorm": _LEARNT}
        return [Step(f".{name}{number}", operation) for name, operation in stages.items()]

    res2 = Step(".res2", op.Res2(groups, *_kernel_and_dilation(layer.options)))
    excite = Step(".se", op.SqueezeExcite(layer.options.size("bottleneck-dim") or 128))
    return layer.bypassed([*dense(1), res2, *dense(2), excite])


def conv2d(layer: Layer) -> list[Step]:
    options = layer.options
    channels = options.required_size("channels", 32)
    convolution = op.Conv2d(layer.input_channels, channels, _kernel(options), *_strides(options))
    return [*_normalised(".conv", ".batchnorm", convolution), Step(".relu", _RELU)]


def resnet(layer: Layer) -> list[Step]:
    """A stage of basic residual blocks, of which the first changes the size."""
    options = layer.options
    channels = options.required_size("channels", 32)
    kernel, strides = _kernel(options), _strides(options)
    steps, inputs, given = [], layer.inputs, layer.input_channels
    for number in range(1, (options.size("blocks", limit=MAX_BLOCKS) or 1) + 1):
        block = f".{number}."
        first = op.Conv2d(given, channels, kernel, *strides)
        steps += _normalised(f"{block}conv1", f"{block}batchnorm1", first)
        steps.append(Step(f"{block}relu1", _RELU))
        second = op.Conv2d(channels, channels, kernel)
        steps += _normalised(f"{block}conv2", f"{block}batchnorm2", second)
        if given != channels or strides != (1, 1) or len(inputs) > 1:
            resize = op.Conv2d(given, channels, 1, *strides)
            shortcut, norm = _normalised(f"{block}shortcut", f"{block}batchnorm3", resize)
            steps += [shortcut._replace(inputs=inputs), norm]
            inputs = layer.node(norm.suffix)
        total = (*inputs[0], Term(f"{layer.name}{block}batchnorm2"))
        steps.append(Step(f"{block}relu2", _RELU, (total,)))
        inputs, given, strides = layer.node(f"{block}relu2"), channels, (1, 1)
    return steps


def _normalised(suffix: str, norm_suffix: str, convolution: op.Conv2d) -> list[Step]:
    norm = op.BatchNorm(learnt=True, block_dim=convolution.channels)
    return [Step(suffix, convolution), Step(norm_suffix, norm)]


def _kernel(options: Options) -> int:
    kernel = options.size("kernel-size", limit=MAX_KERNEL) or 3
    if kernel % 2 == 0:
        raise options.line.error(f"kernel-size={kernel} must be odd, to centre on a frame.")
    return kernel


def _kernel_and_dilation(options: Options) -> tuple[int, int]:
    kernel = _kernel(options)
    return kernel, options.size("dilation", limit=MAX_CONTEXT // kernel) or 1


def _strides(options: Options) -> tuple[int, int]:
    both = options.size("stride", limit=MAX_STRIDE) or 1
    return both, options.size("frequency-stride", limit=MAX_STRIDE) or both


def mean_norm(layer: Layer) -> list[Step]:
    layer.same_dim("it only normalises them")
    return [Step("", op.MeanNorm(layer.options.flag("variance")))]


def lstm(layer: Layer) -> list[Step]:
    directions = 2 if "blstm" in layer.options.line.kind else 1
    return [Step("", op.Lstm(layer.options.required_size("cell-dim", 256), directions))]


def self_attention(layer: Layer) -> list[Step]:
    layer.same_dim("the layer adds the two", "Leave dim out, or put an affine-layer above.")
    attention = op.SelfAttention(layer.divisor("heads", 4))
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


def advice_on(unknown: str) -> str:
    """What to write in place of a type that is not supported."""
    for part, advice in _DIFFERENT.items():
        if part in unknown and not unknown.startswith("plain"):
            return f" {advice}"
    return did_you_mean(unknown, KNOWN_TYPES) or f" The types are {', '.join(KNOWN_TYPES)}."


LAYER_TYPES: dict[str, Callable[[Layer], list[Step]]] = {
    "relu-layer": basic,
    "relu-batchnorm-layer": basic,
    "relu-batchnorm-dropout-layer": basic,
    "relu-batchnorm-so-layer": basic,
    "relu-dropout-layer": basic,
    "relu-renorm-layer": basic,
    "batchnorm-layer": basic,
    "batchnorm-so-relu-layer": basic,
    "sigmoid-layer": basic,
    "tanh-layer": basic,
    "affine-layer": affine,
    "affine-component": affine_component,
    "linear-component": linear,
    "batchnorm-component": batchnorm,
    "renorm-component": renorm,
    "no-op-component": no_op,
    "tdnnf-layer": factorised,
    "conv1d-layer": conv1d,
    "squeeze-excite-layer": squeeze_excite,
    "se-res2-layer": se_res2,
    "conv2d-layer": conv2d,
    "resnet-layer": resnet,
    "mean-norm-layer": mean_norm,
    "plain-lstm-layer": lstm,
    "plain-blstm-layer": lstm,
    "self-attention-layer": self_attention,
    "stats-layer": stats,
    "attentive-stats-layer": attentive_stats,
}
KNOWN_TYPES = ["input", *LAYER_TYPES, "output-layer"]
