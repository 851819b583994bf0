"""LSTMs and self-attention."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from xvecflow.models.xconfig.interpreter.padding import padding_mask
from xvecflow.models.xconfig.interpreter.precision import without_autocast


class Lstm(nn.Module):
    """The second direction reads each row reversed: packing would need the lengths on the host."""

    def __init__(self, input_dim: int, cell_dim: int, directions: int) -> None:
        super().__init__()
        self.forwards = nn.LSTM(input_dim, cell_dim, batch_first=True)
        self.backwards = nn.LSTM(input_dim, cell_dim, batch_first=True) if directions > 1 else None

    def forward(self, frames: Tensor, lengths: Tensor | None) -> Tensor:
        # The cell sums hundreds of steps, and not every CPU has a bfloat16 kernel for it.
        with without_autocast(frames.device):
            frames = frames.to(next(self.parameters()).dtype)
            ahead: Tensor = self.forwards(frames)[0]
            if self.backwards is None:
                return ahead
            behind = _reversed(self.backwards(_reversed(frames, lengths))[0], lengths)
        return torch.cat([ahead, behind], dim=2)


class SelfAttention(nn.Module):
    """Every frame attends to all real frames. Their order plays no part."""

    def __init__(self, dim: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.project = nn.Linear(dim, 3 * dim)
        self.combine = nn.Linear(dim, dim)

    def forward(self, frames: Tensor, lengths: Tensor | None) -> Tensor:
        projected = self.project(frames).unflatten(2, (3, self.heads, -1))
        query, key, value = (each.transpose(1, 2) for each in projected.unbind(2))
        # A mask of the keys alone, so that the fused kernels hold no [time, time] array.
        real = None if lengths is None else ~padding_mask(frames, lengths)[:, None, None, :, 0]
        attended = functional.scaled_dot_product_attention(query, key, value, real)
        combined: Tensor = self.combine(attended.transpose(1, 2).flatten(2))
        return combined


def _reversed(frames: Tensor, lengths: Tensor | None) -> Tensor:
    """Each row's real frames backwards, with its padding still after them."""
    if lengths is None:
        return frames.flip(1)
    times = torch.arange(frames.shape[1], device=frames.device)
    order = (lengths[:, None] - 1 - times).clamp_min(0)
    return frames.gather(1, order.unsqueeze(2).expand_as(frames))
