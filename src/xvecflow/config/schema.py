"""The whole config, as it stands once the preset and the shorthands are filled in."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, StringConstraints, ValidationInfo, field_validator

from xvecflow.config.augment import AugmentSettings
from xvecflow.config.backends import BackendSettings
from xvecflow.config.base import Names, Settings
from xvecflow.config.calibration import CalibrationSettings, FusionSettings
from xvecflow.config.cluster import ClusterSettings
from xvecflow.config.datasets import DatasetSettings, TrialSettings
from xvecflow.config.diarization import DiarizationSettings
from xvecflow.config.egs import EgsSettings
from xvecflow.config.features import FeatureSettings
from xvecflow.config.training import Precision, TrainSettings

# These names become folders and Snakemake wildcards.
Name = Annotated[str, StringConstraints(pattern=r"^\w[\w.+-]*$", max_length=100)]


def _string_means(key: str, group: type[Settings]) -> BeforeValidator:
    def expand(value: object) -> object:
        return {key: value} if isinstance(value, str) else value

    return BeforeValidator(expand, json_schema_input_type=group | str)


Dataset = Annotated[DatasetSettings, _string_means("path", DatasetSettings)]
Trials = Annotated[TrialSettings, _string_means("list", TrialSettings)]
Fusion = Annotated[
    FusionSettings,
    BeforeValidator(
        lambda value: {"systems": value} if isinstance(value, list | str) else value,
        json_schema_input_type=FusionSettings | list[str],
    ),
]


class Recipe(Settings):
    """What may be set for all models at the top of the config, and for one under its name."""

    network: str = Field("tdnn", min_length=1)
    """A name in `config/networks/`, or the path of an xconfig file."""
    extract: Names = Field(("auto",), min_length=1)
    """Layer names, `auto` (the first affine layer after pooling), or the path of a Kaldi
    `extract.config`."""
    extract_precision: Precision = "float32"
    """`int8` extracts a TDNN's x-vectors a little less exactly, on a CPU: faster if it has VNNI."""
    features: FeatureSettings = FeatureSettings()
    augment: AugmentSettings = AugmentSettings()
    egs: EgsSettings = EgsSettings()
    train: TrainSettings = TrainSettings()


class ModelSettings(Recipe):
    """A network to train or import. Also takes `network`, `extract`, `extract_precision`,
    `features`, `augment`, `egs` and `train`, which override those at the top level key by key."""

    imported: str | None = Field(None, alias="import", min_length=1)
    """Train nothing, and take the model in this folder: Kaldi's, or a model or system of ours. It
    keeps its own network, features and layer, and its back end is called `imported`."""
    data: Names = ("train",)
    """Datasets to train on. Speakers of the same name are one speaker. An imported model trains
    only back ends on them, and has none with `[]` or where there is no dataset `train`."""
    init: str | None = Field(None, min_length=1)
    """Start from these weights: another model's name, or a folder such as `import` takes. `network`
    and `features` then come from there."""

    @field_validator("data")
    @classmethod
    def _has_data(cls, data: tuple[str, ...], info: ValidationInfo) -> tuple[str, ...]:
        if not data and not info.data.get("imported"):
            raise ValueError("should hold something")
        return data


class Config(Recipe):
    """An xvecflow config."""

    preset: Literal["auto", "small", "full", "kaldi", "demo"] = "auto"
    """The defaults to start from: `small`, `full`, `kaldi` or `demo`. `auto` is `full` with a
    GPU and `small` without."""
    datasets: dict[Name, Dataset] = Field(default_factory=dict)
    trials: dict[Name, Trials] = Field(default_factory=dict)
    models: dict[Name, ModelSettings] = Field(default_factory=dict)
    backends: dict[Name, BackendSettings] = Field(default_factory=dict)
    calibration: CalibrationSettings = CalibrationSettings()
    fusions: dict[Name, Fusion] = Field(default_factory=dict)
    diarization: DiarizationSettings = DiarizationSettings()
    cluster: ClusterSettings = ClusterSettings()
    corpora: dict[Name, str] = Field(default_factory=dict)
    """Folders, by the names under which paths refer to them as `$name/...`."""
    watch_audio: bool = True
    """With `false`, audio is listed once, and again only when a file that lists it changes."""
    check_disk: bool = True
    """With `false`, a run starts even if its results seem not to fit on the disk."""
    allow_commands: bool = False
    """Run the commands in any dataset's `wav.scp`."""
    min_speech_frames: int = Field(15, ge=1)
    """Audio with fewer speech frames is skipped."""
    max_skipped: float = Field(0.2, ge=0, le=1)
    """The run stops, before training, if a larger share of a dataset is skipped."""
    shards: int | None = Field(None, ge=1, le=256)
    """Jobs per dataset and stage. By default one per 5,000 utterances, from 2 to 64."""
    rerun_on_code_change: bool = False
    """For people who edit the library: rerun a stage when any code that it imports changes."""

    @property
    def training_datasets(self) -> set[str]:
        """The names of all that a network or a back end learns from."""
        of_models = {name for model in self.models.values() for name in model.data}
        return of_models | {name for backend in self.backends.values() for name in backend.data}
