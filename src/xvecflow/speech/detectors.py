"""The registry of VADs that work on samples. The energy VAD works on the front end's frames."""

from collections.abc import Callable, Mapping

from xvecflow.audio.samples import Signal
from xvecflow.config.features import VadSettings
from xvecflow.speech import silero
from xvecflow.speech.regions import Regions

DETECTORS: Mapping[str, Callable[[Signal, int, VadSettings], Regions]] = {"silero": silero.detect}
"""The VAD of each `vad.kind`. It takes the samples, their rate and the settings."""
