"""Settings of datasets and trial lists."""

import math
import re
from pathlib import PurePosixPath
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    BeforeValidator,
    Field,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    field_validator,
    model_validator,
)

from xvecflow.config.base import Names, Settings
from xvecflow.config.conditions import Conditions

FROM_REFERENCE = "reference"
Part = Literal["train", "dev", "test"]
Parts = Part | Annotated[tuple[Part, ...], Field(min_length=1)]
TimeUnit = Literal["seconds", "milliseconds", "samples"]
SideName = Literal["enroll", "test"]
Channel = Annotated[int, Field(ge=1)] | Literal["each", "mix"]


class DownloadSettings(Settings):
    """A tar archive of `speaker/.../file` audio, fetched once into `results/downloads/`."""

    url: str
    """The archive's URL, starting with `https://` or `http://`."""
    checksum: str
    """The publisher's checksum, as `md5:...` or `sha256:...`."""
    folder: str = ""
    """The folder in the archive that holds the speakers."""
    hours: float | None = Field(None, gt=0, le=1e7)
    """Approximate hours of audio, used to size jobs and disk space before the download."""

    @field_validator("url")
    @classmethod
    def _is_on_the_web(cls, url: str) -> str:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError("should start with https:// or http://. For a folder, use 'path'")
        if parts.username or not re.fullmatch(r"[!-~]+", url):
            raise ValueError("should have no password, and %-escapes for spaces and accents")
        return url

    @field_validator("checksum")
    @classmethod
    def _names_its_algorithm(cls, checksum: str) -> str:
        if not re.fullmatch(r"md5:[0-9a-f]{32}|sha256:[0-9a-f]{64}", checksum.lower()):
            raise ValueError("should be 'md5:' and 32 hexadecimal digits, or 'sha256:' and 64")
        return checksum.lower()

    @field_validator("folder")
    @classmethod
    def _is_inside(cls, folder: str) -> str:
        if folder.startswith("/") or ".." in PurePosixPath(folder).parts:
            raise ValueError("should start inside the archive, with no leading / and no '..'")
        return folder


class SynthesisSettings(Settings):
    """A corpus of synthetic voices, for trying the workflow with no download."""

    speakers: int = Field(30, ge=1, le=100_000)
    """Number of voices."""
    sessions: int = Field(4, ge=1, le=1000)
    """Sessions per voice. Each has its own channel, noise and slight variation of the voice."""
    utterances: int = Field(2, ge=1, le=1000)
    """Recordings in each session."""
    seconds: float = Field(3.0, ge=0.5, le=600)
    """Mean length of a recording. Lengths vary by a fifth either way."""
    first_speaker: int = Field(0, ge=0, le=10**9)
    """Index of the first voice. Datasets with disjoint ranges have disjoint speakers."""
    seed: int = Field(0, ge=0)
    """Random seed. It is combined with the numbers of the voice, session and recording."""
    conversations: int = Field(0, ge=0, le=100_000)
    """Make this many conversations instead, with a `reference.rttm`. Each has 2 to 4 of the
    voices, who take `utterances` turns each."""

    @model_validator(mode="after")
    def _someone_to_talk_to(self) -> Self:
        if self.conversations and self.speakers < 2:
            raise ValueError("'conversations' need 2 or more 'speakers'")
        return self


def _count_or_file(value: object) -> object:
    if isinstance(value, str) and value.isdecimal():
        value = int(value)
    is_count = type(value) is int and value >= 1
    if not (value is None or is_count or (isinstance(value, str) and value)):
        raise ValueError(f"should be a number from 1, a file of counts, or '{FROM_REFERENCE}'")
    return value


class RttmSettings(Settings):
    """Diarize a dataset's recordings and write RTTM files. `true` is short for `{}`."""

    reference: str | None = Field(None, min_length=1)
    """The reference RTTM file for DER, or a folder of them. By default `reference.rttm` in the
    dataset's folder."""
    uem: str | None = Field(None, min_length=1)
    """A UEM file of the regions to score, or a folder of them. By default the one named like
    the reference, or those in the reference's folder if it is one."""
    speakers: Annotated[int | str | None, BeforeValidator(_count_or_file)] = None
    """The number of speakers per recording: a number, a file of `recording number` lines, or
    `reference`. By default it is estimated."""
    min_speakers: int | None = Field(None, ge=1)
    """Lower bound on the estimated number of speakers."""
    max_speakers: int | None = Field(None, ge=1)
    """Upper bound on the estimated number of speakers."""
    threshold: float | None = None
    """Stop merging clusters below this score. It replaces the tuned threshold."""
    collar: float = Field(0.25, ge=0, le=60)
    """Seconds that are not scored on each side of every boundary in the reference."""
    score_overlap: bool = True
    """Include overlapped speech in DER."""
    definition: Literal["pyannote", "md-eval"] = "pyannote"
    """The definition of DER. Without a UEM, NIST's `md-eval` scores only from the first reference
    turn to the last, and it matches speakers before it removes collars and overlap."""

    @model_validator(mode="after")
    def _one_way_to_stop(self) -> Self:
        if self.speakers is not None and self.threshold is not None:
            raise ValueError("give 'speakers' or 'threshold', not both")
        if self.speakers is not None and (self.min_speakers or self.max_speakers):
            raise ValueError("give 'speakers', or bounds on their number, not both")
        if (self.min_speakers or 1) > (self.max_speakers or math.inf):
            raise ValueError("'min_speakers' is above 'max_speakers'; lower it")
        return self


def _one_message_for_channel(value: object, validate: ValidatorFunctionWrapHandler) -> object:
    try:
        return validate(value)
    except ValidationError:
        raise ValueError(f"should be a number from 1, 'each' or 'mix', not {value!r:.60}") from None


def check_speaker_place(value: object) -> object:
    if isinstance(value, str) and value.isdecimal():
        value = int(value)
    is_depth = type(value) is int and 1 <= value <= 100
    is_pattern = isinstance(value, str) and value.count("{speaker}") == 1 >= value.count(
        "{session}"
    )
    if not (value is None or is_depth or is_pattern):
        raise ValueError(
            "should be the depth of the speakers' folders, from 1, or a pattern in quotes that "
            "has {speaker} once, such as '*_{speaker}_*'"
        )
    return value


def _one_message_for_parts(value: object, validate: ValidatorFunctionWrapHandler) -> object:
    try:
        return validate(value)
    except ValidationError:
        raise ValueError(
            f"should be 'train', 'dev' or 'test', or a list of them, not {value!r:.60}"
        ) from None


def _true_means_defaults(value: object) -> object:
    return ({} if value else None) if isinstance(value, bool) else value


def _sides(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("name the sides to diarize: [test], [enroll] or [enroll, test]")
    return [value] if isinstance(value, str) else value or []


class ClusterLabels(Settings):
    """Take a dataset's speakers from [clustering](../docs/audit.md#in-the-workflow), in place of
    any labels that it has."""

    cluster: str = Field(min_length=1)
    """The model of the config whose x-vectors are clustered."""
    count: int | None = Field(None, ge=1)
    """The number of speakers. By default it is estimated."""
    threshold: float | None = Field(None, ge=-1, le=1)
    """Instead of `count`: stop merging clusters below this mean cosine."""

    @model_validator(mode="after")
    def _one_way_to_stop(self) -> Self:
        if self.count is not None and self.threshold is not None:
            raise ValueError("give 'count' or 'threshold', not both")
        return self


class DatasetSettings(Settings):
    """A set of utterances. A plain string is short for `{path: ...}`."""

    path: str | None = Field(None, min_length=1)
    """A folder of `speaker/.../file` audio, a Kaldi data directory, a CSV or TSV table, or a
    [manifest](../docs/data.md#other-toolkits-manifests) of NeMo, SpeechBrain or lhotse.
    A corpus as distributed ends in a [subset](../docs/recipes.md), such as `#voxceleb2-dev`."""
    parents: Names = Field((), alias="from")
    """Instead of `path`: other datasets to join. Their features are shared."""
    synthetic: SynthesisSettings | None = None
    """Instead of `path`: synthetic voices."""
    download: DownloadSettings | None = None
    """Instead of `path`: an archive to download."""
    exclude_speakers: str | None = None
    """A file of speakers to leave out, one a line."""
    exclude: str | None = Field(None, min_length=1)
    """A file of [utterances to leave out](../docs/audit.md#leaving-recordings-out), one a line, or
    the table that `xvecflow audit` writes."""
    longest: int | None = Field(None, ge=1)
    """Keep only this many of the longest utterances."""
    part: Annotated[Parts | None, WrapValidator(_one_message_for_parts)] = None
    """Keep one part of a split by speaker, about 80, 10 and 10 percent, or a list of parts."""
    speaker_from: Annotated[int | str | None, BeforeValidator(check_speaker_place)] = None
    """The [speaker's place in each path](../docs/data.md#speakers-in-paths): the depth of the
    speakers' folders, or a pattern such as `'*_{speaker}_*'`. By default the first folder."""
    speakers: ClusterLabels | None = None
    data_root: str | None = Field(None, min_length=1)
    """The folder where the relative paths of a table or manifest start. SpeechBrain's
    `$data_root` and `{data_root}` stand for it."""
    time_unit: TimeUnit | None = None
    """The [unit of a table's times](../docs/data.md#times): `seconds`, `milliseconds` or
    `samples`. By default seconds, unless the header or the audio shows otherwise."""
    channel: Annotated[Channel | None, WrapValidator(_one_message_for_channel)] = None
    """The [channel](../docs/data.md#channels) to read, counted from 1; `each` for an utterance per
    channel; or `mix`. By default the sides that trial lists name are read, or else the mix."""
    speech: str | None = Field(None, min_length=1)
    """An RTTM or a Kaldi `segments` file that marks the speech, instead of VAD."""
    allow_commands: bool = False
    """Run the commands in this dataset's `wav.scp`, table or lhotse recordings."""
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
        for key in ("exclude", "speakers"):
            if self.parents and getattr(self, key):
                raise ValueError(f"'{key}' does not go with 'from'; set it on the datasets named")
        if (self.data_root or self.time_unit) and not self.path:
            raise ValueError("'data_root' and 'time_unit' go only with 'path'")
        if self.speaker_from and not (self.path or self.download):
            raise ValueError("'speaker_from' goes only with 'path' or 'download'")
        return self


def _name_or_false(value: object) -> object:
    if value is not False and not isinstance(value, str | None):
        raise ValueError("should be the name of one trial list, or false")
    return value


class TrialSettings(Settings):
    """A list of pairs to score. A plain string is short for `{list: ...}`."""

    file: str | None = Field(None, alias="list", min_length=1)
    """A list in VoxCeleb or Kaldi form. Without one, a list is made: within one
    dataset, or against a test dataset that is diarized and has a reference."""
    enroll: str | None = None
    """Dataset of the enrollment side. By default that of the test side."""
    test: str | None = None
    """Dataset of the test side. By default `enroll`, or else the one named like this list."""
    enrollments: str | None = None
    """A file of `model utterance...` lines, for multi-utterance enrollment."""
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
    and the model enrolled on the speaker of that segment."""
    stop: Literal["candidates", "threshold"] = "candidates"
    """How a diarized side is scored. `candidates` tries every cluster at every number of speakers.
    `threshold` stops clustering at the score that gives the lowest EER on `tune_on`."""
    conditions: Conditions = ()
    """Score the list again with a [degraded test side](../docs/conditions.md): any of `noise`,
    `rooms`, `telephone`, `microphone` and `short`."""

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        if self.file is None and (self.enrollments or self.assist):
            raise ValueError("a list can be made only within one dataset; add 'list: FILE'")
        if self.enrollments and self.assist:
            raise ValueError("give 'enrollments' or 'assist', not both")
        if self.stop == "threshold" and not self.diarized:
            raise ValueError("'stop' does nothing without 'diarize'; add that, or remove it")
        if self.conditions and self.diarized:
            raise ValueError("'conditions' do not go with 'diarize' or 'assist'; remove one")
        return self

    @property
    def diarized(self) -> frozenset[str]:
        return frozenset([*self.diarize, *(["enroll"] if self.assist else [])])

    def sides(self, name: str) -> tuple[str, str]:
        """Return the enrollment and test datasets of the list called `name`."""
        test = self.test or self.enroll or name
        return self.enroll or test, test
