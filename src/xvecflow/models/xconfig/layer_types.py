"""Each type of layer, as a function from its options and input to its steps.

To add a type, write such a function and list it here. A new operation also needs a module in
`xvecflow.models.xconfig.interpreter.layers`.
"""

from collections.abc import Callable

from xvecflow.errors import did_you_mean
from xvecflow.models.xconfig import basic_layers, convolution_layers, utterance_layers
from xvecflow.models.xconfig.steps import Layer, Step

LAYER_TYPES: dict[str, Callable[[Layer], list[Step]]] = {
    "relu-layer": basic_layers.basic,
    "relu-batchnorm-layer": basic_layers.basic,
    "relu-batchnorm-dropout-layer": basic_layers.basic,
    "relu-batchnorm-so-layer": basic_layers.basic,
    "relu-dropout-layer": basic_layers.basic,
    "relu-renorm-layer": basic_layers.basic,
    "batchnorm-layer": basic_layers.basic,
    "batchnorm-so-relu-layer": basic_layers.basic,
    "sigmoid-layer": basic_layers.basic,
    "tanh-layer": basic_layers.basic,
    "affine-layer": basic_layers.affine,
    "affine-component": basic_layers.affine_component,
    "linear-component": basic_layers.linear,
    "batchnorm-component": basic_layers.batchnorm,
    "renorm-component": basic_layers.renorm,
    "no-op-component": basic_layers.no_op,
    "tdnnf-layer": basic_layers.factorised,
    "conv1d-layer": convolution_layers.conv1d,
    "squeeze-excite-layer": convolution_layers.squeeze_excite,
    "se-res2-layer": convolution_layers.se_res2,
    "conv2d-layer": convolution_layers.conv2d,
    "resnet-layer": convolution_layers.resnet,
    "mean-norm-layer": utterance_layers.mean_norm,
    "plain-lstm-layer": utterance_layers.lstm,
    "plain-blstm-layer": utterance_layers.lstm,
    "self-attention-layer": utterance_layers.self_attention,
    "stats-layer": utterance_layers.stats,
    "attentive-stats-layer": utterance_layers.attentive_stats,
}
KNOWN_TYPES = ["input", *LAYER_TYPES, "output-layer"]

# Kaldi's types whose meaning differs from that of the nearest type here, by a part of their names.
_DIFFERENT = {
    "lstm": "Kaldi's LSTMs have peepholes and delays. For one without, use plain-lstm-layer or "
    "the bidirectional plain-blstm-layer, with cell-dim=.",
    "attention-re": "Kaldi's attention is limited in time. For attention over the whole segment, "
    "use self-attention-layer.",
    "conv-": "Use conv1d-layer, conv2d-layer or resnet-layer, which pad with zeros.",
}


def advice_on(unknown: str) -> str:
    """What to write in place of a type that is not supported."""
    for part, advice in _DIFFERENT.items():
        if part in unknown and not unknown.startswith("plain"):
            return f" {advice}"
    return did_you_mean(unknown, KNOWN_TYPES) or f" The types are {', '.join(KNOWN_TYPES)}."
