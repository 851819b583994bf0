"""Faster training steps on a GPU (`train.gpu_step`): CUDA graphs and torch.compile."""

import gc
import logging
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch import Tensor, nn

from xvecflow.models.embedder import Embedder
from xvecflow.training.loader import HostBatch
from xvecflow.training.schedule import Scalar, StepValues

logger = logging.getLogger(__name__)

Step = Callable[[HostBatch, StepValues], Tensor]

# Each step that the host is ahead holds a batch of pinned memory.
_MAX_STEPS_AHEAD = 8


class GraphedStep:
    """Replays whole steps as CUDA graphs, which takes one launch in place of hundreds.

    Each batch shape first runs eagerly. When a shape repeats, a graph is captured for every shape.
    `step` must read no tensor's value, and keep its state in tensors that are never replaced.
    """

    def __init__(self, step: Step, device: torch.device) -> None:
        self._step, self._device = step, device
        self._stream = torch.cuda.Stream(device)  # type: ignore[no-untyped-call]
        self._values = torch.zeros(len(StepValues._fields), device=device)
        self._result = torch.zeros(2, device=device)
        self._inputs: dict[torch.Size, HostBatch] = {}
        self._pending: deque[torch.cuda.Event] = deque()
        self._capture_failed = False
        self.graphs: dict[torch.Size, torch.cuda.CUDAGraph] = {}

    def __call__(self, batch: HostBatch, values: StepValues) -> Tensor:
        shape = batch.levels.shape
        if shape not in self._inputs:
            self._add_shape(batch)
        elif not self.graphs and not self._capture_failed:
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
        self._limit_steps_ahead()
        return self._result.clone()

    def _add_shape(self, batch: HostBatch) -> None:
        """Drop the graphs too, as their memory is needed for this shape's eager run."""
        torch.cuda.synchronize(self._device)
        self.graphs.clear()
        shape = batch.levels.shape
        # The batch size only grows, so shapes of an earlier size will not come back.
        self._inputs = {known: kept for known, kept in self._inputs.items() if known[0] == shape[0]}
        self._inputs[shape] = batch.apply(lambda each: torch.empty_like(each, device=self._device))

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
                logger.warning("Training continues without CUDA graphs, more slowly: %s", reason)
                self._abandon_capture(graph, pool)

    def _abandon_capture(self, graph: torch.cuda.CUDAGraph, pool: tuple[int, int]) -> None:
        """A capture that CUDA rejected leaves torch's allocator and generator still capturing."""
        self._capture_failed = True
        with suppress(RuntimeError):
            graph.capture_end()
        with suppress(RuntimeError):
            torch._C._cuda_endAllocateToPool(torch.cuda.current_device(), pool)
        dummy = torch.cuda.CUDAGraph()
        dummy.capture_begin(capture_error_mode="thread_local")
        self._result.zero_()
        dummy.capture_end()
        self.graphs.clear()

    def _limit_steps_ahead(self) -> None:
        # A blocking event sleeps, which leaves the core to the loader or to other jobs.
        done = torch.cuda.Event(blocking=True)  # type: ignore[no-untyped-call]
        done.record()
        self._pending.append(done)
        if len(self._pending) > _MAX_STEPS_AHEAD:
            self._pending.popleft().synchronize()

    @contextmanager
    def _on_own_stream(self) -> Iterator[None]:
        """The default stream cannot capture, and libraries must warm up on the one that does."""
        usual = torch.cuda.current_stream(self._device)
        self._stream.wait_stream(usual)
        with torch.cuda.stream(self._stream):
            yield
        usual.wait_stream(self._stream)


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """Freeing an old graph would invalidate the capture in progress."""
    enabled = gc.isenabled()
    gc.collect()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


class CompiledObjective(nn.Module):
    """The network and its loss under torch.compile, or run eagerly if compiling fails.

    One compilation serves every chunk length.
    """

    def __init__(self, objective: nn.Module, network: Embedder) -> None:
        super().__init__()
        # The compiler's advice, such as to use TF32 for the loss, is not for users.
        warnings.filterwarnings("ignore", category=UserWarning, module=r"torch\._inductor")
        self._eager = objective
        self._compiled: Callable[..., Any] | None = torch.compile(objective.forward, fullgraph=True)
        # Several ranks then compile the same single graph as one does, not one for each bucket.
        torch._dynamo.config.optimize_ddp = False
        # The network caches a plan on its first pass, which would trigger a second compilation.
        spec, training = network.spec, network.training
        with torch.no_grad():
            silence = network.classifier.weight.new_zeros(1, spec.min_frames, spec.feature_dim)
            network.eval()(silence)
        network.train(training)

    def forward(
        self, features: Tensor, speakers: Tensor, targets: Tensor | None, margin: Scalar
    ) -> Any:
        if self._compiled is not None:
            # Each new Python float would be compiled in.
            margin = margin if isinstance(margin, Tensor) else features.new_full((), margin)
            torch._dynamo.maybe_mark_dynamic(features, 1)
            try:
                return self._compiled(features, speakers, targets, margin)
            # Compilers fail in many ways. An error in the network is raised again below.
            except Exception as error:  # noqa: BLE001
                reason = str(error).partition("\n")[0]
                logger.warning("Training continues without compiling, more slowly: %s", reason)
                self._compiled = None
        return self._eager(features, speakers, targets, margin)
