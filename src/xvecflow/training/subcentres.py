"""Several centres for each speaker (Deng and others, sub-center ArcFace).

Mislabelled and very noisy chunks gather at the minor centres, and stop pulling at the main one.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

# What is left of a speaker's earlier wins each time they are in a batch.
_MEMORY = 0.98
# Beside a trained centre, a random one would never be the nearest, and so never learn.
_SPREAD_AROUND_TRAINED = 0.1


class Subcentres(nn.Module):
    """The centres beyond the classifier's own. They belong to the training, not the model."""

    wins: Tensor
    """[speakers, centres]: how often, of late, each was the nearest to its speaker's chunks."""

    def __init__(self, first: Tensor, count: int, trained: bool) -> None:
        super().__init__()
        first = first.detach()[:, None]
        size = first.square().mean(-1, keepdim=True).sqrt()
        noise = size * torch.randn(len(first), count - 1, first.shape[-1]).to(first.device)
        self.others = nn.Parameter(first + _SPREAD_AROUND_TRAINED * noise if trained else noise)
        self.register_buffer("wins", first.new_zeros(len(first), count))

    def forward(self, directions: Tensor, first_cosines: Tensor, speakers: Tensor) -> Tensor:
        """Return each chunk's cosine to each speaker's nearest centre."""
        centres = functional.normalize(self.others, dim=-1)
        others = functional.linear(directions, centres.flatten(0, 1))
        cosines = torch.cat([first_cosines[..., None], others.view(-1, *centres.shape[:2])], -1)
        if self.training:
            own = cosines.detach().take_along_dim(speakers[:, None, None], dim=1)[:, 0]
            self.wins.index_copy_(0, speakers, self.wins[speakers] * _MEMORY)
            won = (own == own.amax(-1, keepdim=True)).to(self.wins.dtype)
            # Whole numbers add up alike in any order, as a GPU's do not otherwise.
            self.wins += torch.zeros_like(self.wins).index_add_(0, speakers, won)
        return cosines.amax(-1)

    def dominant(self, first: Tensor) -> Tensor:
        centres = torch.cat([first[:, None], self.others], dim=1)
        return centres.take_along_dim(self.wins.argmax(1)[:, None, None], dim=1)[:, 0]
