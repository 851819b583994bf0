"""The whole config, after the preset and the shorthands have been filled in."""

import re
from typing import Annotated, Literal

from pydantic import (
    BeforeValidator,
    Field,
    JsonValue,
    StringConstraints,
    ValidationInfo,
    field_validator,
)

from xvecflow.config.augment import AugmentSettings
from xvecflow.config.backends import BackendSettings, CalibrationSettings, FusionSettings
from xvecflow.config.base import Names, Settings
from xvecflow.config.conditions import ConditionSettings
from xvecflow.config.datasets import DatasetSettings, TrialSettings
from xvecflow.config.diarization import DiarizationSettings
from xvecflow.config.egs import EgsSettings
from xvecflow.config.features import FeatureSettings
from xvecflow.config.training import Precision, TrainSettings

# These names become folders and Snakemake wildcards.
Name = Annotated[str, StringConstraints(pattern=r"^\w[\w.+-]*$", max_length=100)]
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,17})(\.[0-9]*)?([eE][-+]?[0-9]{1,2})?")
Fusion = Annotated[
    FusionSettings,
    BeforeValidator(
        lambda value: {"systems": value} if isinstance(value, list | str) else value,
        json_schema_input_type=FusionSettings | list[str],
    ),
]


class ClusterSettings(Settings):
    """Where jobs go under `--profile profiles/slurm`."""

    cpu_partition: str = Field("cpu", min_length=1)
    """Partition for the jobs that need no GPU."""
    gpu_partition: str = Field("gpu", min_length=1)
    """Partition for training and extraction, unless `train.device` is `cpu`."""
    account: str | None = Field(None, min_length=1)
    """The Slurm account to charge."""
    ranks_per_node: int = Field(8, ge=1)
    """The maximum number of training ranks on one node, normally its number of GPUs."""
    training_cores: int = Field(4, ge=1)
    """Cores on each node for training without a GPU."""
    max_hours: float = Field(48.0, gt=0)
    """The longest time limit that a job requests. Longer training resumes when it is retried."""
    max_memory_gb: float = Field(128.0, gt=0)
    """The most memory that a job requests, in GB."""


def _string_means(key: str, group: type[Settings]) -> BeforeValidator:
    def expand(value: object) -> object:
        return {key: value} if isinstance(value, str) else value

    return BeforeValidator(expand, json_schema_input_type=group | str)


def _with_numbers(value: object) -> object:
    """YAML reads 1e-3 as text, and Snakemake's --config does so for every nested number."""
    if isinstance(value, dict):
        return {key: _with_numbers(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_with_numbers(each) for each in value]
    if isinstance(value, str) and (found := _NUMBER.fullmatch(value)):
        return float(value) if any(found.groups()) else int(value)
    return value


def _not_a_list(value: object) -> object:
    if isinstance(value, list | str):
        raise ValueError(
            "holds only settings such as 'snr'. Name the conditions on a trial list, as in "
            "'trials: {test: {list: trials.txt, conditions: [noise]}}'"
        )
    return value


Dataset = Annotated[DatasetSettings, _string_means("path", DatasetSettings)]
Trials = Annotated[TrialSettings, _string_means("list", TrialSettings)]


class Recipe(Settings):
    """Settings that apply to all models at the top level, or to one model under its name."""

    network: str = Field("tdnn", min_length=1)
    """A built-in name, the path of an xconfig file, or a torch module as `my_net.py:MyNet` or
    `package.module:Class`."""
    network_args: Annotated[dict[str, JsonValue], BeforeValidator(_with_numbers)] = Field(
        default_factory=dict
    )
    """Arguments for a torch module's class, after the feature dimension. A numeric string is
    passed as a number. A model with its own `network` does not inherit these."""
    extract: Names = Field(("auto",), min_length=1)
    """Layer names, `auto` (an xconfig's first affine layer after pooling, or what a torch module
    returns), or the path of a Kaldi `extract.config`."""
    extract_precision: Precision = "float32"
    """`bfloat16` is meant for a GPU. `int8` is for a CPU with VNNI, and for a TDNN, `campplus`,
    `wespeaker-resnet`, `wespeaker-ecapa` or `speechbrain-ecapa`. Both are slightly less exact."""
    features: FeatureSettings = FeatureSettings()
    augment: AugmentSettings = AugmentSettings()
    egs: EgsSettings = EgsSettings()
    train: TrainSettings = TrainSettings()


class ModelSettings(Recipe):
    """A network to train or import. Also takes `network`, `network_args`, `extract`,
    `extract_precision`, `features`, `augment`, `egs` and `train`, which override those at the top
    level key by key."""

    imported: str | None = Field(None, alias="import", min_length=1)
    """Use this trained model instead of training one: a published model (a path or
    `hf://owner/name[@revision]`), a Kaldi model, or an xvecflow model or system. It keeps its own
    network, features and layer. If it has a back end, that is called `imported`."""
    data: Names = ("train",)
    """Datasets to train on. Speakers of the same name are one speaker. For an imported model they
    train only the back ends, and it has no data if this is `[]` or there is no dataset `train`."""
    init: str | None = Field(None, min_length=1)
    """Start from these weights: another model's name, or whatever `import` takes. `network` and
    `features` then come from there."""
    trust_code: bool = False
    """Run the Python code that comes with the folder named by `import` or `init`."""

    @property
    def teacher(self) -> str | None:
        """The model that teaches it. A top-level `train.teacher` does not apply to an import."""
        return None if self.imported else self.train.teacher

    @field_validator("data")
    @classmethod
    def _has_data(cls, data: tuple[str, ...], info: ValidationInfo) -> tuple[str, ...]:
        if not data and not info.data.get("imported"):
            raise ValueError("should not be empty")
        return data


class Config(Recipe):
    """An xvecflow config."""

    preset: Literal["auto", "small", "full", "kaldi", "demo"] = "auto"
    """The defaults to start from: `small`, `full`, `kaldi` or `demo`. `auto` is `full` with a
    GPU and `small` without."""
    datasets: dict[Name, Dataset] = Field(default_factory=dict)
    trials: dict[Name, Trials] = Field(default_factory=dict)
    conditions: Annotated[ConditionSettings, BeforeValidator(_not_a_list)] = ConditionSettings()
    models: dict[Name, ModelSettings] = Field(default_factory=dict)
    backends: dict[Name, BackendSettings] = Field(default_factory=dict)
    calibration: CalibrationSettings = CalibrationSettings()
    fusions: dict[Name, Fusion] = Field(default_factory=dict)
    diarization: DiarizationSettings = DiarizationSettings()
    cluster: ClusterSettings = ClusterSettings()
    metadata: Names = ()
    """Tables with a column `speaker` and others such as sex or language, by which the
    [errors are broken down](../docs/analysis.md#metadata)."""
    corpora: dict[Name, str] = Field(default_factory=dict)
    """Corpus folders by name. Other paths can refer to them as `$name/...`."""
    watch_audio: bool = True
    """With `false`, audio is listed once, and again only when a file that lists it changes."""
    check_disk: bool = True
    """With `false`, a run starts even if its results seem not to fit on the disk."""
    allow_commands: bool = False
    """Run the commands in any dataset's `wav.scp`."""
    balanced_trials: bool = True
    """Whether a trial list that is made has as many non-targets as targets. With `false`, as in
    every preset, it takes all the non-targets that fit in 20,000 trials."""
    min_speech_frames: int = Field(15, ge=1)
    """Audio with fewer speech frames is skipped."""
    max_skipped: float = Field(0.2, ge=0, le=1)
    """The run stops, before training, if a larger share of a dataset is skipped."""
    shards: int | None = Field(None, ge=1, le=256)
    """Jobs per dataset and stage. By default one per 5,000 utterances, from 2 to 64."""
    rerun_on_code_change: bool = False
    """For people who edit the library: rerun a stage when any code that it imports changes."""

    @property
    def clustered_datasets(self) -> set[str]:
        """The names of the datasets with speakers from clustering, also by way of `from`."""

        def is_clustered(dataset: DatasetSettings) -> bool:
            parents = (self.datasets[name] for name in dataset.parents)
            return bool(dataset.speakers) or any(map(is_clustered, parents))

        return {name for name, each in self.datasets.items() if is_clustered(each)}

    @property
    def training_datasets(self) -> set[str]:
        """The names of the datasets on which a network or a back end is trained."""
        of_models = {name for model in self.models.values() for name in model.data}
        return of_models | {name for backend in self.backends.values() for name in backend.data}
