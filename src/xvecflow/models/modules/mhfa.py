"""Multi-head factorised attentive pooling (Peng et al., 2022): a light head for an encoder."""

import torch
from torch import Tensor, nn

from xvecflow.models.modules.built_in import check_sizes, check_switches


class Mhfa(nn.Module):
    """Each head weights the frames by their keys, and sums their values.

    With `separate_keys`, the first half of the features gives the keys and the second the values.
    """

    def __init__(
        self,
        feature_dim: int,
        heads: int = 64,
        compressed_size: int = 128,
        embedding_size: int = 256,
        separate_keys: bool = False,
    ) -> None:
        super().__init__()
        check_sizes(heads=heads, compressed_size=compressed_size, embedding_size=embedding_size)
        check_switches(separate_keys=separate_keys)
        self._size = feature_dim // 2 if separate_keys else feature_dim
        self.keys, self.values = (nn.Linear(self._size, compressed_size) for _ in range(2))
        self.attention = nn.Linear(compressed_size, heads)
        self.embedding = nn.Linear(heads * compressed_size, embedding_size)

    def forward(self, features: Tensor, lengths: Tensor | None = None) -> Tensor:
        logits = self.attention(self.keys(features[..., : self._size])).float()
        if lengths is not None:
            padding = torch.arange(features.shape[1], device=features.device) >= lengths[:, None]
            logits = logits.masked_fill(padding[..., None], -torch.inf)
        weights = logits.softmax(dim=1)
        pooled = weights.transpose(1, 2) @ self.values(features[..., -self._size :])
        embedding: Tensor = self.embedding(pooled.flatten(1))
        return embedding
