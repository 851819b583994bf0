"""Settings of datasets and trial lists."""

from typing import Annotated, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)

from xvecflow.config.base import Names, Settings
from xvecflow.config.download import DownloadSettings
from xvecflow.config.rttm import RttmSettings
from xvecflow.config.synthesis import SynthesisSettings

Part = Literal["train", "dev", "test"]
SideName = Literal["enroll", "test"]
Channel = Annotated[int, Field(ge=1)] | Literal["each", "mix"]


def _one_message_for_channel(value: object, validate: ValidatorFunctionWrapHandler) -> object:
    try:
        return validate(value)
    except ValidationError:
        raise ValueError(f"should be a number from 1, 'each' or 'mix', not {value!r:.60}") from None


def _true_means_defaults(value: object) -> object:
    return ({} if value else None) if isinstance(value, bool) else value


def _sides(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("name the sides to diarize: [test], [enroll] or [enroll, test]")
    return [value] if isinstance(value, str) else value or []


class DatasetSettings(Settings):
    """A set of utterances. A plain string is short for `{path: ...}`."""

    path: str | None = Field(None, min_length=1)
    """A folder of `speaker/.../file` audio, a Kaldi data directory, or a CSV or TSV table.
    A corpus as distributed ends in a [subset](../docs/recipes.md), such as `#voxceleb2-dev`."""
    parents: Names = Field((), alias="from")
    """Instead of `path`: other datasets to join. Their features are shared."""
    synthetic: SynthesisSettings | None = None
    """Instead of `path`: synthetic voices."""
    download: DownloadSettings | None = None
    """Instead of `path`: an archive to download."""
    exclude_speakers: str | None = None
    """A file of speakers to leave out, one a line."""
    longest: int | None = Field(None, ge=1)
    """Keep only this many of the longest utterances."""
    part: Part | None = None
    """Keep one part of a split by speaker, about 80, 10 and 10 percent."""
    channel: Annotated[Channel | None, WrapValidator(_one_message_for_channel)] = None
    """The [channel](../docs/data.md#channels) to read, counted from 1; `each` for an utterance per
    channel; or `mix`. By default the sides that trial lists name are read, or else the mix."""
    speech: str | None = Field(None, min_length=1)
    """An RTTM or a Kaldi `segments` file that marks the speech, in the place of any detector."""
    allow_commands: bool = False
    """Run the commands in this dataset's `wav.scp`."""
    diarize: Annotated[
        RttmSettings | None,
        BeforeValidator(_true_means_defaults, json_schema_input_type=RttmSettings | bool | None),
    ] = None

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if sum(map(bool, (self.path, self.parents, self.synthetic, self.download))) != 1:
            raise ValueError("give exactly one of 'path', 'from', 'download' and 'synthetic'")
        if self.parents and (self.part or self.channel or self.allow_commands):
            raise ValueError(
                "'part', 'channel' and 'allow_commands' do not go with 'from'; "
                "set them on the datasets that it names"
            )
        return self


def _name_or_false(value: object) -> object:
    if value is not False and not isinstance(value, str | None):
        raise ValueError("should be the name of one trial list, or false")
    return value


class TrialSettings(Settings):
    """A list of pairs to score. A plain string is short for `{list: ...}`."""

    file: str | None = Field(None, alias="list", min_length=1)
    """A list in VoxCeleb or Kaldi form. Without one, a balanced list is made: within one
    dataset, or against a test dataset that is diarized and has a reference."""
    enroll: str | None = None
    """Dataset of the enrollment side. By default that of the test side."""
    test: str | None = None
    """Dataset of the test side. By default `enroll`, or else the one named like this list."""
    enrollments: str | None = None
    """A file of `model utterance...` lines, for models of several utterances."""
    tune_on: Annotated[str | Literal[False] | None, BeforeValidator(_name_or_false)] = None
    """The labelled list on which this one's calibration and fusions are fitted, or `false` for
    none. By default `dev`, where there is one with labels."""
    diarize: Annotated[
        tuple[SideName, ...],
        BeforeValidator(_sides, json_schema_input_type=list[SideName] | SideName),
    ] = ()
    """The sides on which several people may speak: `[test]`, `[enroll]` or both."""
    assist: str | None = Field(None, min_length=1)
    """Instead of `enrollments`: a table of `model recording start end`. The recording is diarized,
    and the model enrolled on whoever speaks in that stretch."""
    stop: Literal["candidates", "threshold"] = "candidates"
    """With `candidates`, every cluster of every cut is tried. With `threshold`, clustering stops
    where it gives `tune_on` its lowest EER."""

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        if self.file is None and (self.enrollments or self.assist):
            raise ValueError("a list can be made only within one dataset; add 'list: FILE'")
        if self.enrollments and self.assist:
            raise ValueError("give 'enrollments' or 'assist', not both")
        if self.stop == "threshold" and not self.diarized:
            raise ValueError("'stop' does nothing without 'diarize'; add that, or remove it")
        return self

    @property
    def diarized(self) -> frozenset[str]:
        return frozenset([*self.diarize, *(["enroll"] if self.assist else [])])

    def sides(self, name: str) -> tuple[str, str]:
        """Return the enrollment and test datasets of the list called `name`."""
        test = self.test or self.enroll or name
        return self.enroll or test, test
