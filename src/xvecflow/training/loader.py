"""Prefetching batches for the device, and augmenting them with SpecAugment and colouring.

The augmentation is drawn on the CPU from the seed and the step number. So it needs no random state
in checkpoints, and is the same on any device and for any number of ranks.
"""

import math
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from xvecflow.config.training import SpecAugmentSettings
from xvecflow.egs.batches import Batch

_BATCHES_AHEAD = 4

# Separate random streams for the same seed and step.
_MASK_STREAM, _COLOURING_STREAM = 1, 2

_COSINES = 12
# Real microphone responses are mostly tilt and broad humps, so finer ripples are weaker.
_AMPLITUDE_DECAY = 0.7
_LOG_POWER_PER_DECIBEL = math.log(10) / 10


class HostBatch(NamedTuple):
    """A quantised `Batch` as CPU tensors, pinned if it is bound for a GPU."""

    levels: Tensor
    scales: Tensor
    speakers: Tensor
    masks: Tensor | None = None
    targets: Tensor | None = None
    """A teacher's x-vector for each chunk."""

    @staticmethod
    def of(
        batch: Batch,
        device: torch.device,
        masks: NDArray[np.int64] | None = None,
        targets: NDArray[np.float32] | None = None,
    ) -> "HostBatch":
        optional = (None if each is None else torch.from_numpy(each) for each in (masks, targets))
        tensors = HostBatch._make([*map(torch.from_numpy, batch), *optional])
        return tensors.apply(Tensor.pin_memory) if device.type == "cuda" else tensors

    def apply(self, change: Callable[[Tensor], Tensor]) -> "HostBatch":
        return HostBatch._make(None if each is None else change(each) for each in self)

    def to_device(self, device: torch.device) -> tuple[Tensor, Tensor, Tensor | None]:
        """Copy the bytes to the device and dequantise them there.

        Return the features, the speakers and any targets.
        """
        levels, scales, speakers, masks, targets = self.apply(
            lambda tensor: tensor.to(device, non_blocking=True)
        )
        features = torch.addcmul(scales[:, :1], levels.float(), scales[:, 1:])
        return features if masks is None else apply_masks(features, masks), speakers, targets


def prefetch(
    read: Callable[[int], HostBatch], steps: Iterable[int], device: torch.device
) -> Generator[HostBatch]:
    """Yield `read(step)` for each step, reading a few steps ahead on another thread."""

    def choose_device() -> None:
        # Each thread starts on GPU 0, where pinning would take memory from another job.
        if device.type == "cuda":
            torch.cuda.set_device(device)

    with ThreadPoolExecutor(1, initializer=choose_device) as reader:
        pending: deque[Future[HostBatch]] = deque()
        for step in steps:
            pending.append(reader.submit(read, step))
            if len(pending) > _BATCHES_AHEAD:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def draw_masks(
    settings: SpecAugmentSettings, seed: int, step: int, shape: tuple[int, int, int]
) -> NDArray[np.int64]:
    """Draw SpecAugment's masks (Park and others) for a batch of this shape.

    The result is [chunks, time then frequency, masks, start then stop].
    """
    chunks, frames, bins = shape
    random = np.random.default_rng([_MASK_STREAM, step, seed])
    masked = random.random((chunks, 1)) < settings.probability
    masks = np.zeros((chunks, 2, max(settings.time_masks, settings.frequency_masks), 2), np.int64)
    axes = (
        (frames, settings.time_masks, settings.max_frames),
        (bins, settings.frequency_masks, settings.max_bins),
    )
    for axis, (size, count, widest) in enumerate(axes):
        widths = random.integers(1, max(min(widest, size // 2), 1), (chunks, count), endpoint=True)
        starts = random.integers(0, size - widths, endpoint=True)
        masks[:, axis, :count] = np.stack([starts, starts + widths * masked], axis=-1)
    return masks


def apply_masks(features: Tensor, masks: Tensor) -> Tensor:
    frames, bins = (_covered(masks[:, axis], features.shape[1 + axis]) for axis in (0, 1))
    return features.masked_fill(frames[:, :, None] | bins[:, None], 0)


def _covered(edges: Tensor, size: int) -> Tensor:
    places = torch.arange(size, device=edges.device)
    return ((edges[..., :1] <= places) & (places < edges[..., 1:])).any(dim=1)


def draw_colouring(
    decibels: float, seed: int, step: int, chunks: int, bins: int
) -> NDArray[np.float32]:
    """Draw a random microphone response for each chunk, to add to its log filterbanks.

    This lets a network use a voice's long-term spectrum without learning to recognise the
    recording. The result is [chunks, bins]. `decibels` is the standard deviation of the gain and
    of the broadest cosine.
    """
    orders = np.arange(_COSINES + 1)[:, None]
    cosines = (
        np.cos(np.pi * orders * (np.arange(bins) + 0.5) / bins) / orders.clip(1) ** _AMPLITUDE_DECAY
    )
    random = np.random.default_rng([_COLOURING_STREAM, step, seed])
    weights = random.standard_normal((chunks, len(orders)))
    # Not a matrix product: BLAS would start threads beside torch's.
    curves: NDArray[np.float64] = np.einsum("co,ob->cb", weights, cosines)
    return (curves * decibels * _LOG_POWER_PER_DECIBEL).astype(np.float32)
