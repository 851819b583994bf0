"""Settings of the conditions under which a trial list is scored again."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from xvecflow.config.augment import Decibels, Folder
from xvecflow.config.base import Settings
from xvecflow.config.features import VadSettings

Condition = Literal["noise", "rooms", "telephone", "microphone", "short"]

# The condition `short` counts speech with this detector, so every model hears the same audio.
SHORT_VAD = VadSettings(kind="silero")


def _each_once(value: object) -> object:
    if isinstance(value, list) and all(isinstance(each, str) for each in value):
        return list(dict.fromkeys(value))
    return [value] if isinstance(value, str) else () if value is None else value


Conditions = Annotated[
    tuple[Condition, ...],
    BeforeValidator(_each_once, json_schema_input_type=list[Condition] | Condition),
]


class ConditionSettings(Settings):
    """How the test side is degraded for the [`conditions`](../docs/conditions.md) of a trial
    list."""

    noise: Folder | None = None
    """Folder of noises that are not in `augment.noise`. Without it, coloured noise."""
    rirs: Folder | None = None
    """Folder of impulse responses that are not in `augment.rirs`. Without it, simulated rooms."""
    snr: Decibels = 5
    """Signal-to-noise ratio of the condition `noise`, in dB."""
    seconds: float = Field(2, ge=0.25, le=600)
    """Seconds of speech that the condition `short` keeps."""
    seed: int = Field(0, ge=0)
    """Random seed. It is combined with the utterance's id."""

    def only_for(self, condition: Condition) -> "ConditionSettings":
        """Return the settings that affect one condition, so that the others rerun nothing."""
        return ConditionSettings(**{key: getattr(self, key) for key in _SETTINGS_OF[condition]})


_SETTINGS_OF: dict[Condition, tuple[str, ...]] = {
    "noise": ("noise", "snr", "seed"),
    "rooms": ("rirs", "seed"),
    "telephone": ("seed",),
    "microphone": ("seed",),
    "short": ("seconds",),
}


class Degradation(Settings):
    """What a job does to each utterance before it detects speech or computes features."""

    condition: Condition
    settings: ConditionSettings = ConditionSettings()


def degraded_name(trials: str, condition: str) -> str:
    """Return the name under which a list's results in one condition appear."""
    return f"{trials}-{condition}"
