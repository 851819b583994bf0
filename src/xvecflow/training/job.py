"""What a training job's processes share: its description, its folder's locks, and its signals."""

import json
import logging
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Event
from typing import Self

from pydantic import BaseModel

from xvecflow.config.base import Settings
from xvecflow.config.features import FeatureSettings
from xvecflow.config.training import TrainSettings
from xvecflow.corpus.selection import Selection
from xvecflow.formats.locks import lock_file
from xvecflow.models.encoders.description import Encoder

logger = logging.getLogger(__name__)


JOB_LOCK = "lock"
# Held by the process that writes checkpoints. If that is rank 0, it outlives a killed job briefly.
WRITER_LOCK = "writer.lock"

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class DevList(Settings):
    """The dev trials whose EER is measured after each epoch."""

    trials: str
    """The path of the resolved trial list."""
    shards: tuple[str, ...]
    enroll: Selection
    test: Selection


class TeacherFiles(Settings):
    """Where a teacher's x-vectors of the training data are."""

    name: str
    layer: str
    shards: tuple[str, ...]


class TrainingJob(BaseModel):
    """The arguments of `train_network`, in a form that can be sent to other processes."""

    folder: Path
    key: str
    name: str
    xconfig: str
    module: Path | None = None
    encoder: Encoder | None = None
    encoder_source: Path | None = None
    features: FeatureSettings
    train: TrainSettings
    egs: Path
    shards: list[Path]
    packed: list[Path]
    nodes: int
    dev: DevList | None = None
    init: Path | None = None
    teacher: TeacherFiles | None = None
    log: Path | None = None
    """The job's log file, to which rank 0 appends."""

    @property
    def model(self) -> Path:
        return self.folder / "model"

    @property
    def ranks_per_node(self) -> int:
        return self.train.ranks // self.nodes

    def with_shards(self, shards: list[Path]) -> Self:
        return self.model_copy(update={"shards": shards})

    def to_line(self) -> bytes:
        # Unlike pydantic's, this JSON keeps file names that are not UTF-8.
        return json.dumps(self.model_dump(by_alias=True), default=str).encode() + b"\n"

    @classmethod
    def from_line(cls, line: bytes) -> Self:
        return cls.model_validate(json.loads(line))


@contextmanager
def lock_folder(folder: Path, name: str = JOB_LOCK) -> Iterator[None]:
    """Lock a folder until the block or the process ends, waiting for any other holder.

    A trainer outlives a killed Snakemake. Waiting lets it finish, and its model is then used.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / name).open("a") as file:
        if not lock_file(file, wait=False):
            logger.warning("Another trainer is working in %s; waiting for it to end.", folder)
            lock_file(file, wait=True)
        yield


@contextmanager
def deferred_interrupts() -> Iterator[Event]:
    """Yield an event that Ctrl-C and SIGTERM set, so that a checkpoint can be saved first."""
    asked = Event()
    before = [signal.signal(number, lambda *_: asked.set()) for number in _SIGNALS]
    try:
        yield asked
    finally:
        for number, handler in zip(_SIGNALS, before, strict=True):
            signal.signal(number, handler)
