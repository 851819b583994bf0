"""WavLM, wav2vec2 and UniSpeech-SAT with an x-vector head, from the layers of transformers."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any

import torch
from torch import Tensor, nn

from xvecflow.errors import InputError
from xvecflow.models.modules.built_in import check_choice, check_switches
from xvecflow.models.modules.poolings import StatisticsPooling

_FAMILIES = {"wavlm": "WavLM", "wav2vec2": "Wav2Vec2", "unispeech-sat": "UniSpeechSat"}

# A downloaded config is untrusted, and its other keys can make transformers fetch and run code.
_ARCHITECTURE_KEYS = """
    activation_dropout adapter_attn_dim adapter_kernel_size adapter_stride add_adapter
    attention_dropout conv_bias conv_dim conv_kernel conv_stride do_stable_layer_norm
    feat_extract_activation feat_extract_norm feat_proj_dropout hidden_act hidden_dropout
    hidden_size intermediate_size layer_norm_eps max_bucket_distance num_adapter_layers
    num_attention_heads num_buckets num_conv_pos_embedding_groups num_conv_pos_embeddings
    num_hidden_layers output_hidden_size tdnn_dilation tdnn_dim tdnn_kernel use_weighted_layer_sum
    xvector_output_dim
"""
_FIXED_SETTINGS = {
    # A dropped layer would be missing from the weighted sum of layers.
    "layerdrop": 0.0,
    # The masks come from numpy's global generator, which a resumed run cannot restore.
    "apply_spec_augment": False,
    "attn_implementation": None,
}
_NORMALISATION_EPSILON = 1e-7
# A unit that never fires has no variance, and the gradient of its root must stay finite.
_POOLING_EPSILON = 1e-20


def architecture_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    return {key: config[key] for key in _ARCHITECTURE_KEYS.split() if key in config}


class TransformersXvector(nn.Module):
    """From [batch, samples] to what transformers calls `embeddings`."""

    def __init__(
        self,
        feature_dim: int,
        model_type: str,
        config: Mapping[str, Any],
        normalize: bool = True,
        sum_final_norm: bool = False,
    ) -> None:
        """`normalize` gives each utterance zero mean and unit variance.

        With `sum_final_norm`, the last layer enters the weighted sum after the encoder's final
        layer norm. transformers 4 did that, and later releases differ.
        """
        super().__init__()
        check_choice("model_type", model_type, _FAMILIES)
        check_switches(normalize=normalize, sum_final_norm=sum_final_norm)
        whole = build_with_head(model_type, config)
        self.normalize, self.sum_final_norm = normalize, sum_final_norm
        self.backbone = whole.base_model
        self.backbone.masked_spec_embed = None
        # Otherwise it asks for the gradient of the samples, even when its layers are frozen.
        self.backbone.feature_extractor._requires_grad = False
        self.layer_weights: Tensor | None = getattr(whole, "layer_weights", None)
        self.projector, self.tdnn = whole.projector, whole.tdnn
        self.pooling = StatisticsPooling(whole.config.tdnn_dim[-1], True, True, _POOLING_EPSILON)
        self.embedding = whole.feature_extractor

    def forward(self, samples: Tensor) -> Tensor:
        if self.normalize:
            centred = samples - samples.mean(dim=1, keepdim=True)
            variance = centred.square().mean(dim=1, keepdim=True)
            samples = centred / (variance + _NORMALISATION_EPSILON).sqrt()
        frames = self.projector(self._encode(samples))
        for layer in self.tdnn:
            frames = layer(frames)
        embedding: Tensor = self.embedding(self.pooling(frames.transpose(1, 2)))
        return embedding

    def _encode(self, samples: Tensor) -> Tensor:
        output = self.backbone(samples, output_hidden_states=self.layer_weights is not None)
        last: Tensor = output.last_hidden_state
        if self.layer_weights is None:
            return last
        layers = [*output.hidden_states[:-1], last] if self.sum_final_norm else output.hidden_states
        return (torch.stack(layers, dim=1) * self.layer_weights.softmax(0)[:, None, None]).sum(1)


def build_with_head(model_type: str, config: Mapping[str, Any]) -> Any:
    """Return transformers' own `*ForXVector`, with random weights."""
    try:
        transformers = import_module("transformers")
    except ImportError as error:
        raise InputError(
            f"A {model_type} model needs one more package: pip install transformers"
        ) from error
    family = _FAMILIES[model_type]
    settings = architecture_settings(config) | _FIXED_SETTINGS
    network_class = getattr(transformers, f"{family}ForXVector")
    return network_class(getattr(transformers, f"{family}Config")(**settings))
