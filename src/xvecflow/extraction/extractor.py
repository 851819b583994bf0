"""X-vectors from features, as nnet3-xvector-compute makes them, but in batches."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch

from xvecflow.arrays import Float32s, Indexes
from xvecflow.extraction.choice import on_runtime
from xvecflow.extraction.chunks import Chunk, Embedded, average_chunks, chunk_bounds, cut_chunks
from xvecflow.extraction.runtime_extractor import RuntimeExtractor, cores
from xvecflow.models.embedder import Embedder, PooledPieces
from xvecflow.models.weights import to_arrays

# A CPU is fastest while a layer's output fits its cache; a GPU needs enough work to fill it.
CPU_BATCH_FRAMES = 2_048
GPU_BATCH_FRAMES = 65_536
WINDOW_BATCHES = 16
# A batch's shortest chunk is at least this share of its longest, which limits the padding.
MIN_LENGTH_RATIO = 0.9

Embed = Callable[[Sequence[Indexes]], dict[str, Float32s]]

_GROUPS_PER_BLOCK = 2048
# Groups of up to this many frames run on several cores at once, each with its own activations.
_SHORT_FRAMES, _MOST_AT_ONCE = 1000, 16


class Extractor:
    """Moves the network to `device`, and runs it in evaluation mode, in float32 or `bfloat16`.

    Input over `max_chunk` frames, or over the network's pooling window if that is shorter, is cut
    into chunks whose x-vectors are averaged by length. A chunk under `min_chunk` frames, or under
    the receptive field, is padded by repeating its first and last frames.
    """

    def __init__(
        self,
        network: Embedder,
        layers: Sequence[str],
        device: torch.device,
        min_chunk: int = 25,
        max_chunk: int = 10000,
        bfloat16: bool = False,
    ) -> None:
        self.network = network.to(device)
        self.layers = list(layers)
        self.device, self.bfloat16 = device, bfloat16
        self.min_chunk, self.max_chunk = chunk_bounds(network.spec, min_chunk, max_chunk)
        self.batch_frames = CPU_BATCH_FRAMES if device.type == "cpu" else GPU_BATCH_FRAMES

    def extract(self, utterances: Iterable[Float32s]) -> Iterator[dict[str, Float32s]]:
        """Yield each layer's x-vector for every [frames, dim] array, in the order given.

        An array is not copied, so it must not change until its x-vectors have been yielded.
        """
        return average_chunks(self._embedded(utterances))

    def _embedded(self, utterances: Iterable[Float32s]) -> Iterator[Embedded]:
        """Yield each chunk with its x-vectors. A GPU works on one window while the next is read."""
        pending: Iterator[Embedded] = iter(())
        for window in self._windows(utterances):
            yield from pending
            pending = self._embed(window)
            if self.device.type == "cpu":
                yield from pending
        yield from pending

    def _windows(self, utterances: Iterable[Float32s]) -> Iterator[list[Chunk]]:
        """Group chunks into windows, within which they are sorted by length and batched."""
        window: list[Chunk] = []
        frames, dim = 0, self.network.spec.feature_dim
        for utterance in utterances:
            for chunk in cut_chunks(utterance, dim, self.min_chunk, self.max_chunk):
                window.append(chunk)
                frames += len(chunk.frames)
                if frames >= WINDOW_BATCHES * self.batch_frames:
                    yield window
                    window, frames = [], 0
        if window:
            yield window

    def _embed(self, window: Sequence[Chunk]) -> Iterator[Embedded]:
        """Launch the computation now, and synchronise only when the first result is read."""
        order = sorted(range(len(window)), key=lambda index: -len(window[index].frames))
        with evaluating(self.network, self.device, self.bfloat16):
            outputs = [self._run(batch) for batch in self._batches(window[i].frames for i in order)]
            # One copy from the device for each layer of the whole window.
            joined = [torch.cat(batches).float() for batches in zip(*outputs, strict=True)]

        def results() -> Iterator[Embedded]:
            by_layer = dict(zip(self.layers, (each.cpu().numpy() for each in joined), strict=True))
            for chunk, row in zip(window, np.argsort(order), strict=True):
                yield chunk, {layer: rows[row] for layer, rows in by_layer.items()}

        return results()

    def _batches(self, longest_first: Iterable[Float32s]) -> Iterator[list[Float32s]]:
        batch: list[Float32s] = []
        for frames in longest_first:
            longest = len(batch[0]) if batch else 0
            if (len(batch) + 1) * longest > self.batch_frames or len(
                frames
            ) < MIN_LENGTH_RATIO * longest:
                yield batch
                batch = []
            batch.append(frames)
        yield batch

    def _run(self, longest_first: Sequence[Float32s]) -> list[torch.Tensor]:
        counts = [len(frames) for frames in longest_first]
        # A copy from pageable memory would wait for the previous batch.
        shape, pinned = (len(counts), *longest_first[0].shape), self.device.type == "cuda"
        batch = torch.empty(shape, dtype=torch.float32, pin_memory=pinned)
        for row, frames in zip(batch.numpy(), longest_first, strict=True):
            row[: len(frames)], row[len(frames) :] = frames, 0
        lengths = None if counts[0] == counts[-1] else torch.tensor(counts, pin_memory=pinned)
        features = batch.to(self.device, non_blocking=True)
        outputs: list[torch.Tensor] = self.network(features, lengths, self.layers)
        return outputs


@contextmanager
def evaluating(network: Embedder, device: torch.device, bfloat16: bool = False) -> Iterator[None]:
    """Run the network in evaluation mode and without TF32, then restore training's settings."""
    backends: Any = torch.backends
    kernels = [backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn]
    kernels += [backends.mkldnn.matmul, backends.mkldnn.conv, backends.mkldnn.rnn]
    precisions, training = [kernel.fp32_precision for kernel in kernels], network.training
    try:
        network.eval()
        for kernel in kernels:
            kernel.fp32_precision = "ieee"
        with (
            torch.inference_mode(),
            torch.autocast(device.type, torch.bfloat16, enabled=bfloat16),
            network.folded() if device.type == "cpu" and not bfloat16 else nullcontext(),
        ):
            yield
    finally:
        network.train(training)
        for kernel, precision in zip(kernels, precisions, strict=True):
            kernel.fp32_precision = precision


class Int8Extractor(Extractor):
    """Runs an xconfig network on a CPU, with its frame-level matrix products in 8-bit integers.

    A layer's input is quantised by its own range, so each chunk runs alone.
    """

    def __init__(
        self, network: Embedder, layers: Sequence[str], min_chunk: int = 25, max_chunk: int = 10000
    ) -> None:
        super().__init__(network, layers, torch.device("cpu"), min_chunk, max_chunk)
        self._embed_int8 = network.in_int8(layers)

    def _run(self, longest_first: Sequence[Float32s]) -> list[torch.Tensor]:
        found = map(self._embed_int8, longest_first)
        return [torch.cat(layer) for layer in zip(*found, strict=True)]


class PieceExtractor:
    """Extracts x-vectors for many overlapping groups of the pieces of one recording.

    Where the network allows it, the frame-level layers run only once for all groups. `mean_frames`
    is as for `Embedder.pool_pieces`. `threads` limits the cores that onnxruntime takes.
    """

    def __init__(
        self, extractor: Extractor, mean_frames: int, share: bool = True, threads: int | None = None
    ) -> None:
        self._extractor, self._mean_frames, self._threads = extractor, mean_frames, threads
        self.shares = share and extractor.network.spec.shares_frames(extractor.layers)

    def prepare(self, frames: Float32s, cuts: Indexes) -> Embed:
        """Return a function from groups of pieces to each layer's [groups, size] x-vectors.

        Piece n holds the frames from `cuts[n]` to `cuts[n + 1]`.
        """
        extractor = self._extractor
        if not self.shares or len(frames) < extractor.min_chunk:
            return partial(self._alone, frames, cuts)
        with evaluating(extractor.network, extractor.device):
            pooled = extractor.network.pool_pieces(
                extractor.layers, frames, cuts, self._mean_frames, extractor.batch_frames
            )
        return partial(self._shared, pooled, frames, cuts)

    def _alone(
        self, frames: Float32s, cuts: Indexes, groups: Sequence[Indexes]
    ) -> dict[str, Float32s]:
        def joined(group: Indexes) -> Float32s:
            return np.concatenate([frames[cuts[n] : cuts[n + 1]] for n in group])

        lengths = np.diff(cuts)
        is_short = all(lengths[each].sum() <= _SHORT_FRAMES for each in groups)
        if is_short and (runtime := self._runtime):
            # A short group's layers are too small to share among cores, so each takes whole groups.
            with ThreadPoolExecutor(min(self._threads or cores(), _MOST_AT_ONCE)) as pool:
                found = list(pool.map(lambda each: next(runtime.extract([joined(each)])), groups))
        else:
            found = list(self._extractor.extract(map(joined, groups)))
        return {layer: np.array([each[layer] for each in found]) for layer in found[0]}

    @cached_property
    def _runtime(self) -> RuntimeExtractor | None:
        """The network on one thread of onnxruntime, if it must run for each group and can there."""
        extractor, network = self._extractor, self._extractor.network
        if self.shares or extractor.device.type != "cpu" or extractor.bfloat16:
            return None
        return on_runtime(
            "The network",
            network.spec,
            lambda: to_arrays(network.state_dict()),
            extractor.layers,
            (extractor.min_chunk, extractor.max_chunk),
            "float32",
            threads=1,
        )

    def _shared(
        self, pooled: PooledPieces, frames: Float32s, cuts: Indexes, groups: Sequence[Indexes]
    ) -> dict[str, Float32s]:
        extractor, firsts = self._extractor, range(0, len(groups), _GROUPS_PER_BLOCK)
        with evaluating(extractor.network, extractor.device):
            blocks = [pooled.embed(groups[first : first + _GROUPS_PER_BLOCK]) for first in firsts]
            layers = (torch.cat(each).cpu().numpy() for each in zip(*blocks, strict=True))
            vectors = dict(zip(extractor.layers, layers, strict=True))
        if empty := [n for n, each in enumerate(groups) if not pooled.has_frames(each)]:
            for layer, rows in self._alone(frames, cuts, [groups[n] for n in empty]).items():
                vectors[layer][empty] = rows
        return vectors
