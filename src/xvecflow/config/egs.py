"""Settings of the training examples."""

from typing import Self

from pydantic import Field, model_validator

from xvecflow.config.base import Settings

MAX_ARCHIVES = 100_000


class EgsSettings(Settings):
    """Training examples (egs): the chunks of features that are drawn for training."""

    min_frames: int = Field(200, ge=1, le=100_000)
    """Shortest chunk, in frames. A shorter utterance is repeated to fill its chunk."""
    max_frames: int = Field(400, ge=1, le=100_000)
    """Longest chunk, in frames."""
    lengths: int = Field(5, ge=1, le=100)
    """Number of evenly spaced chunk lengths. All chunks in an archive have the same length."""
    examples_per_archive: int = Field(200_000, ge=1, le=50_000_000)
    """Maximum number of examples in an archive."""
    passes: float = Field(4.0, gt=0, le=10_000)
    """Epochs' worth of examples to draw. Longer training reuses them."""
    archives: int | None = Field(None, ge=1, le=MAX_ARCHIVES)
    """Instead of `passes`: exactly this many full archives."""
    speaker_balance: float = Field(1.0, ge=0, le=1)
    """At 1 all speakers get equally many examples; at 0, a number in proportion to their speech."""
    min_utterance_frames: int = Field(0, ge=0)
    """Utterances with fewer speech frames are not trained on."""
    min_speaker_utterances: int = Field(1, ge=1)
    """Speakers with fewer utterances, copies included, are not trained on."""
    heldout_utterances: int = Field(100, ge=0)
    """Utterances held out, with their copies, for validation. It is capped at 5% of the data."""
    seed: int = Field(0, ge=0)
    """Random seed for the chunks, their order and the held-out utterances."""
    packed: bool = False
    """Also write the archives out in full, to be read in sequence. Takes far more disk."""

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.min_frames > self.max_frames:
            raise ValueError(
                f"min_frames ({self.min_frames}) is above max_frames ({self.max_frames}); set both"
            )
        return self
