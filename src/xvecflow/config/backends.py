"""Settings of a back end."""

from typing import Literal

from pydantic import Field

from xvecflow.config.base import Names, Settings


class BackendSettings(Settings):
    """A way to score pairs of x-vectors."""

    kind: Literal["plda", "cosine"]
    """`plda`: centring, LDA, length normalisation and PLDA. `cosine`: centring and cosine."""
    data: Names = ()
    """Datasets to train on. By default the model's."""
    center: str | None = None
    """Dataset whose mean is subtracted when scoring; it needs no labels. By default `data`."""
    lda_dim: int | None = Field(None, ge=0)
    """Size after LDA, or 0 for none. By default 200 for `plda` and 0 for `cosine`."""
    plda_iterations: int = Field(10, ge=1, le=1000)
    """EM steps."""

    @property
    def lda_size(self) -> int:
        """`lda_dim`, or the default of this kind."""
        if self.lda_dim is not None:
            return self.lda_dim
        return 200 if self.kind == "plda" else 0

    @property
    def needs_speakers(self) -> bool:
        """Whether `data` must be labelled."""
        return self.kind == "plda" or self.lda_size > 0
