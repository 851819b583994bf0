"""X-vectors from features on a CPU, with onnxruntime and without torch."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence

from xvecflow.arrays import Float32s
from xvecflow.config.gpu import SLURM_GPUS, gpu_count
from xvecflow.extraction.chunks import Chunk, Embedded, average_chunks, chunk_bounds, cut_chunks
from xvecflow.formats.arrays import Arrays
from xvecflow.models.runtime.network import open_network
from xvecflow.models.spec import NetworkSpec

_AMD_DRIVER = "/dev/kfd"
# The layers of one utterance have too little work for more.
_MAX_THREADS = 16


class RuntimeExtractor:
    """Gives the x-vectors that `Extractor` does. Several threads may use it at once."""

    def __init__(
        self,
        spec: NetworkSpec,
        weights: Arrays,
        layers: Sequence[str],
        chunk_sizes: tuple[int, int],
        threads: int | None = None,
        int8: bool = False,
    ) -> None:
        """Raises NotImplementedError, with the reason, if there is no graph for the network."""
        threads = threads or min(cores(), _MAX_THREADS)
        self._run = open_network(spec, weights, layers, threads, int8=int8)
        self.weights, self._layers, self._dim = weights, list(layers), spec.feature_dim
        self._bounds = chunk_bounds(spec, *chunk_sizes)

    def extract(self, utterances: Iterable[Float32s]) -> Iterator[dict[str, Float32s]]:
        """Yield each layer's x-vector for every [frames, dim] array, in the order given."""
        sizes = self._dim, *self._bounds
        return average_chunks(
            self._embed(chunk) for each in utterances for chunk in cut_chunks(each, *sizes)
        )

    def _embed(self, chunk: Chunk) -> Embedded:
        found = zip(self._layers, self._run(chunk.frames), strict=True)
        return chunk, {layer: rows[0] for layer, rows in found}


def is_surely_cpu(device: str) -> bool:
    """Whether the device is the CPU, as far as that can be told without importing torch."""
    if device != "auto":
        return device == "cpu"
    if SLURM_GPUS in os.environ or gpu_count():
        return False
    if torch := sys.modules.get("torch"):
        return not torch.cuda.is_available()
    return not os.path.exists(_AMD_DRIVER)  # noqa: PTH110 (never raises)


def cores() -> int:
    """Return how many cores to use. The limits are those that torch obeys."""
    if torch := sys.modules.get("torch"):
        return int(torch.get_num_threads())
    usable = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return min(usable, int(asked) or usable) if asked.isdecimal() else usable
