"""Whole steps replayed as CUDA graphs, so that the host launches one thing and not hundreds."""

import gc
import logging
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import torch
from torch import Tensor

from xvecflow.training.prefetch import HostBatch
from xvecflow.training.step_values import StepValues

logger = logging.getLogger(__name__)

Step = Callable[[HostBatch, StepValues], Tensor]

# Each step that the host is ahead holds a batch of pinned memory.
_MOST_STEPS_AHEAD = 8


class GraphedStep:
    """Runs each shape of batch once as it is, and captures them all when one comes round again.

    `step` must read no tensor's value, and keep its state in tensors that are never replaced.
    """

    def __init__(self, step: Step, device: torch.device) -> None:
        self._step, self._device = step, device
        self._stream = torch.cuda.Stream(device)  # type: ignore[no-untyped-call]
        self._values = torch.zeros(len(StepValues._fields), device=device)
        self._result = torch.zeros(2, device=device)
        self._inputs: dict[torch.Size, HostBatch] = {}
        self._under_way: deque[torch.cuda.Event] = deque()
        self._refused = False
        self.graphs: dict[torch.Size, torch.cuda.CUDAGraph] = {}

    def __call__(self, batch: HostBatch, values: StepValues) -> Tensor:
        shape = batch.levels.shape
        if shape not in self._inputs:
            self._admit(batch)
        elif not self.graphs and not self._refused:
            self._capture_all()
        # Not on the capturing stream, where pinned memory that is freed would record an event.
        for kept, given in zip(self._inputs[shape], batch, strict=True):
            if kept is not None and given is not None:
                kept.copy_(given, non_blocking=True)
        self._values.copy_(torch.tensor(values, pin_memory=True), non_blocking=True)
        if self.graphs:
            self.graphs[shape].replay()
        else:
            with self._on_own_stream():
                self._run(shape)
        self._keep_pace()
        return self._result.clone()

    def _admit(self, batch: HostBatch) -> None:
        """The graphs go, as their memory is needed for this shape's first run."""
        torch.cuda.synchronize(self._device)
        self.graphs.clear()
        shape = batch.levels.shape
        # A batch that has grown never shrinks.
        self._inputs = {known: kept for known, kept in self._inputs.items() if known[0] == shape[0]}
        self._inputs[shape] = HostBatch(
            *(torch.empty_like(each, device=self._device) for each in batch if each is not None)
        )

    def _run(self, shape: torch.Size) -> None:
        self._result.copy_(self._step(self._inputs[shape], StepValues(*self._values.unbind())))

    def _capture_all(self) -> None:
        torch.cuda.synchronize(self._device)
        pool = torch.cuda.graph_pool_handle()
        with _no_garbage_collection(), self._on_own_stream():
            torch.cuda.empty_cache()
            try:
                # The largest first, so that the others fit in its memory.
                for shape in sorted(self._inputs, reverse=True):
                    self.graphs[shape] = graph = torch.cuda.CUDAGraph()
                    # Meanwhile another thread pins batches, which the default mode forbids.
                    graph.capture_begin(pool, capture_error_mode="thread_local")
                    self._run(shape)
                    graph.capture_end()
            except RuntimeError as error:
                reason = str(error).partition("\n")[0]
                logger.warning("Training goes on without CUDA graphs, more slowly: %s", reason)
                self._abandon_capture(graph, pool)

    def _abandon_capture(self, graph: torch.cuda.CUDAGraph, pool: tuple[int, int]) -> None:
        """A capture that CUDA rejected leaves torch's allocator and generator still capturing."""
        self._refused = True
        with suppress(RuntimeError):
            graph.capture_end()
        with suppress(RuntimeError):
            torch._C._cuda_endAllocateToPool(torch.cuda.current_device(), pool)
        harmless = torch.cuda.CUDAGraph()
        harmless.capture_begin(capture_error_mode="thread_local")
        self._result.zero_()
        harmless.capture_end()
        self.graphs.clear()

    def _keep_pace(self) -> None:
        # A blocking event sleeps, which leaves the core to the loader or to other jobs.
        done = torch.cuda.Event(blocking=True)  # type: ignore[no-untyped-call]
        done.record()
        self._under_way.append(done)
        if len(self._under_way) > _MOST_STEPS_AHEAD:
            self._under_way.popleft().synchronize()

    @contextmanager
    def _on_own_stream(self) -> Iterator[None]:
        """The default stream cannot capture, and libraries must meet a stream before it does."""
        usual = torch.cuda.current_stream(self._device)
        self._stream.wait_stream(usual)
        with torch.cuda.stream(self._stream):
            yield
        usual.wait_stream(self._stream)


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """Freeing an old graph would spoil the capture under way."""
    enabled = gc.isenabled()
    gc.collect()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
