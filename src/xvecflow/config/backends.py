"""Settings of back ends, calibration and fusion."""

from typing import TYPE_CHECKING, Annotated, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from xvecflow.config.base import Names, Settings
from xvecflow.config.conditions import Conditions


class Kind(NamedTuple):
    """What the config needs to know about a kind of back end."""

    scorer: str
    """A file of `xvecflow.backend`, and the subclass of `Scorer` in it."""
    lda_dim: int = 0
    """This kind's default for the setting `lda_dim`."""
    needs_speakers: bool = False
    """Whether the scorer is trained on speaker labels."""


# The registry of back ends. Stored back ends refer to these names, so they never change.
KINDS = {
    "plda": Kind("plda:Plda", lda_dim=200, needs_speakers=True),
    "cosine": Kind("cosine:Cosine"),
}

if TYPE_CHECKING:
    KindName = str
else:
    KindName = Literal[*KINDS]

_NEEDS = {"whiten_shrinkage": "whiten", "adapt_method": "adapt"}


def _name_or_flag(value: object) -> object:
    if not isinstance(value, str | bool | None):
        raise ValueError("should be the name of one dataset, or true for the back end's 'data'")
    return value or False


class BackendSettings(Settings):
    """A way to score pairs of x-vectors."""

    kind: KindName
    """`plda`: centring, LDA, length normalisation and PLDA. `cosine`: centring and cosine."""
    data: Names = ()
    """Datasets to train on. By default the model's."""
    copies: Literal["none", "corrupted", "all"] = "none"
    """Which of the model's augmented copies of `data` to train on as well: `corrupted` (those at
    the original speed) or `all` (each other speed counts as a new speaker)."""
    copies_per_utterance: int | None = Field(None, ge=1)
    """Draw at most this many of an utterance's copies at each speed, to save extraction."""
    center: str | None = None
    """Dataset whose mean is subtracted when scoring; it needs no labels. By default `adapt`, or
    else `data`."""
    whiten: bool = False
    """Whiten the within-speaker covariance, after centring."""
    whiten_shrinkage: float | None = Field(None, ge=0, le=1)
    """Shrinkage of that covariance towards a multiple of the identity; 1 turns whitening off. By
    default 0.75, or more with little data."""
    lda_dim: int | None = Field(None, ge=0)
    """Dimension after LDA, or 0 for none. By default 200 for `plda` and 0 for `cosine`."""
    plda_iterations: int = Field(10, ge=1, le=1000)
    """Iterations of EM for PLDA."""
    adapt: str | None = None
    """In-domain dataset to adapt to; it needs no labels."""
    adapt_method: Literal["plda", "coral"] | None = None
    """`plda` is Kaldi's `ivector-adapt-plda`, and the default for `plda`. `coral` aligns the two
    domains' covariances, and is the default for `cosine`."""
    adapt_within_scale: float = Field(0.3, ge=0, le=10)
    """For `plda`: the share of excess in-domain variance added to within-speaker covariance."""
    adapt_between_scale: float = Field(0.7, ge=0, le=10)
    """For `plda`: the share added to between-speaker covariance."""
    coral_regularisation: float = Field(1, gt=0, le=1000)
    """Added to each covariance's diagonal, in units of its mean variance. More adapts less."""
    cohort: Annotated[str | bool, BeforeValidator(_name_or_flag)] = False
    """The cohort dataset for score normalisation (S-norm), or `true` for `data`."""
    cohort_top: int = Field(300, ge=0)
    """Use only this many top cohort scores per side (adaptive S-norm), or 0 for plain S-norm."""
    cohort_of: Literal["speakers", "utterances"] = "speakers"
    """Whether cohort members are the mean x-vectors of `speakers`, or single `utterances`. An
    unlabelled utterance is always a member of its own."""
    cohort_size: int = Field(10_000, ge=10)
    """A larger cohort is subsampled evenly to this many members."""

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        for key, needed in _NEEDS.items():
            if getattr(self, key) is not None and not getattr(self, needed):
                raise ValueError(f"'{key}' does nothing without '{needed}'; add that, or remove it")
        if self.copies_per_utterance and self.copies == "none":
            raise ValueError("'copies_per_utterance' needs 'copies: corrupted' or 'copies: all'")
        if self.adapt_method == "plda" and self.kind != "plda":
            raise ValueError(
                f"a {self.kind} back end has no PLDA to adapt; use 'adapt_method: coral'"
            )
        if 0 < self.cohort_top < 5:
            raise ValueError(
                "'cohort_top' is too few for a standard deviation; give 5 or more, or 0 for all"
            )
        return self

    @property
    def lda_size(self) -> int:
        """`lda_dim`, or the default of this kind."""
        if self.lda_dim is not None:
            return self.lda_dim
        return KINDS[self.kind].lda_dim

    @property
    def needs_speakers(self) -> bool:
        """Whether `data` must be labelled."""
        return KINDS[self.kind].needs_speakers or self.lda_size > 0 or self.whiten

    @property
    def other_datasets(self) -> dict[str, str]:
        """The datasets that it names besides `data`, by key."""
        named = {"center": self.center, "adapt": self.adapt, "cohort": self.cohort}
        return {key: name for key, name in named.items() if name and isinstance(name, str)}


class CalibrationSettings(Settings):
    """How scores become log-likelihood ratios, for every system and fusion."""

    prior: float = Field(0.5, ge=0.001, le=0.999)
    """The target prior used in the fit. 0.5 is best for Cllr. With a large list, a lower prior
    improves calibration at low false-alarm rates."""
    duration: bool = False
    """Use the durations of the enrollment and test audio as quality measures in calibration."""
    floor: bool = False
    """Allow for target trials that score like non-targets, so that they do not flatten the slope.
    The ratios then have a [lower limit](../docs/calibration.md#the-floor)."""
    conditions: Conditions = ()
    """Fit on copies of the tuning list in these [conditions](../docs/conditions.md) as well."""
    quality: bool = False
    """Let the ratios depend on the test side's seconds of speech, SNR, bandwidth, x-vector norm and
    cohort mean, and warn of audio that lies outside their fitted range."""


class FusionSettings(Settings):
    """A fusion of several systems' scores. A plain list is short for `{systems: [...]}`."""

    systems: Names
    """Each is `model`, for the system chosen for it, or `model/layer/backend`."""

    @field_validator("systems")
    @classmethod
    def _several(cls, systems: tuple[str, ...]) -> tuple[str, ...]:
        if len(set(systems)) < max(2, len(systems)):
            raise ValueError("name two or more systems, each of them once")
        return systems
