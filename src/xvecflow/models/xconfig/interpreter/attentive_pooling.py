"""Statistics pooling that learns which frames matter."""

from typing import Any

import torch
from torch import Tensor, nn

from xvecflow.models.xconfig import operations as op
from xvecflow.models.xconfig.interpreter.padding import padding_mask
from xvecflow.models.xconfig.interpreter.pooling import VARIANCE_FLOOR, StatsPooling


class AttentivePooling(nn.Module):
    """Each head weights the frames for its own run of values. ECAPA has a head for every value."""

    def __init__(self, dim: int, operation: op.AttentivePooling) -> None:
        super().__init__()
        hidden = operation.bottleneck_dim
        self.hidden = nn.Linear(dim, hidden)
        # The same as appending the plain statistics to every frame, for a third of the work.
        self.context = nn.Linear(2 * dim, hidden, bias=False) if operation.global_context else None
        self.plain = StatsPooling(stddev=True)
        self.score = nn.Linear(hidden, operation.heads)

    def scores(self, frames: Tensor, lengths: Tensor | None) -> Tensor:
        """[batch, time, head]: the weights before their softmax."""
        hidden = self.hidden(frames)
        if self.context is not None:
            hidden = hidden + self.context(self.plain(frames, lengths)).unsqueeze(1)
        scores: Tensor = self.score(hidden.tanh())
        return scores

    def forward(self, frames: Tensor, lengths: Tensor | None) -> Tensor:
        scores = self.scores(frames, lengths)
        if lengths is not None:
            scores = scores.masked_fill(padding_mask(frames, lengths), -torch.inf)
        by_head = torch.unflatten(frames, 2, (self.score.out_features, -1))
        mean, variance = _WeightedMoments.apply(by_head, scores)  # type: ignore[no-untyped-call]
        return torch.cat([mean.flatten(1), variance.flatten(1).clamp_min(VARIANCE_FLOOR).sqrt()], 1)


class _WeightedMoments(torch.autograd.Function):
    """Of [batch, time, head, value] under the softmax of scores, in float32 or wider.

    Autograd would keep several copies of the widest layer, and pass over it twice as often.
    """

    @staticmethod
    def forward(ctx: Any, frames: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
        weights = scores.softmax(1, dtype=torch.promote_types(frames.dtype, torch.float32))
        weights = weights.unsqueeze(3)
        mean = (weights * frames).sum(1, keepdim=True)
        variance = (frames - mean).square_().mul_(weights).sum(1, keepdim=True)
        ctx.save_for_backward(frames, weights, mean, variance)
        return mean, variance

    @staticmethod
    def backward(ctx: Any, by_mean: Tensor, by_variance: Tensor) -> tuple[Tensor, Tensor]:
        frames, weights, mean, variance = ctx.saved_tensors
        centred = frames - mean
        slope = torch.addcmul(by_mean, centred, by_variance)
        by_weight = torch.addcmul(-by_variance * variance, centred, slope)
        if by_weight.shape[3] > 1:
            by_weight = by_weight.sum(3, keepdim=True)
        by_frames = slope.addcmul_(centred, by_variance).mul_(weights)
        return by_frames.to(frames.dtype), by_weight.mul_(weights).squeeze(3)
