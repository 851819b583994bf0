"""Settings of calibration and of fusion, which are fitted on a list's `tune_on`."""

from pydantic import Field, field_validator

from xvecflow.config.base import Names, Settings


class CalibrationSettings(Settings):
    """How scores become log-likelihood ratios, for every system and fusion."""

    prior: float = Field(0.5, ge=0.001, le=0.999)
    """The weight of the same-speaker trials in the fit. 0.5 is best for Cllr; a large list can
    afford a lower one, which favours strict thresholds."""
    duration: bool = False
    """Let the lengths of a trial's two sides shift its ratio."""


class FusionSettings(Settings):
    """Several systems' scores, combined. A plain list is short for `{systems: [...]}`."""

    systems: Names
    """Each is `model`, for the system chosen for it, or `model/layer/backend`."""

    @field_validator("systems")
    @classmethod
    def _several(cls, systems: tuple[str, ...]) -> tuple[str, ...]:
        if len(set(systems)) < max(2, len(systems)):
            raise ValueError("name two or more systems, each of them once")
        return systems
