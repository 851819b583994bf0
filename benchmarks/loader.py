"""The training loader's speed from a store that is on disk, and from one in the page cache.

Writes about 2.3 GB in a temporary folder, and evicts only those files from the cache.
"""

import argparse
import os
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from xvecflow.config.egs import EgsSettings
from xvecflow.corpus.selection import Selection
from xvecflow.egs.batches import Batches
from xvecflow.egs.pack_stage import pack_egs
from xvecflow.egs.stage import make_egs
from xvecflow.features.store import Entry, write_shard

DIM, UTTERANCE_FRAMES, CHUNK_FRAMES, BATCH_SIZE = 80, 750, 300, 128
_SHARDS, _SPEAKERS = 8, 500
# A round reads a twentieth of the store, so it seldom finds a page that it has read itself.
_UTTERANCES_PER_STEP = 8 * BATCH_SIZE


class Round(NamedTuple):
    chunks_a_second: float
    chunks_a_cpu_second: float
    major_faults_a_chunk: float
    disk_kb_a_chunk: float


def write_store(folder: Path, steps: int) -> list[Path]:
    values = np.random.default_rng(0).standard_normal((100 * UTTERANCE_FRAMES, DIM), np.float32)
    shards = [folder / f"{number}.feats" for number in range(_SHARDS)]
    for number, path in enumerate(shards):
        with write_shard(path, "random", DIM, "byte") as writer:
            for utterance in range(number, steps * _UTTERANCES_PER_STEP, _SHARDS):
                rows = values[utterance % (len(values) - UTTERANCE_FRAMES) :][:UTTERANCE_FRAMES]
                writer.add(Entry(f"u{utterance}", f"s{utterance % _SPEAKERS}", 7.5), rows)
    settings = EgsSettings(
        min_frames=CHUNK_FRAMES,
        max_frames=CHUNK_FRAMES,
        archives=1,
        examples_per_archive=steps * BATCH_SIZE,
    )
    make_egs(shards, [], folder / "egs", Selection(source="random"), settings)
    pack_egs(folder / "egs", shards, folder / "packed", 1, 1)
    return shards


def evict(files: Sequence[Path]) -> None:
    """The kernel keeps pages that are dirty or mapped, so no reader may be open."""
    for path in files:
        with path.open("rb") as file:
            os.fsync(file)
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def time_round(batches: Batches, steps: int) -> Round:
    before = resource.getrusage(resource.RUSAGE_SELF)
    started, cpu_started = time.perf_counter(), time.process_time()
    chunks = sum(len(batches.at_step(step).levels) for step in range(steps))
    seconds, cpu_seconds = time.perf_counter() - started, time.process_time() - cpu_started
    after = resource.getrusage(resource.RUSAGE_SELF)
    return Round(
        chunks / seconds,
        chunks / cpu_seconds,
        (after.ru_majflt - before.ru_majflt) / chunks,
        (after.ru_inblock - before.ru_inblock) * 512 / 1000 / chunks,
    )


def measure(folder: Path, shards: list[Path], packed: bool, steps: int) -> dict[str, Round]:
    def opened() -> Batches:
        return Batches(folder / "egs", shards, BATCH_SIZE, [folder / "packed"] if packed else [])

    evict([*shards, *(folder / "packed").iterdir()])
    rounds = {"evicted": time_round(opened(), steps)}
    batches = opened()
    rounds["cached, newly opened"] = time_round(batches, steps)
    rounds["cached, read before"] = time_round(batches, steps)
    return rounds


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, help="on the disk to measure (default: TMPDIR)")
    parser.add_argument("--steps", type=int, default=36, help="in a round; 62 MB of store each")
    parser.add_argument("--rounds", type=int, default=7, help="the median is printed")
    options = parser.parse_args(arguments)
    if options.steps < 1 or options.rounds < 1:
        parser.error("--steps and --rounds must be above 0")
    if options.folder and not options.folder.is_dir():
        parser.error(f"{options.folder} is not a folder")
    with tempfile.TemporaryDirectory(prefix="xvecflow-", dir=options.folder) as name:
        shards = write_store(Path(name), options.steps)
        print("egs", "store", *Round._fields, sep="\t")
        for egs, packed in (("index", False), ("packed", True)):
            runs = [
                measure(Path(name), shards, packed, options.steps) for _ in range(options.rounds)
            ]
            for state in runs[0]:
                columns = zip(*(run[state] for run in runs), strict=True)
                clock, cpu, faults, disk = map(statistics.median, columns)
                print(egs, state, f"{clock:.0f}\t{cpu:.0f}\t{faults:.2f}\t{disk:.1f}", sep="\t")
                if state == "evicted" and not disk:
                    print("Warning: no disk reads were counted. Is it a tmpfs?", file=sys.stderr)


if __name__ == "__main__":
    main()
