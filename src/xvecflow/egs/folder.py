"""The files of an egs folder: its summary and index archives, and the optional packed archives."""

import json
import math
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from xvecflow.egs.sampler import Examples
from xvecflow.errors import InputError
from xvecflow.formats.arrays import read_arrays, write_arrays
from xvecflow.formats.atomic import atomic_path
from xvecflow.formats.versioned import CHECKSUM_KEY, Format, read_json, write_json

SUMMARY_FORMAT = Format("egs-summary", 1, checksummed=True)
ARCHIVE_FORMAT = Format("egs-archive", 1)
LOCATIONS_FORMAT = Format("egs-utterances", 1)

HELD_OUT = "heldout"
TRAIN_SUBSET = "train-subset"


PACKED_FORMAT = Format("egs-packed", 1)

_PACKED_HEADER_BYTES = 128
_BYTES_PER_READ = 1 << 22


class EgsSummary(BaseModel):
    archives: int
    examples_per_archive: int
    lengths: list[int]
    archive_bytes: int
    """Of all training archives together."""
    frames_per_epoch: int
    utterances: int
    heldout_utterances: int
    left_out: dict[str, int]
    speakers: list[str]
    examples_per_speaker: list[int]
    shard_entries: list[int]
    """Entries in each feature shard that the utterances point into, in order."""

    def steps_per_epoch(self, batch_size: int) -> int:
        mean_length = sum(self.lengths) / len(self.lengths)
        return math.ceil(self.frames_per_epoch / (mean_length * batch_size))


def archive_name(number: int) -> str:
    return f"archive-{number + 1:06d}"


class EgsFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def write_summary(self, summary: EgsSummary) -> None:
        write_json(self.path / "summary.json", SUMMARY_FORMAT, summary.model_dump())

    def summary(self) -> EgsSummary:
        with self._reading(self.path / "summary.json") as file:
            return EgsSummary(**read_json(file, SUMMARY_FORMAT))

    def write_locations(self, shard: NDArray[np.int32], entry: NDArray[np.int32]) -> None:
        write_arrays(self.file("utterances"), LOCATIONS_FORMAT, {"shard": shard, "entry": entry})

    def locations(self) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
        """Return the shard, and the entry in it, of each utterance."""
        with self._reading(self.file("utterances")) as file:
            arrays, _ = read_arrays(file, LOCATIONS_FORMAT)
        return arrays["shard"], arrays["entry"]

    def entries(self) -> NDArray[np.int64]:
        """Return each utterance's place among the entries of all shards, taken in turn."""
        shard, entry = self.locations()
        places: NDArray[np.int64] = np.cumsum([0, *self.summary().shard_entries])[shard] + entry
        return places

    def write_examples(self, name: str, examples: Examples) -> None:
        write_arrays(self.file(name), ARCHIVE_FORMAT, {"examples": examples})

    def examples(self, name: str) -> Examples:
        with self._reading(self.file(name)) as file:
            return read_arrays(file, ARCHIVE_FORMAT)[0]["examples"]

    def check_archives(self) -> None:
        """Find a truncated archive now, not hours into training."""
        summary = self.summary()
        for number in range(summary.archives):
            file = self.file(archive_name(number))
            if not file.exists() or file.stat().st_size * summary.archives != summary.archive_bytes:
                self.examples(archive_name(number))

    def file(self, name: str) -> Path:
        return self.path / f"{name}.safetensors"

    @contextmanager
    def _reading(self, file: Path) -> Iterator[Path]:
        try:
            yield file
        except InputError as error:
            if error.__cause__ is None:
                raise
            # Snakemake makes the folder as a whole, so deleting the one file would not help.
            raise InputError(
                f"{file}: is missing, truncated or damaged. "
                f"Delete the folder {self.path} and repeat the command."
            ) from error


def describe_egs(summary: EgsSummary) -> str:
    """Return the summary as aligned lines of text, for the log and the command line."""
    examples = summary.archives * summary.examples_per_archive
    counts = sorted(summary.examples_per_speaker) or [0]
    middle = counts[len(counts) // 2]
    lines = {
        "archives": f"{summary.archives:,}",
        "examples per archive": f"{summary.examples_per_archive:,}",
        "examples": f"{examples:,}",
        "examples per speaker": f"{counts[0]:,} to {counts[-1]:,}, median {middle:,}",
        "speakers": f"{len(summary.speakers):,}, counting each speed",
        "utterances and copies": f"{summary.utterances:,}, {summary.heldout_utterances:,} held out",
        **{f"below {setting}": f"{count:,}" for setting, count in summary.left_out.items()},
        "chunk lengths": ", ".join(map(str, summary.lengths)) + " frames",
        "frames per epoch": f"{summary.frames_per_epoch:,}",
        "bytes": f"{summary.archive_bytes:,}",
    }
    width = max(map(len, lines))
    return "\n".join(f"{name:<{width}}  {value}" for name, value in lines.items())


def record_type(length: int, dim: int) -> np.dtype[np.void]:
    return np.dtype([("scales", "<f4", (2, dim)), ("levels", "u1", (length, dim))])


def write_packed(path: Path, records: NDArray[np.void]) -> None:
    length, dim = records.dtype["levels"].shape
    content, shape = records.view(np.uint8).data, [len(records), length, dim]
    checksum = f"{zlib.crc32(content):08x}"
    header = json.dumps(PACKED_FORMAT.stamp({"shape": shape, CHECKSUM_KEY: checksum}))
    with atomic_path(path) as scratch, scratch.open("wb") as file:
        file.write(header.encode().ljust(_PACKED_HEADER_BYTES - 1) + b"\n")
        file.write(content)


class PackedArchive:
    """An archive that holds its examples' bytes, for file systems with slow random reads.

    The file is a line of JSON, and then a fixed-size record per example, in the index's order: the
    scale of the example's utterance, and its rows, both as the feature store has them.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            with path.open("rb") as file:
                header = PACKED_FORMAT.check(path, json.loads(file.read(_PACKED_HEADER_BYTES)))
                self.size = file.seek(0, os.SEEK_END)
            count, length, dim = header["shape"]
        except (OSError, ValueError, KeyError) as error:
            raise self._damaged() from error
        # Earlier releases stored none.
        self._checksum = header.get(CHECKSUM_KEY)
        self._record = record_type(length, dim)
        if self.size != _PACKED_HEADER_BYTES + count * self._record.itemsize:
            raise self._damaged()

    def read(self, first: int, count: int) -> NDArray[np.void]:
        offset = _PACKED_HEADER_BYTES + first * self._record.itemsize
        records = np.fromfile(self._path, self._record, count, offset=offset)
        if len(records) != count:
            raise self._damaged()
        return records

    def check(self) -> None:
        """Read the whole archive, and compare it with its checksum."""
        if self._checksum is None:
            return
        checksum = 0
        with self._path.open("rb") as file:
            file.seek(_PACKED_HEADER_BYTES)
            while block := file.read(_BYTES_PER_READ):
                checksum = zlib.crc32(block, checksum)
        if f"{checksum:08x}" != self._checksum:
            raise self._damaged()

    def _damaged(self) -> InputError:
        return InputError(
            f"{self._path}: is missing, truncated or damaged. "
            f"Delete the folder {self._path.parent} and repeat the command."
        )
