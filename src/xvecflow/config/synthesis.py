"""Settings of a corpus of synthetic voices."""

from typing import Self

from pydantic import Field, model_validator

from xvecflow.config.base import Settings


class SynthesisSettings(Settings):
    """A corpus of synthetic voices, for trying the workflow with no download."""

    speakers: int = Field(30, ge=1, le=100_000)
    """Number of voices."""
    sessions: int = Field(4, ge=1, le=1000)
    """Sessions of each voice. A session has its own channel, noise and drift of the voice."""
    utterances: int = Field(2, ge=1, le=1000)
    """Recordings in each session."""
    seconds: float = Field(3.0, ge=0.5, le=600)
    """Mean length of a recording. Lengths vary by a fifth either way."""
    first_speaker: int = Field(0, ge=0, le=10**9)
    """Number of the first voice. Datasets with disjoint ranges have disjoint speakers."""
    seed: int = Field(0, ge=0)
    """With the numbers of the voice, session and recording, decides every draw."""
    conversations: int = Field(0, ge=0, le=100_000)
    """Make this many conversations instead, with a `reference.rttm`. Each has 2 to 4 of the
    voices, who take `utterances` turns each."""

    @model_validator(mode="after")
    def _someone_to_talk_to(self) -> Self:
        if self.conversations and self.speakers < 2:
            raise ValueError("'conversations' need 2 or more 'speakers'")
        return self
