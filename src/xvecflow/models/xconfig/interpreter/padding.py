"""Keeping the padding of a batch of unequal lengths out of every result."""

import torch
from torch import Tensor


def padding_mask(frames: Tensor, lengths: Tensor) -> Tensor:
    """[batch, time, 1], true beyond each row's length."""
    times = torch.arange(frames.shape[1], device=frames.device)
    return (times >= lengths[:, None]).unsqueeze(2)


def zero_padding(frames: Tensor, lengths: Tensor | None) -> Tensor:
    return frames if lengths is None else frames.masked_fill(padding_mask(frames, lengths), 0)


def mean_over_time(frames: Tensor, lengths: Tensor | None) -> Tensor:
    """[batch, 1, dim], in float32 or wider."""
    wide = torch.promote_types(frames.dtype, torch.float32)
    # A sum's gradient is a view, where a mean's is one more pass over the frames.
    total = zero_padding(frames, lengths).sum(1, keepdim=True, dtype=wide)
    return total / (frames.shape[1] if lengths is None else lengths[:, None, None])


def to_lengths(given: Tensor, features: Tensor) -> Tensor:
    """Each row's length, from lengths or from a mask that is nonzero on its first frames."""
    if given.shape == features.shape[:2]:
        given = (given != 0).sum(1)
    elif given.shape != features.shape[:1] or given.dtype == torch.bool:
        batch, time = features.shape[:2]
        raise ValueError(
            f"expected {batch} lengths or a [{batch}, {time}] mask, "
            f"not {given.dtype} of shape {list(given.shape)}"
        )
    return given.to(features.device, torch.int64, non_blocking=True)
