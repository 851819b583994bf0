"""Kaldi's archives, read and written by code that is not ours."""

from collections.abc import Iterable
from pathlib import Path

import kaldi_native_io as io

from xvecflow.arrays import Float32s
from xvecflow.features.store import Shard


def read_matrices(ark: Path) -> dict[str, Float32s]:
    with io.SequentialFloatMatrixReader(f"ark:{ark}") as reader:
        return {key: values.copy() for key, values in reader}


def read_vectors(ark: Path) -> dict[str, Float32s]:
    with io.SequentialFloatVectorReader(f"ark:{ark}") as reader:
        return {key: values.copy() for key, values in reader}


def write_features(ark: Path, shard: Shard) -> None:
    with io.FloatMatrixWriter(f"ark:{ark}") as writer:
        for entry, key in enumerate(shard.utterances):
            writer.write(key, shard.values(entry))


def write_lines(path: Path, lines: Iterable[str]) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as file:
        file.writelines(f"{line}\n" for line in lines)
    return path
