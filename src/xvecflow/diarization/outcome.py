"""How one model's diarization of one dataset turned out, for the table and the report."""

from pathlib import Path

from pydantic import BaseModel

from xvecflow.formats.rttm import Turn
from xvecflow.formats.versioned import Format, read_json, write_json
from xvecflow.metrics.der import Definition, Errors, JaccardErrors

OUTCOME_FORMAT = Format("diarization-outcome", 1)


class Example(BaseModel):
    recording: str
    role: str
    """Why it is shown."""
    reference: list[Turn] | None
    found: list[Turn]
    """A speaker who was matched to one of the reference has that one's name."""
    errors: Errors | None
    """None unless some of the reference's speech was scored."""
    jaccard: JaccardErrors | None = None


class Outcome(BaseModel):
    model: str
    dataset: str
    stop: str
    """What decided the number of speakers, such as `at most 4 speakers, tuned threshold`."""
    tuned_on: str | None
    recordings: int
    empty: int
    """Recordings with no turns."""
    scored: int
    right_count: int
    """Scored recordings with as many speakers as their reference."""
    errors: Errors | None
    collar: float
    score_overlap: bool
    examples: list[Example]
    definition: Definition = "pyannote"
    jaccard: JaccardErrors | None = None
    """None without a reference, and in the files of release 0.1."""


def write_outcome(path: Path, outcome: Outcome) -> None:
    write_json(path, OUTCOME_FORMAT, outcome.model_dump())


def read_outcome(path: Path) -> Outcome:
    return Outcome(**read_json(path, OUTCOME_FORMAT))
