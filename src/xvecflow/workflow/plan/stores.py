"""The costly results: speech regions, features, egs and trainings.

Each is named by a hash of all that it depends on, so models whose settings agree share it.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from xvecflow.config.augment import AugmentSettings
from xvecflow.config.egs import EgsSettings
from xvecflow.config.features import FeatureSettings, VadSettings
from xvecflow.config.training import CpuPrecision, Device, TrainSettings
from xvecflow.corpus.selection import CopyChoice, Selection
from xvecflow.formats.digests import digest
from xvecflow.models.spec import NetworkSpec
from xvecflow.training.job import DevList, TeacherFiles
from xvecflow.workflow import paths
from xvecflow.workflow.jobs.step import flags
from xvecflow.workflow.plan.encoders import PublishedEncoder
from xvecflow.workflow.plan.imports import InitialWeights
from xvecflow.workflow.plan.sources import Marks, Source

# Loading an encoder takes as long as a GPU needs for hours of speech.
_SHARDS_PER_ENCODING = 8


@dataclass(frozen=True)
class Detection:
    """A source's speech regions, found once for all front ends and augmented copies."""

    source: Source
    by: Marks | VadSettings
    sample_rate: int
    revision: str

    @cached_property
    def name(self) -> str:
        if isinstance(self.by, Marks):
            return f"marks-{digest(self.source.key, self.by.key, self.revision)}"
        key = digest(self.source.key, self.by.changed(), self.sample_rate, self.revision)
        return f"{self.by.kind}-{key}"

    def shard(self, number: str | int) -> str:
        return paths.DETECTED.format(detection=self.name, shard=number, shards=self.source.shards)

    @property
    def shards(self) -> list[str]:
        return paths.shard_files(paths.DETECTED, self.source.shards, detection=self.name)

    def flags(self, shard: str) -> list[str]:
        if isinstance(self.by, Marks):
            return flags(marks=self.by.file, marks_key=self.by.key)
        return flags(vad=self.by, sample_rate=self.sample_rate) + _degrading_flags(
            self.source, shard
        )


def _degrading_flags(source: Source, shard: str) -> list[str]:
    return flags(degradation=source.degradation, clean_speech=source.clean_speech(shard))


def plan_detection(source: Source, features: FeatureSettings, revision: str) -> Detection | None:
    """Return None if no job is needed: the energy VAD runs as part of the front end."""
    vad = features.vad
    if source.marks:
        return Detection(source, source.marks, features.sample_rate, revision)
    if vad.enabled and vad.kind != "energy":
        own = VadSettings(kind=vad.kind, probability=vad.probability)
        return Detection(source, own, features.sample_rate, revision)
    return None


@dataclass(frozen=True)
class Store:
    """A source's clean features."""

    source: Source
    features: FeatureSettings
    encoding: str
    min_speech_frames: int
    revision: str
    detection: Detection | None = None

    @cached_property
    def name(self) -> str:
        found = [self.detection.name] if self.detection else []
        key = digest(
            self.source.key, self.features.changed(), self.min_speech_frames, self.revision, *found
        )
        return f"{self.features.kind}{self.features.dim}-{self.encoding}-{key}"

    @property
    def shards(self) -> list[str]:
        return paths.shard_files(paths.CLEAN_SHARD, self.source.shards, store=self.name)

    @property
    def waits_for_speech(self) -> bool:
        return bool(self.detection or self.source.cut_by)

    def speech(self, shard: str) -> list[str]:
        """Return the file of a shard's speech regions, if a job detects them."""
        return [self.detection.shard(shard)] if self.detection else []

    def speech_flags(self, shard: str) -> list[str]:
        return flags(speech=self.detection and self.detection.shard(shard))

    def locating_flags(self, shard: str) -> list[str]:
        return flags(features=self.features) + self.speech_flags(shard)

    def xvector_shards(self, model: str) -> list[str]:
        return self.files(paths.XVECTOR_SHARD, model)

    def files(self, pattern: str, model: str) -> list[str]:
        """Fill in a pattern for each shard."""
        return paths.shard_files(pattern, self.source.shards, model=model, store=self.name)

    def flags(self, shard: str) -> list[str]:
        return (
            flags(
                source=self.source.key,
                features=self.features,
                encoding=self.encoding,
                min_speech_frames=self.min_speech_frames,
                shard=shard,
                shards=self.source.shards,
            )
            + _degrading_flags(self.source, shard)
            + self.speech_flags(shard)
        )


@dataclass(frozen=True)
class Measurement:
    """The quality measures of a store's audio. Front ends of one sample rate share them."""

    store: Store
    revision: str

    @cached_property
    def name(self) -> str:
        marks = self.store.source.marks
        rate = self.store.features.sample_rate
        return digest(self.store.source.key, marks and marks.key, rate, self.revision)

    @property
    def shards(self) -> list[str]:
        return paths.shard_files(paths.QUALITY, self.store.source.shards, measurement=self.name)

    def marks(self, shard: str) -> list[str]:
        return self.store.speech(shard) if self.store.source.marks else []

    def flags(self, shard: str) -> list[str]:
        return flags(
            sample_rate=self.store.features.sample_rate,
            marks=next(iter(self.marks(shard)), None),
        ) + _degrading_flags(self.store.source, shard)


@dataclass(frozen=True)
class AugmentedStore:
    """The features of a source's augmented copies."""

    clean: Store
    augment: AugmentSettings
    clips: dict[str, str]
    """The fingerprint of each folder of clips, by setting, so that moving one reruns nothing."""
    excluded: list[str]
    """The source's speakers who are kept out of training, and so out of babble too."""
    revision: str

    @cached_property
    def name(self) -> str:
        settings = self.augment.changed("noise", "music", "babble", "rirs")
        key = digest(self.clean.name, settings, self.clips, self.excluded, self.revision)
        return f"{self.clean.features.kind}{self.clean.features.dim}-augmented-{key}"

    @property
    def shards(self) -> list[str]:
        return paths.shard_files(
            paths.AUGMENTED_SHARD, self.clean.source.shards, augmented=self.name
        )

    @property
    def clip_tables(self) -> list[str]:
        return [paths.CLIPS.format(clips=key) for key in self.clips.values()]

    def flags(self, shard: str) -> list[str]:
        return flags(
            features=self.clean.features,
            augment=self.augment,
            shard=shard,
            excluded=Selection(exclude_speakers=tuple(self.excluded)),
        ) + self.clean.speech_flags(shard)


@dataclass(frozen=True)
class EncodedStore:
    """A frozen encoder's outputs for a source's clean waveforms, or for their copies."""

    waveforms: Store | AugmentedStore
    published: PublishedEncoder
    device: Device
    cpu_precision: CpuPrecision
    revision: str

    @cached_property
    def key(self) -> str:
        # The default is left out, as in every key.
        precision = [] if self.cpu_precision == "float32" else [self.cpu_precision]
        encoder = self.published.encoder.changed()
        return digest(self.waveforms.name, encoder, self.revision, *precision)

    @cached_property
    def name(self) -> str:
        encoder, key = self.published.encoder, digest(self.key, len(self.waveforms.shards))
        return f"{encoder.model_type}-{encoder.width}-encoded-{key}"

    @property
    def shards(self) -> list[str]:
        count = math.ceil(len(self.waveforms.shards) / _SHARDS_PER_ENCODING)
        return paths.shard_files(paths.ENCODED_SHARD, count, encoded=self.name)

    def inputs(self, shard: str) -> list[str]:
        return self.waveforms.shards[int(shard) - 1 :: len(self.shards)]

    @property
    def flags(self) -> list[str]:
        published = self.published
        return flags(
            encoder=published.encoder,
            source=published.folder,
            device=self.device,
            cpu_precision=self.cpu_precision,
        )


@dataclass(frozen=True)
class Copies:
    """Augmented copies whose x-vectors are extracted. Uses that agree share them."""

    augmented: AugmentedStore
    choice: CopyChoice
    clean_shards: list[str]
    """The shards that say which utterances are kept, if the data is only part of a source."""

    @cached_property
    def name(self) -> str:
        return f"{self.augmented.name}-{digest(self.choice.changed())}"

    def xvector_shards(self, model: str) -> list[str]:
        count = len(self.augmented.shards)
        return paths.shard_files(paths.XVECTOR_SHARD, count, model=model, store=self.name)

    @property
    def flags(self) -> list[str]:
        return flags(copies=self.choice, clean=self.clean_shards)


@dataclass(frozen=True)
class Teaching:
    """A model's x-vectors from which a student learns, or by which a dataset is clustered."""

    teacher: str
    layer: str
    stores: list[Store]
    copies: list[Copies]
    extractor: str
    """A hash of the teacher's weights, and of how they are run."""

    @property
    def key(self) -> str:
        names = [each.name for each in self.stores] + [each.name for each in self.copies]
        return digest(self.extractor, self.layer, names)

    @property
    def files(self) -> TeacherFiles:
        clean = [path for each in self.stores for path in each.xvector_shards(self.teacher)]
        at_speeds = [path for each in self.copies for path in each.xvector_shards(self.teacher)]
        return TeacherFiles(name=self.teacher, layer=self.layer, shards=(*clean, *at_speeds))


@dataclass(frozen=True)
class Egs:
    """The archives of training examples."""

    data: Selection
    clean: list[Store]
    augmented: list[AugmentedStore]
    settings: EgsSettings
    revision: str
    unlabelled: bool = False
    """Whether utterances with no speaker are taken. That changes nothing where there are none."""
    encoded: tuple[EncodedStore, ...] = ()
    """If given, what is trained on in place of each clean store and then each augmented one."""

    @cached_property
    def key(self) -> str:
        """A hash of the examples, which does not depend on the number of shards."""
        stores = [store.name for store in self.clean] + [store.name for store in self.augmented]
        stores += [store.key for store in self.encoded]
        return digest(self.data.changed(), stores, self.settings.changed("packed"), self.revision)

    @cached_property
    def name(self) -> str:
        key = digest(self.key, [store.source.shards for store in self.clean])
        return f"{self.settings.min_frames}to{self.settings.max_frames}-{key}"

    @property
    def dim(self) -> int:
        return (
            self.encoded[0].published.encoder.width if self.encoded else self.clean[0].features.dim
        )

    @property
    def folder(self) -> str:
        return paths.EGS.format(egs=self.name)

    @property
    def packed_folders(self) -> list[str]:
        count = max(store.source.shards for store in self.clean)
        return paths.shard_files(paths.PACKED, count, egs=self.name)

    @property
    def shards(self) -> list[str]:
        """The feature shards, in the order in which the archives number them."""
        return self.clean_shards + self.augmented_shards

    @property
    def clean_shards(self) -> list[str]:
        return [
            shard
            for store in self.encoded[: len(self.clean)] or self.clean
            for shard in store.shards
        ]

    @property
    def augmented_shards(self) -> list[str]:
        return [
            shard
            for store in self.encoded[len(self.clean) :] or self.augmented
            for shard in store.shards
        ]

    @property
    def flags(self) -> list[str]:
        return flags(data=self.data, egs=self.settings, unlabelled=self.unlabelled or None)


@dataclass(frozen=True)
class Training:
    """One training of a network. Models whose settings agree share it."""

    model: str
    """The first model to ask for this training."""
    egs: Egs
    packed: bool
    spec: NetworkSpec
    settings: TrainSettings
    revision: str
    init: InitialWeights | None = None
    dev: DevList | None = None
    """The list whose EER is logged. It is in neither the name nor the inputs: see open_gate."""
    teaching: Teaching | None = None

    @cached_property
    def name(self) -> str:
        start = [each.key for each in (self.init, self.teaching) if each]
        return digest(
            self.egs.key,
            self.spec.canonical(),
            self.settings.cache_key_fields(),
            self.revision,
            *start,
        )

    @property
    def as_initial_weights(self) -> InitialWeights:
        folder, features = paths.model_folder(self.finished), self.egs.clean[0].features
        return InitialWeights(self.name, folder, features, self.spec, self.finished)

    @property
    def earlier_trainings(self) -> list[str]:
        return [self.init.finished] if self.init and self.init.finished else []

    @property
    def packed_folders(self) -> list[str]:
        return self.egs.packed_folders if self.packed else []

    @property
    def finished(self) -> str:
        return paths.TRAINED.format(training=self.name)

    @property
    def is_finished(self) -> bool:
        return Path(self.finished).exists() and Path(paths.GATE.format(training=self.name)).exists()

    @property
    def flags(self) -> list[str]:
        return flags(
            key=self.name,
            name=self.model,
            **self.spec.training_flags(),
            features=self.egs.clean[0].features,
            train=self.settings,
            packed=self.packed_folders,
            dev=self.dev,
            teacher=self.teaching and self.teaching.files,
            init=self.init and self.init.folder,
            init_key=self.init.key if self.init and not self.init.finished else None,
        )
