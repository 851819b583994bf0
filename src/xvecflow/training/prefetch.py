"""Reading batches ahead of the device."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import torch
from torch import Tensor

from xvecflow.egs.batches import Batch

_BATCHES_AHEAD = 4


class HostBatch(NamedTuple):
    levels: Tensor
    scales: Tensor
    speakers: Tensor

    @staticmethod
    def of(batch: Batch, device: torch.device) -> "HostBatch":
        tensors = map(torch.from_numpy, batch)
        pinned = device.type == "cuda"
        return HostBatch(*(tensor.pin_memory() if pinned else tensor for tensor in tensors))

    def expand_on(self, device: torch.device) -> tuple[Tensor, Tensor]:
        """Return features and speakers. Only bytes cross to the device."""
        levels, scales, speakers = (tensor.to(device, non_blocking=True) for tensor in self)
        return torch.addcmul(scales[:, :1], levels.float(), scales[:, 1:]), speakers


def prefetch(
    batch_at: Callable[[int], Batch], steps: Iterable[int], device: torch.device
) -> Generator[HostBatch]:
    def read(step: int) -> HostBatch:
        return HostBatch.of(batch_at(step), device)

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
