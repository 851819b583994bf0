"""The files of an egs folder."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from xvecflow.egs.sampler import Examples
from xvecflow.errors import InputError
from xvecflow.formats.arrays import read_arrays, write_arrays
from xvecflow.formats.versioned import Format, read_json, write_json

SUMMARY_FORMAT = Format("egs-summary", 1)
ARCHIVE_FORMAT = Format("egs-archive", 1)
LOCATIONS_FORMAT = Format("egs-utterances", 1)

HELD_OUT = "heldout"
TRAIN_SUBSET = "train-subset"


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
