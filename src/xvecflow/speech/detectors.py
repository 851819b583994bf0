"""The speech detectors that listen to the samples. Kaldi's works on the front end's own frames."""

from collections.abc import Callable, Mapping

from xvecflow.audio.samples import Signal
from xvecflow.config.features import VadSettings
from xvecflow.speech import silero
from xvecflow.speech.regions import Regions

DETECTORS: Mapping[str, Callable[[Signal, int, VadSettings], Regions]] = {"silero": silero.detect}
"""By `vad.kind`. Each takes the samples, their rate and the settings."""
