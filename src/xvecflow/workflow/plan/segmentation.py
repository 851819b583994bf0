"""The segmentation model, checked before anything runs, and the files that it gives."""

from collections.abc import Iterable, Iterator

from xvecflow.config.initial_models import is_on_hub
from xvecflow.config.schema import Config
from xvecflow.config.training import TrainSettings
from xvecflow.diarization.segmentation.source import (
    STORED_ONNX,
    check_segmentation,
    locate_segmentation,
    stored_name,
)
from xvecflow.formats.digests import digest
from xvecflow.workflow import paths
from xvecflow.workflow.jobs.step import flags
from xvecflow.workflow.plan.hub_pins import HubPins
from xvecflow.workflow.plan.sources import Source, under_key


class Segmentation:
    """Named by the model's content, so one that was only moved reruns nothing."""

    def __init__(self, address: str, pins: HubPins, revision: str, train: TrainSettings) -> None:
        with under_key("diarization.segmentation"):
            pinned = pins.commits.get(address) if is_on_hub(address) else None
            self.file, commit = locate_segmentation(address, pinned)
            self._content = check_segmentation(self.file, paths.NETWORKS)
        if commit:
            pins.commits[address] = commit
        self.name, self.copy_name = digest(self._content, revision), stored_name(self.file)
        device = "cpu" if self.copy_name == STORED_ONNX else train.device
        self.placed_as = train.model_copy(update={"ranks": 1, "device": device})

    @property
    def copy(self) -> str:
        return paths.SEGMENTATION_MODEL.format(segmentation=self.name, file=self.copy_name)

    @property
    def import_flags(self) -> list[str]:
        return flags(source=self.file, content=self._content)

    def activity(self, source: Source, shard: str | int) -> str:
        names = {"segmentation": self.name, "source": source.key}
        return paths.ACTIVITY.format(**names, shard=shard, shards=source.shards)

    def outputs(self, sources: Iterable[Source]) -> Iterator[str]:
        yield self.copy
        yield from (self.activity(each, n + 1) for each in sources for n in range(each.shards))


def plan_segmentation(config: Config, pins: HubPins, revision: str) -> Segmentation | None:
    """It runs where the first model does."""
    address, first = config.diarization.segmentation, next(iter(config.models.values()))
    return Segmentation(address, pins, revision, first.train) if address else None
