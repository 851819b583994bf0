"""The training history: each epoch's losses, accuracies and timings."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from xvecflow.formats.tsv import write_tsv

Activity = Literal["compute", "data_wait", "validation", "checkpoint"]


class EpochTotals(BaseModel):
    """Sums over the steps of the current epoch. Checkpoints store them."""

    steps: int = 0
    frames: int = 0
    loss: float = 0.0
    accuracy: float = 0.0
    seconds: dict[Activity, float] = Field(default_factory=dict)

    @contextmanager
    def timing(self, activity: Activity) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.seconds[activity] = self.seconds.get(activity, 0.0) + time.perf_counter() - started


class EpochRow(BaseModel):
    """A row of history.tsv."""

    epoch: int
    train_loss: float
    train_accuracy: float
    train_subset_loss: float | None
    train_subset_accuracy: float | None
    heldout_loss: float | None
    heldout_accuracy: float | None
    dev_eer: float | None = None
    """In percent. The first release's checkpoints lack it."""
    learning_rate: float
    batch_size: int
    steps: int
    frames: int
    frames_per_second: float
    seconds: float
    compute_seconds: float
    data_wait_seconds: float
    validation_seconds: float
    checkpoint_seconds: float


LossAndAccuracy = tuple[float, float] | tuple[None, None]
"""Both are None where there are no examples."""


def summarise_epoch(
    epoch: int,
    totals: EpochTotals,
    train_subset: LossAndAccuracy,
    heldout: LossAndAccuracy,
    learning_rate: float,
    batch_size: int,
    dev_eer: float | None = None,
) -> EpochRow:
    seconds = sum(totals.seconds.values())
    return EpochRow(
        epoch=epoch,
        train_loss=totals.loss / totals.steps,
        train_accuracy=totals.accuracy / totals.steps,
        train_subset_loss=train_subset[0],
        train_subset_accuracy=train_subset[1],
        heldout_loss=heldout[0],
        heldout_accuracy=heldout[1],
        dev_eer=dev_eer,
        learning_rate=learning_rate,
        batch_size=batch_size,
        steps=totals.steps,
        frames=totals.frames,
        frames_per_second=totals.frames / seconds,
        seconds=seconds,
        compute_seconds=totals.seconds["compute"],
        data_wait_seconds=totals.seconds["data_wait"],
        validation_seconds=totals.seconds["validation"],
        checkpoint_seconds=totals.seconds.get("checkpoint", 0.0),
    )


def write_history(path: Path, rows: list[EpochRow]) -> None:
    cells = (
        [f"{value:.6g}" if isinstance(value, float) else value for _, value in row] for row in rows
    )
    write_tsv(path, list(EpochRow.model_fields), cells)
