"""The file that holds one shard's x-vectors for every extracted layer, with speaker labels."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from xvecflow.formats.arrays import Arrays, pack_strings, read_arrays, unpack_strings, write_arrays
from xvecflow.formats.versioned import Format

XVECTORS_FORMAT = Format("xvectors", 1)


def write_xvector_shard(
    path: Path,
    source: str,
    utterances: Sequence[str],
    speakers: Sequence[str],
    seconds: NDArray[np.float64],
    layers: Mapping[str, NDArray[np.float32]],
) -> None:
    arrays: Arrays = {
        "utterances": pack_strings(list(utterances)),
        "speakers": pack_strings(list(speakers)),
        "seconds": seconds,
        **{f"layer/{layer}": vectors for layer, vectors in layers.items()},
    }
    write_arrays(path, XVECTORS_FORMAT, arrays, {"source": source})


class XvectorShard:
    """Keeps the ids in memory and reads vectors on request, so that shards can be streamed."""

    def __init__(self, path: Path) -> None:
        self._path = path
        arrays, description = read_arrays(path, XVECTORS_FORMAT)
        self.source: str = description["source"]
        self.utterances = unpack_strings(arrays["utterances"])
        self.speakers = unpack_strings(arrays["speakers"])
        self.seconds: NDArray[np.float64] = arrays["seconds"]

    def vectors(self, layer: str) -> NDArray[np.float32]:
        return read_arrays(self._path, XVECTORS_FORMAT)[0][f"layer/{layer}"]
