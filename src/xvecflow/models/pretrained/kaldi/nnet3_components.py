"""Converting between Kaldi's nnet3 components and the operations and weights of an xconfig."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xvecflow.errors import InputError
from xvecflow.formats.kaldi_io import StoredArray
from xvecflow.formats.kaldi_nnet3 import Component, Fields
from xvecflow.models.xconfig import operations as op
from xvecflow.models.xconfig.nodes import Node

Weights = Mapping[str, NDArray[Any]]

STAGES = {
    "NaturalGradientAffine": "affine",
    "Affine": "affine",
    "FixedAffine": "affine",
    "Linear": "linear",
    "RectifiedLinear": "relu",
    "Sigmoid": "sigmoid",
    "Tanh": "tanh",
    "BatchNorm": "batchnorm",
    "Normalize": "renorm",
    "ScaleAndOffset": "so",
    "Dropout": "dropout",
    "GeneralDropout": "dropout",
    "NoOp": "no-op",
    "StatisticsExtraction": "extraction",
    "StatisticsPooling": "pooling",
    "LogSoftmax": "log-softmax",
}
# For each stage, the fields that hold our weights, and their dimensions.
_ARRAYS = {
    "affine": {"weight": ("LinearParams", 2), "bias": ("BiasParams", 1)},
    "linear": {"weight": ("Params", 2)},
    "batchnorm": {"running_mean": ("StatsMean", 1), "running_var": ("StatsVar", 1)},
    "so": {"scale": ("Scales", 1), "offset": ("Offsets", 1)},
}
_EPSILON = 1e-3
_VARIANCE_FLOOR = 1e-10
_LEAST_SCALE = 1e-4
# Kaldi misspells this.
_INCLUDE_VARIANCE = "IncludeVarinance"


def xconfig_options(component: Component) -> dict[str, object]:
    """The options with which an xconfig layer makes this component."""
    stage = STAGES[component.kind]
    options: dict[str, object] = {}
    if stage in ("affine", "linear"):
        options["dim"] = _stored(component)["weight"].shape[0]
    if stage in ("batchnorm", "renorm") and (rms := component.number("TargetRms", 1)) != 1:
        options["target-rms"] = rms
    if stage == "renorm":
        _require(component, {"BlockDim": component.integer("InputDim", 0)})
    if component.flag("AddLogStddev"):
        options["add-log-stddev"] = "true"
    if stage == "dropout":
        options["dropout-proportion"] = component.number("DropoutProportion")
    if component.kind == "GeneralDropout":
        options["dropout-per-dim" + "-continuous" * component.flag("Continuous")] = "true"
    return options


def stats_config(extraction: Component, pooling: Component) -> str:
    _require(extraction, {"InputPeriod": 1, "OutputPeriod": 1})
    _require(pooling, {"InputPeriod": 1, "LeftContext": 0, "NumLogCountFeatures": 0})
    stddev = extraction.flag(_INCLUDE_VARIANCE)
    if stddev != pooling.flag("OutputStddevs"):
        raise _unsupported(pooling, "mean squares in place of standard deviations")
    if stddev and (floor := pooling.number("VarianceFloor")) != _VARIANCE_FLOOR:
        raise _unsupported(pooling, f"<VarianceFloor> {floor:g}")
    return f"mean{'+stddev' * stddev}(0:1:1:{pooling.integer('RightContext')})"


def check_sizes(component: Component, node: Node) -> None:
    for key, array in _stored(component).items():
        wanted = (node.dim, node.input_dim) if key == "weight" else (node.dim,)
        if array.shape != wanted:
            raise _unsupported(
                component, f"parameters of shape {list(array.shape)} in place of {list(wanted)}"
            )


def lacks_statistics(component: Component) -> bool:
    return component.kind == "BatchNorm" and component.number("Count") <= 0


def read_weights(component: Component) -> Weights:
    """Return a component's weights, named as in the state dict of its torch module."""
    weights = {key: array.values() for key, array in _stored(component).items()}
    if lacks_statistics(component):
        weights["running_var"] = np.ones_like(weights["running_var"])
    elif component.kind == "BatchNorm":
        if component.number("Epsilon") <= 0:
            raise component.fault("Epsilon")
        # Kaldi's rounding can leave a variance below zero. Our own epsilon is fixed.
        variance = np.maximum(weights["running_var"], 0)
        weights["running_var"] = variance + (component.number("Epsilon") - _EPSILON)
    elif component.kind == "ScaleAndOffset":
        scale = weights["scale"]
        weights["scale"] = np.copysign(np.maximum(abs(scale), _LEAST_SCALE), scale)
    return {key: values.astype(np.float32) for key, values in weights.items()}


def as_component(node: Node, weights: Weights) -> tuple[str, Fields] | None:
    """The kind and fields of a node other than a pooling, or None if Kaldi has no such thing."""
    learning, dim = {"LearningRate": 0.001}, {"Dim": node.dim}

    def arrays(stage: str) -> Fields:
        return {field: weights[key] for key, (field, _) in _ARRAYS[stage].items()}

    match node.operation:
        case op.Affine(orthonormal=0, bias=True) | op.Classifier():
            return "Affine", {**learning, **arrays("affine")}
        case op.Affine(orthonormal=0):
            optimiser: Fields = {"RankInOut": (20, 80), "Alpha": 4.0, "NumSamplesHistory": 2e3}
            rest = {"UseNaturalGradient": True, **optimiser, "UpdatePeriod": 4}
            return "Linear", {**learning, **arrays("linear"), **rest}
        case op.Activation(function):
            (kind,) = (kind for kind, stage in STAGES.items() if stage == function)
            return kind, nonlinearity(node.dim)
        case op.BatchNorm(target_rms, learnt=False, block_dim=0):
            sizes = {**dim, "BlockDim": node.dim, "Epsilon": _EPSILON, "TargetRms": target_rms}
            return "BatchNorm", {**sizes, "TestMode": True, "Count": 1.0, **arrays("batchnorm")}
        case op.Renorm(target_rms, add_log_stddev):
            sizes = {"InputDim": node.input_dim, "TargetRms": target_rms}
            return "Normalize", {**sizes, "AddLogStddev": add_log_stddev}
        case op.ScaleOffset():
            rest = {"UseNaturalGradient": True, "Rank": 20}
            return "ScaleAndOffset", {**learning, **dim, **arrays("so"), **rest}
        case op.Dropout(proportion, mask):
            return _dropout(node.dim, float(proportion), mask)
        case op.Identity():
            return "NoOp", {**dim, "BackpropScale": 1.0}
    return None


def nonlinearity(dim: int) -> Fields:
    nothing = np.zeros(0, np.float32)
    return {"Dim": dim, "ValueAvg": nothing, "DerivAvg": nothing, "Count": 0.0}


def pooling_components(dim: int, pooling: op.StatsPooling) -> list[tuple[str, Fields]]:
    sums = {"InputDim": dim, "InputPeriod": 1, "OutputPeriod": 1, _INCLUDE_VARIANCE: pooling.stddev}
    pooled = {
        "InputDim": 1 + pooling.output_dim(dim),
        "InputPeriod": 1,
        "LeftContext": 0,
        "RightContext": pooling.last_frame,
        "NumLogCountFeatures": 0,
        "OutputStddevs": pooling.stddev,
        "VarianceFloor": _VARIANCE_FLOOR,
    }
    return [("StatisticsExtraction", sums), ("StatisticsPooling", pooled)]


def _dropout(dim: int, proportion: float, mask: str) -> tuple[str, Fields]:
    if mask == "per-value":
        modes = {"DropoutPerFrame": False, "TestMode": True}
        return "Dropout", {"Dim": dim, "DropoutProportion": proportion, **modes}
    sizes = {"Dim": dim, "BlockDim": dim, "TimePeriod": 0, "DropoutProportion": proportion}
    flags = ["TestMode", "Continuous"] if mask == "continuous" else ["TestMode"]
    return "GeneralDropout", {**sizes, **dict.fromkeys(flags)}


def _stored(component: Component) -> dict[str, StoredArray]:
    arrays = _ARRAYS.get(STAGES[component.kind], {})
    return {key: component.array(*field) for key, field in arrays.items()}


def _require(component: Component, values: Mapping[str, int]) -> None:
    for field, only in values.items():
        if (given := component.integer(field, only)) != only:
            raise _unsupported(component, f"<{field}> {given} in place of {only}")


def _unsupported(component: Component, what: str) -> InputError:
    return InputError(
        f"{component.path}: {component.name} is a {component.kind}Component with {what}, "
        "which cannot be imported."
    )
