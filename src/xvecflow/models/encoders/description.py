"""What is known of a pretrained encoder from its folder, without torch or transformers."""

import math
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from xvecflow.config.base import Settings
from xvecflow.config.features import FeatureSettings
from xvecflow.config.validation import validate
from xvecflow.errors import InputError
from xvecflow.formats.digests import digest, file_digest
from xvecflow.models.modules.built_in import is_size
from xvecflow.models.pretrained import transformers


class Family(NamedTuple):
    prefix: str
    """How the names of its classes in transformers begin."""
    depth_key: str = "num_hidden_layers"
    size_key: str = "hidden_size"
    inner_key: str = "intermediate_size"
    hears_samples: bool = True
    """False if it takes filterbanks."""


FAMILIES = {
    "whisper": Family("Whisper", "encoder_layers", "d_model", "encoder_ffn_dim", False),
    "wav2vec2": Family("Wav2Vec2"),
    "hubert": Family("Hubert"),
    "wavlm": Family("WavLM"),
    "wav2vec2-bert": Family("Wav2Vec2Bert", hears_samples=False),
}

# A downloaded config is untrusted, and its other keys can make transformers fetch and run code.
_ARCHITECTURE_KEYS = """
    activation_function adapter_attn_dim conv_bias conv_depthwise_kernel_size conv_dim conv_kernel
    conv_pos_batch_norm conv_stride d_model do_stable_layer_norm encoder_attention_heads
    encoder_ffn_dim feat_extract_activation feat_extract_norm feat_proj_layer_norm
    feature_projection_input_dim hidden_act hidden_size intermediate_size layer_norm_eps
    left_max_position_embeddings max_bucket_distance max_source_positions num_attention_heads
    num_buckets num_conv_pos_embedding_groups num_conv_pos_embeddings num_mel_bins
    position_embeddings_type right_max_position_embeddings rotary_embedding_base
"""
_SAMPLE_RATE, _FILTERBANK_FRAME_SAMPLES = 16000, 320
_CONVOLUTIONS = {
    "conv_dim": [512] * 7,
    "conv_kernel": [10, 3, 3, 3, 3, 2, 2],
    "conv_stride": [5, 2, 2, 2, 2, 2, 2],
}


class Encoder(Settings):
    """All that decides an encoder's outputs. It does not say where the weights are."""

    model_type: Literal["whisper", "wav2vec2", "hubert", "wavlm", "wav2vec2-bert"]
    config: dict[str, Any]
    layers: tuple[int, ...] = Field(min_length=1)
    window_frames: int = Field(ge=1)
    normalize: bool
    """Whether the samples of each window are given zero mean and unit variance."""
    weights: str
    """The checksum of the published weights."""

    @model_validator(mode="after")
    def _has_sizes(self) -> Self:
        sizes = {key: [self.config.get(key)] for key in self.family[2:4]} | self._convolutions
        for key, values in sizes.items():
            if not (isinstance(values, list) and all(map(is_size, values))):
                raise ValueError(f"{key} is missing or is no size. Download the model again.")
        if len(set(map(len, self._convolutions.values()))) > 1:
            raise ValueError(f"{', '.join(_CONVOLUTIONS)} differ in length. Download it again.")
        return self

    @property
    def family(self) -> Family:
        return FAMILIES[self.model_type]

    @property
    def depth(self) -> int:
        """The number of transformer layers that are run."""
        return max(1, *self.layers)

    @property
    def architecture(self) -> dict[str, Any]:
        """The arguments of its config class in transformers."""
        return _architecture(self.config) | {self.family.depth_key: self.depth}

    @property
    def size(self) -> int:
        """The number of values that one layer gives for a frame."""
        return int(self.config[self.family.size_key])

    @property
    def width(self) -> int:
        return self.size * len(self.layers)

    @property
    def frame_samples(self) -> int:
        if not self.family.hears_samples:
            return _FILTERBANK_FRAME_SAMPLES
        return math.prod(self._convolutions["conv_stride"])

    @property
    def receptive_samples(self) -> int:
        """The samples under one frame of the convolutions."""
        samples = 1
        for _, kernel, stride in list(zip(*self._convolutions.values(), strict=True))[::-1]:
            samples = (samples - 1) * stride + kernel
        return samples

    def cost(self) -> tuple[int, int]:
        """Estimate the number of weights, and the multiply-adds for a frame."""
        size, inner = self.size, self.config[self.family.inner_key]
        squares, feed_forwards = (7, 2) if self.model_type == "wav2vec2-bert" else (4, 1)
        weights = work = self.depth * size * (squares * size + 2 * feed_forwards * inner)
        inputs, repeats = 1, self.frame_samples
        for outputs, kernel, stride in zip(*self._convolutions.values(), strict=True):
            repeats //= stride
            weights += inputs * outputs * kernel
            work += inputs * outputs * kernel * repeats
            inputs = outputs
        # The projection or convolutions before the first layer, and the positions.
        rest = size * (size * 9 if self.family.hears_samples else size * 3 + 1740)
        return weights + rest, work + rest

    @property
    def _convolutions(self) -> dict[str, list[int]]:
        if not self.family.hears_samples:
            return {}
        return {key: self.config.get(key, usual) for key, usual in _CONVOLUTIONS.items()}


def describe_encoder(folder: Path, features: FeatureSettings) -> Encoder:
    """Read a folder that transformers saved, and check the settings against it."""
    path = folder / transformers.CONFIG
    if not path.is_file():
        raise InputError(
            f"source: there is no {path}. Name a folder that transformers saved, or a model on "
            "the Hugging Face hub as hf://owner/name."
        )
    check_family(path, f"source: {path}")
    require_transformers()
    config, preprocessor = transformers.read_settings(folder)
    rate = preprocessor.get("sampling_rate", _SAMPLE_RATE)
    family = FAMILIES[config["model_type"]]
    if not family.hears_samples and rate != _SAMPLE_RATE:
        raise InputError(f"source: {folder} has filterbanks for {rate} Hz. Use a 16 kHz model.")
    if features.sample_rate != rate:
        raise InputError(
            f"sample_rate: is {features.sample_rate}, but {features.source} takes {rate} Hz. "
            f"Set it to {rate}; your audio is then resampled."
        )
    if not is_size(depth := config.get(family.depth_key)):
        raise InputError(f"source: {path} gives no {family.depth_key}. Download it again.")
    layers = sorted(set(features.layers or range(depth + 1)))
    if layers[-1] > depth:
        raise InputError(
            f"layers: {features.source} has no layer {layers[-1]}. Choose from 0 to {depth}."
        )
    positions = config.get("max_source_positions")
    if is_size(positions) and features.window_frames > positions:
        raise InputError(
            f"window_frames: is {features.window_frames}, but {features.source} takes at most "
            f"{positions} frames at once. Lower it."
        )
    values = {
        "model_type": config["model_type"],
        "config": _architecture(config),
        "layers": layers,
        "window_frames": features.window_frames,
        "normalize": family.hears_samples and bool(preprocessor.get("do_normalize", True)),
        "weights": weights_checksum(folder),
    }
    return validate(Encoder, values, f"source: {path}")


def check_family(config_path: Path, origin: str) -> None:
    """Refuse a model that is no known encoder. `origin` starts the message."""
    model_type = transformers.read_settings(config_path.parent)[0].get("model_type")
    if not isinstance(model_type, str) or model_type not in FAMILIES:
        raise InputError(
            f"{origin}: the model_type {model_type} is not supported as an encoder. "
            f"Use a model that is one of {', '.join(FAMILIES)}."
        )


def require_transformers() -> None:
    if not find_spec("transformers"):
        raise InputError("kind: an encoder needs one more package: pip install transformers")


def weights_checksum(folder: Path) -> str:
    return digest([file_digest(path) for path in transformers.weight_files(folder)])


def _architecture(config: dict[str, Any]) -> dict[str, Any]:
    return {key: config[key] for key in _ARCHITECTURE_KEYS.split() if key in config}
