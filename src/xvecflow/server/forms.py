"""What each route takes and gives. These models make the OpenAPI description."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, get_origin

from fastapi import UploadFile
from pydantic import BaseModel, ConfigDict, Field

from xvecflow.errors import InputError, did_you_mean
from xvecflow.recognition.answers import DEFAULT_PRIOR, Identification, Verification
from xvecflow.server.settings import Limits

MOST_CANDIDATES = 1000
_MOST_PROBLEMS = 3


class _Form(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)


class AudioForm(_Form):
    file: list[UploadFile]
    """The recordings. Repeat the field for each."""
    channel: str | None = None
    """A number from 1, A, B, `mix` or `each`. By default the channels are mixed."""

    @property
    def uploads(self) -> list[UploadFile]:
        return self.file


class _DecisionForm(AudioForm):
    prior: float = DEFAULT_PRIOR
    """The probability, beforehand, that the speaker is the enrolled one, or one of them."""
    threshold: float | None = None
    """Decide by the raw score instead: this or more matches."""
    false_accept: str | None = None
    """Decide by the score that lets in this share of strangers, such as `1%`."""


class VerifyForm(_DecisionForm):
    name: str | None = None
    """Whom in the gallery to verify."""
    enrolled: list[UploadFile] = Field(default_factory=list)
    """Instead of a name, recordings of one speaker. They are not stored."""
    enroll_channel: str | None = None
    """The channel of `enrolled`. By default as `channel`."""

    @property
    def uploads(self) -> list[UploadFile]:
        return [*self.enrolled, *self.file]


class IdentifyForm(_DecisionForm):
    top: Annotated[int, Field(ge=1, le=MOST_CANDIDATES)] = 3
    """How many candidates to list."""


class DiarizeForm(AudioForm):
    speakers: int | None = None
    """How many speak. By default it is estimated."""
    min_speakers: int | None = None
    """The fewest that an estimate may find."""
    max_speakers: int | None = None
    """The most that an estimate may find."""
    threshold: float | None = None
    """Instead, stop merging below this score."""
    names: bool = False
    """Name the speakers who are in the gallery."""
    name_threshold: float | None = None
    """Name them by the raw score instead of the calibrated probability."""


class EnrollForm(AudioForm):
    name: str
    """A new or known name."""
    channel: str | None = None
    """A number from 1, A, B or `mix`. By default the channels are mixed."""
    threshold: float | None = None
    """The raw score that counts as a match, for warnings."""


class RemoveForm(_Form):
    name: list[str]
    """Whom to erase. Repeat the field for several people."""
    recording: list[int] = Field(default_factory=list)
    """Erase only these recordings of one person, by the `id` that enrolling gave."""


FORMS: dict[str, type[BaseModel]] = {
    "/embed": AudioForm,
    "/verify": VerifyForm,
    "/identify": IdentifyForm,
    "/diarize": DiarizeForm,
    "/enroll": EnrollForm,
    "/remove": RemoveForm,
}


def refuse_repeats(form: BaseModel, sent: Iterable[str]) -> None:
    """FastAPI keeps a field's last value, which would enroll two people under the second name."""
    fields = type(form).model_fields
    for name, count in Counter(sent).items():
        if count > 1 and name in fields and get_origin(fields[name].annotation) is not list:
            raise InputError(
                f"The form field '{name}' is given {count} times, but it holds for the whole "
                f"request. Give it once, and send another request for another value."
            )


def describe_problems(route: str, problems: Sequence[Mapping[str, Any]]) -> str:
    """Put pydantic's complaints about a form in plain words."""
    # curl calls a bare body a form, so audio that is sent that way is taken for field names.
    is_bare = any(each["loc"][1:] == ("file",) for each in problems)
    lines = (_describe(route, each) for each in problems[: 1 if is_bare else _MOST_PROBLEMS])
    return "\n".join(dict.fromkeys(lines))


def _describe(route: str, problem: Mapping[str, Any]) -> str:
    known = FORMS[route].model_fields
    field = str(problem["loc"][1])[:60] if problem["loc"][1:] else ""
    if problem["type"] == "extra_forbidden":
        hint = did_you_mean(field, known) or f" Its fields are: {', '.join(known)}."
        return f"{route} has no field '{field}'.{hint}"
    if field in ("file", "enrolled") or (not field and "file" in known):
        field = field or "file"
        return (
            f"'{field}' should be a recording, uploaded as multipart/form-data. The server opens "
            f"no path and no URL. With curl: -F {field}=@a.wav"
        )
    if problem["type"] == "missing" or not field:
        field = field or "name"
        return f"The form field '{field}' is missing. With curl: -F {field}=ann"
    given = repr(problem["input"])[:60] if isinstance(problem["input"], str) else "a file"
    return (
        f"'{field}' {problem['msg'].removeprefix('Input ').partition(', unable')[0]}, not {given}."
    )


@dataclass(frozen=True, kw_only=True)
class _FileAnswer:
    file: str
    channel: int | None = None


@dataclass(frozen=True, kw_only=True)
class UnusableFile(_FileAnswer):
    """A recording that could not be used, and why."""

    error: str


@dataclass(frozen=True, kw_only=True)
class EmbedAnswer(_FileAnswer):
    """A recording's x-vector, as the network gives it."""

    xvector: list[float]


@dataclass(frozen=True, kw_only=True)
class VerifyAnswer(Verification, _FileAnswer):
    """`same` is the decision. Fields that need a calibration are null without one."""

    enrolled: str
    name: str | None = None
    calibrated: bool


@dataclass(frozen=True, kw_only=True)
class IdentifyAnswer(Identification, _FileAnswer):
    """`speaker` is null for a stranger, and also when `decided` is false."""

    calibrated: bool


@dataclass(frozen=True)
class SpeakerTurn:
    """Times are in seconds."""

    start: float
    end: float
    speaker: str


@dataclass(frozen=True, kw_only=True)
class DiarizeAnswer(_FileAnswer):
    """The number of speakers, and their turns."""

    speakers: int
    turns: list[SpeakerTurn]


@dataclass(frozen=True)
class EnrolledPerson:
    """A person, with the number and total length of their recordings."""

    name: str
    recordings: int
    seconds: float


@dataclass(frozen=True)
class Refusal:
    """Why the whole request has no answer."""

    error: str


@dataclass(frozen=True)
class Health:
    """The system is loaded, and the server is answering."""

    status: Literal["ok"] = "ok"


@dataclass(frozen=True)
class Info:
    """What is being served. `gallery` is null if there is none."""

    version: str
    system: str
    calibrated: bool
    gallery: str | None
    limits: Limits
