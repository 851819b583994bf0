"""Kaldi's affine layers, factorised or not, and its single components."""

from dataclasses import replace

from xvecflow.models.xconfig import operations as op
from xvecflow.models.xconfig.descriptors import Descriptor
from xvecflow.models.xconfig.options import Options
from xvecflow.models.xconfig.steps import Layer, Step

# The offsets, in time strides, that each factor of a tdnnf-layer splices.
_CONTEXTS = {
    "default": ((-1, 0), (0, 1)),
    "shift-left": ((-1, 0), (-1, 0)),
    "left-only": ((-1, 0), (0,)),
    "none": ((0,), (0,)),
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
