"""Datasets whose speakers are found by clustering, with a model of the same config."""

from dataclasses import dataclass, replace
from functools import cached_property

from xvecflow.config.datasets import ClusterLabels
from xvecflow.formats.digests import digest
from xvecflow.workflow import paths
from xvecflow.workflow.jobs.step import flags
from xvecflow.workflow.plan.sources import Source
from xvecflow.workflow.plan.stores import Teaching


@dataclass(frozen=True)
class Clustering:
    """A job that labels the utterances of `audio`, from the x-vectors that `teaching` names."""

    dataset: str
    audio: Source
    settings: ClusterLabels
    teaching: Teaching
    revision: str

    @cached_property
    def name(self) -> str:
        return digest(self.teaching.key, self.settings.changed("cluster"), self.revision)

    @property
    def labelled(self) -> Source:
        """The same audio with its new labels. Features hold labels, so it has its own."""
        labels = {"labels": paths.CLUSTERS.format(clustering=self.name)}
        facts = self.audio.facts.model_copy(update={"speakers": None, "unlabelled": None})
        settings = self.audio.settings.model_copy(update=labels)
        return replace(self.audio, key=self.name, settings=settings, facts=facts)

    @property
    def flags(self) -> list[str]:
        layer, tag = self.teaching.layer, self.name[:6]
        return flags(layer=layer, dataset=self.dataset, settings=self.settings, tag=tag)
