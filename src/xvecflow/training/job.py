"""What one training is asked to do, in a form that can be sent to other processes."""

import json
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from xvecflow.config.base import Settings
from xvecflow.config.features import FeatureSettings
from xvecflow.config.training import TrainSettings
from xvecflow.corpus.selection import Selection


class DevList(Settings):
    """The trials that are watched during training."""

    trials: str
    """The resolved list."""
    shards: tuple[str, ...]
    enroll: Selection
    test: Selection


class TrainingJob(BaseModel):
    folder: Path
    key: str
    name: str
    xconfig: str
    module: Path | None = None
    features: FeatureSettings
    train: TrainSettings
    egs: Path
    shards: list[Path]
    packed: list[Path]
    nodes: int
    dev: DevList | None = None
    init: Path | None = None
    log: Path | None = None
    """The job's log file, to which rank 0 appends."""

    @property
    def model(self) -> Path:
        return self.folder / "model"

    @property
    def ranks_per_node(self) -> int:
        return self.train.ranks // self.nodes

    def reading(self, shards: list[Path]) -> Self:
        return self.model_copy(update={"shards": shards})

    def to_line(self) -> bytes:
        # Unlike pydantic's, this JSON keeps file names that are not UTF-8.
        return json.dumps(self.model_dump(by_alias=True), default=str).encode() + b"\n"

    @classmethod
    def from_line(cls, line: bytes) -> Self:
        return cls.model_validate(json.loads(line))
