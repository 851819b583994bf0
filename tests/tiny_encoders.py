"""Encoders of every family with random weights, saved as transformers publishes them."""

import torch
import transformers

_SIZES = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 2}
_CONVOLVED = _SIZES | {
    "num_hidden_layers": 3,
    "conv_dim": [8] * 7,
    "num_conv_pos_embeddings": 8,
    "num_conv_pos_embedding_groups": 2,
}
_PRE_NORM = _CONVOLVED | {"do_stable_layer_norm": True, "feat_extract_norm": "layer"}
_WHISPER = {"d_model": 16, "encoder_layers": 3, "decoder_layers": 1, "max_source_positions": 200}
_WHISPER |= {f"{side}_attention_heads": 2 for side in ("encoder", "decoder")}
_WHISPER |= {f"{side}_ffn_dim": 24 for side in ("encoder", "decoder")}

# The model's class, its config, and its feature extractor.
FAMILIES = {
    "whisper": ("WhisperForConditionalGeneration", _WHISPER, "Whisper"),
    "wav2vec2": ("Wav2Vec2ForCTC", _CONVOLVED, "Wav2Vec2"),
    "hubert": ("HubertModel", _PRE_NORM, "Wav2Vec2"),
    "wavlm": ("WavLMModel", _CONVOLVED, "Wav2Vec2"),
    "wav2vec2-bert": ("Wav2Vec2BertModel", _SIZES | {"num_hidden_layers": 3}, "SeamlessM4T"),
}


def publish(family, folder):
    """Save a model, and return it with its feature extractor."""
    name, settings, extractor_name = FAMILIES[family]
    model_class = getattr(transformers, name)
    torch.manual_seed(0)
    model = model_class(model_class.config_class(**settings)).eval()
    # As initialised, the layers change their input too little to tell one from the next.
    for each in model.modules():
        if isinstance(each, torch.nn.Linear):
            each.reset_parameters()
    extractor = getattr(transformers, f"{extractor_name}FeatureExtractor")()
    model.save_pretrained(folder)
    extractor.save_pretrained(folder)
    return model, extractor
