"""Settings of diarization: how it is done, and the datasets for which it is a result."""

from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from xvecflow.config.base import Settings

FROM_REFERENCE = "reference"


class DiarizationSettings(Settings):
    """How recordings are [split among their speakers](../docs/diarization.md)."""

    window: float = Field(1.5, ge=0.1, le=60)
    """Seconds of speech in each x-vector that is clustered."""
    shift: float = Field(0.75, ge=0.05)
    """Seconds of speech from one window to the next."""
    max_speakers: int = Field(5, ge=1, le=100)
    """For trial lists: the most clusters into which a recording is cut. RTTM has no limit."""
    share_frames: bool = True
    """With `false`, every window and cluster goes through the whole network on its own, as it
    does anyway where frames cannot be shared."""
    max_pause: float = Field(1.5, ge=0)
    """In RTTM, a pause of up to this many seconds belongs to the turns around it."""
    min_speaker: float = Field(3.0, ge=0)
    """In RTTM with an estimated count, a cluster with fewer seconds of speech joins the others."""
    tune_on: str | None = None
    """The diarized dataset, with a reference, on which the threshold for RTTM is tuned. Without
    one, each recording sets its own."""

    @model_validator(mode="after")
    def _windows_leave_no_gaps(self) -> Self:
        if self.shift > self.window:
            raise ValueError("'shift' is more than 'window', which would skip speech; lower it")
        return self


def _count_or_file(value: object) -> object:
    if isinstance(value, str) and value.isdecimal():
        value = int(value)
    is_count = type(value) is int and value >= 1
    if not (value is None or is_count or (isinstance(value, str) and value)):
        raise ValueError(f"should be a number from 1, a file of counts, or '{FROM_REFERENCE}'")
    return value


class RttmSettings(Settings):
    """Write who speaks when in a dataset's recordings. `true` is short for `{}`."""

    reference: str | None = Field(None, min_length=1)
    """An RTTM file to measure against. By default `reference.rttm` in the dataset's folder."""
    uem: str | None = Field(None, min_length=1)
    """A UEM file of the stretches to score. By default the one named like the reference."""
    speakers: Annotated[int | str | None, BeforeValidator(_count_or_file)] = None
    """How many speak in a recording: a number, a file of `recording number` lines, or
    `reference`. By default it is estimated."""
    threshold: float | None = None
    """Stop merging below this score, instead of the tuned one."""
    collar: float = Field(0.25, ge=0, le=60)
    """Seconds that are not scored on each side of every boundary in the reference."""
    score_overlap: bool = True
    """Score the stretches in which the reference has several speakers at once."""

    @model_validator(mode="after")
    def _one_way_to_stop(self) -> Self:
        if self.speakers is not None and self.threshold is not None:
            raise ValueError("give 'speakers' or 'threshold', not both")
        return self
