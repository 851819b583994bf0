"""Reading batches ahead of the device."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from xvecflow.egs.batches import Batch
from xvecflow.training.spec_augment import apply_masks

_BATCHES_AHEAD = 4


class HostBatch(NamedTuple):
    levels: Tensor
    scales: Tensor
    speakers: Tensor
    masks: Tensor | None = None

    @staticmethod
    def of(
        batch: Batch, device: torch.device, masks: NDArray[np.int64] | None = None
    ) -> "HostBatch":
        tensors = [torch.from_numpy(array) for array in (*batch, masks) if array is not None]
        pinned = device.type == "cuda"
        return HostBatch(*(tensor.pin_memory() if pinned else tensor for tensor in tensors))

    def expand_on(self, device: torch.device) -> tuple[Tensor, Tensor]:
        """Return features and speakers. Only bytes cross to the device."""
        levels, scales, speakers, *masks = (
            tensor.to(device, non_blocking=True) for tensor in self if tensor is not None
        )
        features = torch.addcmul(scales[:, :1], levels.float(), scales[:, 1:])
        return apply_masks(features, *masks) if masks else features, speakers


def prefetch(
    read: Callable[[int], HostBatch], steps: Iterable[int], device: torch.device
) -> Generator[HostBatch]:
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
