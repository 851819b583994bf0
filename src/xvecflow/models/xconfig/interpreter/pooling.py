"""Plain and attentive statistics pooling: from the frames of a segment to one vector."""

from typing import Any

import torch
from torch import Tensor, nn

from xvecflow.models.xconfig import operations as op
from xvecflow.models.xconfig.interpreter.padding import padding_mask, zero_padding
from xvecflow.models.xconfig.operations import VARIANCE_FLOOR

# For smaller rows, `_row_by_row` is slower than one call for the whole batch.
_MIN_VALUES_PER_ROW = 1 << 16
# Batch norm's kernel adds frame after frame, so its rounding grows with their number.
_BLOCK_FRAMES = 400


class StatsPooling(nn.Module):
    """The mean over time, then the standard deviation, in float32 or wider."""

    def __init__(self, stddev: bool) -> None:
        super().__init__()
        self.stddev = stddev

    def forward(self, frames: Tensor, lengths: Tensor | None) -> Tensor:
        mean: Tensor
        mean, variance = _Moments.apply(frames, lengths)  # type: ignore[no-untyped-call]
        if not self.stddev:
            return mean
        return torch.cat([mean, variance.clamp_min(VARIANCE_FLOOR).sqrt()], dim=1)


class _Moments(torch.autograd.Function):
    """Mean and variance, with a backward pass that reads the widest layer only once."""

    @staticmethod
    def forward(ctx: Any, frames: Tensor, lengths: Tensor | None) -> tuple[Tensor, Tensor]:
        on_cpu = frames.device.type == "cpu" and not torch.compiler.is_exporting()
        if frames.element_size() < 4:
            mean, variance = _moments_of_halves(frames, lengths)
        elif on_cpu and frames[0].numel() >= _MIN_VALUES_PER_ROW:
            mean, variance = _row_by_row(frames, lengths)
        elif lengths is None:
            mean = frames.mean(1)
            variance = (frames - mean[:, None]).square_().mean(1)
        else:
            padding, count = padding_mask(frames, lengths), lengths[:, None]
            kept = torch.where(padding, 0.0, frames)
            mean = kept.sum(1) / count
            variance = kept.sub_(mean[:, None]).mul_(~padding).square_().sum(1) / count
        ctx.save_for_backward(frames, lengths, mean)
        return mean, variance

    @staticmethod
    def backward(ctx: Any, grad_mean: Tensor, grad_variance: Tensor) -> tuple[Tensor, None]:
        frames, lengths, mean = ctx.saved_tensors
        count = frames.shape[1] if lengths is None else lengths[:, None]
        slope = 2 * grad_variance / count
        intercept = grad_mean / count - slope * mean
        gradient = torch.addcmul(intercept[:, None], frames, slope[:, None])
        if lengths is not None:
            gradient.masked_fill_(padding_mask(frames, lengths), 0)
        return gradient.to(frames.dtype), None


def _moments_of_halves(frames: Tensor, lengths: Tensor | None) -> tuple[Tensor, Tensor]:
    """Read 16-bit frames twice, and copy none. Their own rounding exceeds that of the squares."""
    kept = zero_padding(frames, lengths)
    count = frames.shape[1] if lengths is None else lengths[:, None]
    mean = kept.sum(1, dtype=torch.float32) / count
    root = torch.linalg.vector_norm(kept, dim=1, dtype=torch.float32)
    return mean, root.square() / count - mean.square()


def _row_by_row(frames: Tensor, lengths: Tensor | None) -> tuple[Tensor, Tensor]:
    """Compute moments with batch norm's kernel, which makes no copies and is twice as fast."""
    counts = [frames.shape[1]] * len(frames) if lengths is None else lengths.tolist()
    moments = (_row_moments(row[:count]) for row, count in zip(frames, counts, strict=True))
    means, variances = map(torch.stack, zip(*moments, strict=True))
    return means, variances


def _row_moments(row: Tensor) -> tuple[Tensor, Tensor]:
    blocks = torch.split(row, _BLOCK_FRAMES)
    moments = (torch.batch_norm_update_stats(block, None, None, 0.0) for block in blocks)
    means, variances = map(torch.stack, zip(*moments, strict=True))
    shares = row.new_tensor([[len(block) / len(row)] for block in blocks])
    mean = (shares * means).sum(0)
    return mean, (shares * (variances + (means - mean).square())).sum(0)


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
    """Mean and variance of [batch, time, head, value], weighted by the softmax of the scores.

    Autograd would keep several copies of the widest layer, and pass over it twice as often.
    """

    @staticmethod
    def forward(ctx: Any, frames: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
        weights = scores.softmax(1, dtype=torch.promote_types(frames.dtype, torch.float32))
        weights = weights.unsqueeze(3)
        mean = (weights * frames).sum(1, keepdim=True)
        centred = frames - mean
        # Not `square_`, which is exported as a power that onnxruntime computes slowly.
        variance = centred.mul_(centred).mul_(weights).sum(1, keepdim=True)
        ctx.save_for_backward(frames, weights, mean, variance)
        return mean, variance

    @staticmethod
    def backward(ctx: Any, grad_mean: Tensor, grad_variance: Tensor) -> tuple[Tensor, Tensor]:
        frames, weights, mean, variance = ctx.saved_tensors
        centred = frames - mean
        slope = torch.addcmul(grad_mean, centred, grad_variance)
        grad_weights = torch.addcmul(-grad_variance * variance, centred, slope)
        if grad_weights.shape[3] > 1:
            grad_weights = grad_weights.sum(3, keepdim=True)
        grad_frames = slope.addcmul_(centred, grad_variance).mul_(weights)
        return grad_frames.to(frames.dtype), grad_weights.mul_(weights).squeeze(3)
