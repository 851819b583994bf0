"""What every source of published models gives. Needs no torch."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from xvecflow.config.features import FeatureSettings, VadSettings

WHOLE_UTTERANCE = FeatureSettings(
    cmn="utterance", vad=VadSettings(enabled=False, kind="silero", in_diarization=True)
)
"""Toolkits other than Kaldi embed every frame, less the utterance's mean."""

KALDI_FBANK = FeatureSettings(
    **WHOLE_UTTERANCE.changed(), kind="fbank", num_mel_bins=80, high_freq=0, snip_edges=True
)
"""The defaults of `compute-fbank-feats` with 80 bins and no dither, which toolkits vary."""


def _same_name(name: str) -> str:
    return name


@dataclass(frozen=True)
class Published:
    network: str
    """A name in `BUILT_IN`."""
    args: Mapping[str, Any]
    """For that network, as JSON can hold them."""
    features: FeatureSettings
    checkpoint: Path
    """The file that messages about tensors name."""
    tensors: Mapping[str, Any]
    """The network's torch tensors, under the checkpoint's names and without its classifier."""
    name_in_checkpoint: Callable[[str], str] = _same_name
    """From a key of the built-in network's state dict to one of `tensors`."""
    warnings: tuple[str, ...] = ()
