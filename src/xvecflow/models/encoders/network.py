"""Running a pretrained encoder over windows of samples, with the layers of transformers."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext
from importlib import import_module
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import parametrize

from xvecflow.errors import InputError
from xvecflow.models.encoders.description import Encoder, weights_checksum
from xvecflow.models.encoders.inputs import Samples, StackedFbank, WhisperMel
from xvecflow.models.modules.cpu_convolutions import faster_inference
from xvecflow.models.modules.embedder import expand_rows, reporting_errors
from xvecflow.models.pretrained.source import read_tensors
from xvecflow.models.pretrained.transformers import OLD_WEIGHT_NORM, weight_files

_FRAMES_PER_PASS = {"cpu": 1_024, "cuda": 12_800}
_LORA_TARGETS = ("q_proj", "v_proj", "linear_q", "linear_v")
_RESTORE = "Restore its config.json as it was published."


class SpeechEncoder(nn.Module):
    """From [batch, rows, samples] to [batch, rows, the chosen layers side by side].

    It hears `window_frames` rows at a time. The last window ends with the audio, and so overlaps
    the one before. Shorter audio is one window, and is not padded.
    """

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.encoder, self.backbone = encoder, _build_backbone(encoder)
        config = self.backbone.config
        self.inputs: nn.Module
        if encoder.family.hears_samples:
            padding = encoder.receptive_samples - encoder.frame_samples
            self.inputs = Samples(encoder.normalize, padding)
        elif encoder.model_type == "whisper":
            self.inputs = WhisperMel(config.num_mel_bins)
        else:
            self.inputs = StackedFbank(config.feature_projection_input_dim // 2)
        self.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> Self:
        """Stay in evaluation mode, without transformers' dropout, dropped layers and masks."""
        return super().train(False)

    def forward(self, rows: Tensor) -> Tensor:
        """ONNX export traces this, so it does not branch on the length."""
        frames, window = rows.shape[1], self.encoder.window_frames
        width = torch.sym_min(frames, window)  # type: ignore[no-untyped-call]
        count = (frames + window - 1) // window
        times = torch.arange(frames, device=rows.device)
        starts = (torch.arange(count, device=rows.device) * window).clamp(max=frames - width)
        heard = (starts[:, None] + torch.arange(width, device=rows.device)).flatten()
        outputs = self.hear(rows[:, heard].reshape(rows.shape[0] * count, -1))
        own = times // window
        outputs = outputs.reshape(rows.shape[0], -1, self.encoder.width)
        return outputs[:, own * width + times - starts[own]]

    def encode_joined(self, companded: Tensor, lengths: Sequence[int]) -> Tensor:
        """Encode utterances whose `WaveformRows` lie end to end, and return theirs likewise.

        Windows of equal length are batched, whichever utterance they are from.
        """
        window, family, device = self.encoder.window_frames, self.encoder.family, companded.device
        by_width: dict[int, list[tuple[int, int]]] = defaultdict(list)
        for end, length in zip(np.cumsum(lengths).tolist(), lengths, strict=True):
            width = min(length, window)
            by_width[width] += [
                (min(at, end - width), at) for at in range(end - length, end, window)
            ]
        # The overlap of a last window goes to a spare row.
        spare = len(companded)
        result = companded.new_empty(spare + 1, self.encoder.width)
        for width, windows in by_width.items():
            starts, firsts = np.array(windows).T[..., None]
            heard = starts + np.arange(width)
            places = torch.from_numpy(np.stack([heard, np.where(heard >= firsts, heard, spare)]))
            if device.type == "cuda":
                places = places.pin_memory().to(device, non_blocking=True)
            at_once = max(1, _FRAMES_PER_PASS[device.type] // width)
            for taken, kept in torch.split(places, at_once, dim=1):
                samples = expand_rows(companded[taken]).flatten(1)
                with faster_inference(samples) if family.hears_samples else nullcontext():
                    outputs = self.hear(samples)
                result[kept.flatten()] = outputs.flatten(0, 1).to(result.dtype)
        return result[:spare]

    def hear(self, samples: Tensor) -> Tensor:
        """Encode [windows, samples]."""
        inputs = self.inputs(samples)
        if self.encoder.model_type == "whisper":
            states = _whisper_states(self.backbone, inputs)
        else:
            states = self.backbone(inputs, output_hidden_states=True).hidden_states
        return torch.cat([states[layer].float() for layer in self.encoder.layers], dim=2)

    def load_published(self, folder: Path) -> None:
        """Take the weights from a folder of transformers, with or without a decoder or a head."""
        if weights_checksum(folder) != self.encoder.weights:
            raise InputError(f"{folder}: has changed since this run began. Repeat the command.")
        stored = {}
        for path in weight_files(folder):
            for name, tensor in read_tensors(path).items():
                for old, new in OLD_WEIGHT_NORM.items():
                    name = name.replace(old, new)
                stored[name] = tensor
        own, fix = self.backbone.state_dict(), "Check that it belongs with its config.json."
        prefixes = ("", "model.encoder.", "encoder.", f"{self.backbone.base_model_prefix}.")
        prefix = max(prefixes, key=lambda each: sum(each + name in stored for name in own))
        for name, tensor in own.items():
            found = stored.get(prefix + name)
            if found is None or found.shape != tensor.shape:
                raise InputError(
                    f"{folder}: has no tensor '{prefix}{name}' of {list(tensor.shape)}. {fix}"
                )
            tensor.copy_(found)

    def unfreeze(self) -> None:
        """Let all learn but wav2vec2's convolutions and Whisper's sinusoids, as is the custom."""
        for name, parameter in self.backbone.named_parameters():
            parameter.requires_grad_(
                not name.startswith(("feature_extractor.", "embed_positions."))
            )

    def add_lora(self, rank: int) -> None:
        for name, module in list(self.backbone.named_modules()):
            if name.endswith(_LORA_TARGETS):
                parametrize.register_parametrization(module, "weight", _Lora(module.weight, rank))

    def merge_lora(self) -> None:
        for name, module in list(self.backbone.named_modules()):
            if name.endswith(_LORA_TARGETS) and parametrize.is_parametrized(module):
                parametrize.remove_parametrizations(module, "weight")


class _Lora(nn.Module):
    """Adds a learnt matrix of low rank (Hu and others, 2022).

    It changes the weight, not the layer's output, since WavLM's attention reads weights directly.
    """

    def __init__(self, weight: Tensor, rank: int) -> None:
        super().__init__()
        outputs, inputs = weight.shape
        self.down = nn.Parameter(torch.randn(rank, inputs) / inputs**0.5)
        self.up = nn.Parameter(torch.zeros(outputs, rank))

    def forward(self, weight: Tensor) -> Tensor:
        return weight + self.up @ self.down


def _whisper_states(backbone: Any, mel: Tensor) -> list[Tensor]:
    """Whisper's own `forward` takes exactly 30 seconds."""
    frames = functional.gelu(backbone.conv2(functional.gelu(backbone.conv1(mel)))).transpose(1, 2)
    positions = backbone.embed_positions(torch.arange(frames.shape[1], device=frames.device))
    states = [frames + positions]
    for layer in backbone.layers:
        output = layer(states[-1], None)
        # Earlier releases of transformers return the attention weights too.
        states.append(output[0] if isinstance(output, tuple) else output)
    return states


def _build_backbone(encoder: Encoder) -> Any:
    try:
        transformers = import_module("transformers")
    except ImportError as error:
        raise InputError(
            f"A {encoder.model_type} encoder needs one more package: pip install transformers"
        ) from error
    prefix, is_whisper = encoder.family.prefix, encoder.model_type == "whisper"
    if is_whisper:
        model_class = import_module("transformers.models.whisper.modeling_whisper").WhisperEncoder
    else:
        model_class = getattr(transformers, f"{prefix}Model")
    with reporting_errors(f"The {encoder.model_type} encoder", None, "cannot be built", _RESTORE):
        backbone = model_class(getattr(transformers, f"{prefix}Config")(**encoder.architecture))
    backbone.masked_spec_embed = None
    # The norm after the last layer would make a layer's output depend on where the stack is cut.
    if is_whisper:
        backbone.layer_norm = nn.Identity()
    elif encoder.config.get("do_stable_layer_norm") and encoder.family.hears_samples:
        backbone.encoder.layer_norm = nn.Identity()
    return backbone
