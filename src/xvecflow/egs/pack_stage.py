"""The job that writes packed archives (`egs.packed`)."""

from pathlib import Path

import numpy as np

from xvecflow.egs.batches import ChunkReader
from xvecflow.egs.folder import EgsFolder, archive_name, record_type, write_packed
from xvecflow.formats.atomic import atomic_path


def pack_egs(egs: Path, features: list[Path], output: Path, shard: int, shards: int) -> None:
    """Copy the rows of every `shards`-th archive out of the feature store, byte for byte."""
    folder = EgsFolder(egs)
    chunks = ChunkReader(folder, features)
    # Damage would otherwise be packed under a new checksum. The jobs share this work.
    for piece in chunks.pieces_to_check()[shard - 1 :: shards]:
        piece.check()
    with atomic_path(output) as scratch:
        scratch.mkdir()
        for number in range(shard - 1, folder.summary().archives, shards):
            examples = folder.examples(archive_name(number))
            records = np.empty(len(examples), record_type(int(examples[0, 2]), chunks.dim))
            chunks.copy_into(examples, records["levels"], records["scales"])
            write_packed(scratch / archive_name(number), records)
            del records
