"""A pretrained encoder, learnt sums of its layers and any network, run as one `Embedder`."""

from collections.abc import Sequence
from contextlib import AbstractContextManager

import torch
from torch import Tensor, nn
from torch.nn import functional

from xvecflow.config.training import EncoderTraining
from xvecflow.models.embedder import Embedder
from xvecflow.models.encoders.network import SpeechEncoder
from xvecflow.models.encoders.spec import EncoderSpec
from xvecflow.models.modules.embedder import expand_rows


class EncoderEmbedder(Embedder):
    """Takes `WaveformRows`, or else the encoder's cached outputs, which are of another width."""

    spec: EncoderSpec

    def __init__(self, spec: EncoderSpec, head: Embedder) -> None:
        super().__init__(spec)
        encoder = spec.encoder
        self.encoder = SpeechEncoder(encoder)
        # Averaging and fine-tuning must not estimate the statistics of its batch norms again.
        self.frozen.update(self.encoder.modules())
        # Layers differ a hundredfold in scale, and a few channels dwarf the others.
        self.norm = nn.BatchNorm1d(encoder.width, affine=False)
        # Flat, so that Muon does not take it for a matrix.
        sums = head.spec.feature_dim // encoder.size
        self.layer_weights = nn.Parameter(torch.zeros(sums * len(encoder.layers)))
        self.head, self.code, self.classifier = head, head.code, head.classifier
        # The head keeps it as a plain attribute, so that its weights are stored under one name.
        del head.classifier
        vars(head)["classifier"] = self.classifier

    def prepare_training(self, settings: EncoderTraining, cached: bool) -> None:
        """Choose which of the encoder's weights learn. `cached` says that it will not run."""
        self.replayable = cached and self.head.replayable
        if settings.tune == "all":
            self.encoder.unfreeze()
        elif settings.tune == "lora":
            self.encoder.add_lora(settings.lora_rank)

    def forward(
        self, features: Tensor, lengths: Tensor | None = None, layers: Sequence[str] | None = None
    ) -> list[Tensor]:
        outputs: list[Tensor] = self.head(self._head_input(features, lengths), lengths, layers)
        return outputs

    def with_embedding(self, features: Tensor) -> list[Tensor]:
        return self.head.with_embedding(self._head_input(features, None))

    def embed_for_export(self, inputs: Tensor, layer: str) -> Tensor:
        """The input is [batch, samples]. The last row is filled with silence."""
        width = self.spec.feature_dim
        rows = (inputs.shape[1] + width - 1) // width
        places = torch.arange(rows)[:, None] * width + torch.arange(width)
        encoded = self.encoder(functional.pad(inputs, (0, width))[:, places])
        return self.head.embed_for_export(self._mix(encoded), layer)

    def modules_of(self, part: str) -> list[nn.Module]:
        return self.head.modules_of(part)

    def constrain(self) -> None:
        self.head.constrain()

    def folded(self) -> AbstractContextManager[None]:
        return self.head.folded()

    def _head_input(self, features: Tensor, lengths: Tensor | None) -> Tensor:
        batch, frames, width = features.shape
        if width != self.spec.feature_dim:
            return self._mix(features)
        if self.training and lengths is None:
            return self._mix(self.encoder(expand_rows(features)))
        counts = [frames] * batch if lengths is None else lengths.tolist()
        joined = torch.cat([rows[:count] for rows, count in zip(features, counts, strict=True)])
        mixed = self._mix(self.encoder.encode_joined(joined, counts)[None])[0]
        return nn.utils.rnn.pad_sequence(list(torch.split(mixed, counts)), batch_first=True)

    def _mix(self, encoded: Tensor) -> Tensor:
        """From [batch, frames, the layers side by side] to their weighted sums side by side."""
        count, size = len(self.spec.encoder.layers), self.spec.encoder.size
        layers = self.norm(encoded.flatten(0, 1)).reshape(-1, count, 1, size).unbind(1)
        weights = self.layer_weights.reshape(count, -1, 1).softmax(dim=0)
        mixed: Tensor = layers[0] * weights[0]
        for layer in range(1, count):
            mixed = torch.addcmul(mixed, layers[layer], weights[layer])
        return mixed.reshape(*encoded.shape[:2], -1)
