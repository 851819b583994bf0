"""This process's rank in data-parallel training, and the collective operations between ranks.

The collectives use CPU tensors, so none synchronises a GPU. Every rank must make the same calls
in the same order.
"""

import warnings
from dataclasses import dataclass

import torch
from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel


@dataclass(frozen=True)
class Ranks:
    """The default is a single process. Several ranks need a default process group on gloo."""

    rank: int = 0
    world_size: int = 1

    @property
    def is_main(self) -> bool:
        """Whether this is rank 0, which alone writes checkpoints, the history and the model."""
        return self.rank == 0

    def rows(self, batch_size: int) -> range:
        """Return this rank's rows of a batch. The lowest ranks take the remainder."""
        each, spare = divmod(batch_size, self.world_size)
        start = self.rank * each + min(self.rank, spare)
        return range(start, start + each + (self.rank < spare))

    def fraction(self, batch_size: int) -> float:
        return len(self.rows(batch_size)) / batch_size

    def replicate(self, module: nn.Module, device: torch.device) -> nn.Module:
        """Return the module, with its gradients averaged over the ranks."""
        if self.world_size == 1:
            return module
        group = distributed.new_group(backend="nccl") if device.type == "cuda" else None
        # With the channels last, a 1x1 convolution's gradient has other strides than its weights,
        # but only on axes of length 1, so it lies the same way in memory.
        warnings.filterwarnings("ignore", "Grad strides do not match bucket view strides")
        # find_unused_parameters also stops DDP rebuilding its gradient buckets after the first
        # step, which would change the order of the sums, and so a resumed run's weights.
        return DistributedDataParallel(module, process_group=group, find_unused_parameters=True)

    def sum(self, values: list[float]) -> list[float]:
        """Sum each value over the ranks."""
        if self.world_size == 1:
            return values
        sums = torch.tensor(values, dtype=torch.float64)
        distributed.all_reduce(sums)
        return sums.tolist()

    def any(self, *flags: bool) -> list[bool]:
        """Return, for each flag, whether it is set on any rank."""
        return [total > 0 for total in self.sum(list(flags))]

    def broadcast(self, content: bytes) -> bytes:
        """Return rank 0's `content` on every rank."""
        if self.world_size == 1:
            return content
        (size,) = self.sum([len(content) if self.is_main else 0])
        buffer = bytearray(content if self.is_main else int(size))
        if buffer:
            distributed.broadcast(torch.frombuffer(buffer, dtype=torch.uint8), src=0)
        return bytes(buffer)

    def barrier(self) -> None:
        self.sum([0])
