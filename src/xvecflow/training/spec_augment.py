"""SpecAugment's masks (Park and others). The host draws their edges, and the device applies them.

So they need no random state in checkpoints, and are the same on any device and number of ranks.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from xvecflow.config.training import SpecAugmentSettings

# Keeps these draws apart from others of the same seed and step.
_STREAM = 1


def draw_masks(
    settings: SpecAugmentSettings, seed: int, step: int, shape: tuple[int, int, int]
) -> NDArray[np.int64]:
    """Return [chunks, time then frequency, masks, start then stop] for a batch of this shape."""
    chunks, frames, bins = shape
    random = np.random.default_rng([_STREAM, step, seed])
    masked = random.random((chunks, 1)) < settings.probability
    masks = np.zeros((chunks, 2, max(settings.time_masks, settings.frequency_masks), 2), np.int64)
    axes = (
        (frames, settings.time_masks, settings.max_frames),
        (bins, settings.frequency_masks, settings.max_bins),
    )
    for axis, (size, count, most) in enumerate(axes):
        widths = random.integers(1, max(min(most, size // 2), 1), (chunks, count), endpoint=True)
        starts = random.integers(0, size - widths, endpoint=True)
        masks[:, axis, :count] = np.stack([starts, starts + widths * masked], axis=-1)
    return masks


def apply_masks(features: Tensor, masks: Tensor) -> Tensor:
    frames, bins = (_covered(masks[:, axis], features.shape[1 + axis]) for axis in (0, 1))
    return features.masked_fill(frames[:, :, None] | bins[:, None], 0)


def _covered(edges: Tensor, size: int) -> Tensor:
    places = torch.arange(size, device=edges.device)
    return ((edges[..., :1] <= places) & (places < edges[..., 1:])).any(dim=1)
