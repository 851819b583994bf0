"""Settings of the front end. The defaults are those of Kaldi's voxceleb/v2 recipe."""

from typing import Literal

from pydantic import Field

from xvecflow.config.base import Settings


class VadSettings(Settings):
    """Energy speech detection, with the meaning of Kaldi's `compute-vad` options."""

    enabled: bool = True
    """With `false`, every frame counts as speech."""
    energy_threshold: float = 5.5
    """Constant part of the log-energy threshold."""
    energy_mean_scale: float = Field(0.5, ge=0)
    """Share of the recording's mean log energy that is added to the threshold."""
    proportion_threshold: float = Field(0.12, gt=0, lt=1)
    """Share of the frames in the context that must pass the threshold."""
    frames_context: int = Field(2, ge=0, le=1000)
    """Frames on each side that take part in a decision."""


class FeatureSettings(Settings):
    """The front end."""

    kind: Literal["mfcc", "fbank", "librosa_mfcc", "pcen"] = "mfcc"
    """`mfcc` and `fbank` are Kaldi's; `librosa_mfcc` and `pcen` are librosa's."""
    sample_rate: int = Field(16000, ge=4000, le=96000)
    """Audio is resampled to this rate, in Hz."""
    num_mel_bins: int = Field(30, ge=3, le=512)
    """Mel filters."""
    num_ceps: int | None = Field(None, ge=1)
    """Cepstra kept by the MFCC kinds. By default as many as there are filters."""
    low_freq: float = Field(20.0, ge=0)
    """Lower edge of the filters, in Hz."""
    high_freq: float = -400.0
    """Upper edge in Hz. Zero or less is an offset from half the sample rate."""
    frame_length: float = Field(25.0, gt=0, le=1000)
    """In milliseconds."""
    frame_shift: float = Field(10.0, gt=0, le=1000)
    """In milliseconds."""
    snip_edges: bool = False
    """Keep only the frames that lie wholly inside the audio."""
    cmn_window: int = Field(300, ge=0)
    """Frames in the centred sliding mean that is subtracted. 0 subtracts nothing."""
    vad: VadSettings = VadSettings()

    @property
    def dim(self) -> int:
        if self.kind in ("mfcc", "librosa_mfcc") and self.num_ceps is not None:
            return self.num_ceps
        return self.num_mel_bins
