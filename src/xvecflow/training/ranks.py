"""One process's place among those that share each batch, and what they tell one another.

All of this passes between the hosts' memories, so none of it waits for a GPU. Every rank must
make the same calls in the same order.
"""

from dataclasses import dataclass

import torch
from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel


@dataclass(frozen=True)
class Ranks:
    """By default, a process that trains alone. Several need a default process group of gloo."""

    rank: int = 0
    count: int = 1

    @property
    def leads(self) -> bool:
        """Whether this is the rank that writes."""
        return self.rank == 0

    def rows(self, batch_size: int) -> range:
        """Return this rank's part of a batch. The first ranks take what is left over."""
        each, spare = divmod(batch_size, self.count)
        start = self.rank * each + min(self.rank, spare)
        return range(start, start + each + (self.rank < spare))

    def share(self, batch_size: int) -> float:
        return len(self.rows(batch_size)) / batch_size

    def replicate(self, module: nn.Module, device: torch.device) -> nn.Module:
        """Return the module, with its gradients averaged over the ranks."""
        if self.count == 1:
            return module
        group = distributed.new_group(backend="nccl") if device.type == "cuda" else None
        # Looking for unused parameters also stops DDP regrouping the gradients after its first
        # step. That would change the order of their sums, and so a resumed run's weights.
        return DistributedDataParallel(module, process_group=group, find_unused_parameters=True)

    def total(self, values: list[float]) -> list[float]:
        if self.count == 1:
            return values
        sums = torch.tensor(values, dtype=torch.float64)
        distributed.all_reduce(sums)
        return sums.tolist()

    def on_any(self, *flags: bool) -> list[bool]:
        return [votes > 0 for votes in self.total(list(flags))]

    def from_leader(self, content: bytes) -> bytes:
        if self.count == 1:
            return content
        (size,) = self.total([len(content) if self.leads else 0])
        buffer = bytearray(content if self.leads else int(size))
        if buffer:
            distributed.broadcast(torch.frombuffer(buffer, dtype=torch.uint8), src=0)
        return bytes(buffer)

    def wait_for_all(self) -> None:
        self.total([0])
