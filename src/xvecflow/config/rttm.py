"""Settings of the datasets for which who speaks when is a result."""

import math
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from xvecflow.config.base import Settings

FROM_REFERENCE = "reference"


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
    """An RTTM file to measure against, or a folder of them. By default `reference.rttm` in the
    dataset's folder."""
    uem: str | None = Field(None, min_length=1)
    """A UEM file of the stretches to score, or a folder of them. By default the one named like
    the reference, or those in the reference's folder if it is one."""
    speakers: Annotated[int | str | None, BeforeValidator(_count_or_file)] = None
    """How many speak in a recording: a number, a file of `recording number` lines, or
    `reference`. By default it is estimated."""
    min_speakers: int | None = Field(None, ge=1)
    """The fewest that an estimate may find."""
    max_speakers: int | None = Field(None, ge=1)
    """The most that an estimate may find."""
    threshold: float | None = None
    """Stop merging below this score, instead of the tuned one."""
    collar: float = Field(0.25, ge=0, le=60)
    """Seconds that are not scored on each side of every boundary in the reference."""
    score_overlap: bool = True
    """Score the stretches in which the reference has several speakers at once."""
    definition: Literal["pyannote", "md-eval"] = "pyannote"
    """Whose DER is computed. Without a UEM, NIST's `md-eval` scores only from the first reference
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
