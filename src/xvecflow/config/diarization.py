"""Settings of how diarization is done."""

from typing import Literal, Self

from pydantic import Field, model_validator

from xvecflow.config.base import Settings
from xvecflow.config.features import FeatureSettings, VadKind, VadSettings


class DiarizationSettings(Settings):
    """How recordings are [split among their speakers](../docs/diarization.md)."""

    vad: VadKind | None = None
    """The speech detector for audio that is diarized. By default that of the model's features."""
    clustering: Literal["ahc", "spectral", "vbx", "auto"] = "ahc"
    """How windows are grouped for RTTM: by average linkage (`ahc`), by the eigenvectors of their
    affinities (`spectral`), or by a Bayesian HMM that starts from average linkage (`vbx`).
    `auto` is `vbx`, and with a segmentation model `ahc`."""
    segmentation: str | None = Field(None, min_length=1)
    """A model such as pyannote's segmentation-3.0, which finds speech and overlap: a folder, an
    ONNX file or `hf://owner/name[@revision]`. Without one, one speaker is named at a time."""
    window: float = Field(1.5, ge=0.1, le=60)
    """Seconds of speech in each x-vector that is clustered."""
    shift: float = Field(0.75, ge=0.05)
    """Seconds of speech from one window to the next."""
    max_speakers: int = Field(5, ge=1, le=100)
    """For trial lists: the most clusters into which a recording is cut. RTTM has no limit."""
    share_frames: bool = True
    """With `false`, every window and cluster goes through the whole network on its own, as it
    does anyway where frames cannot be shared."""
    max_pause: float = Field(1.5, ge=0)
    """In RTTM, a pause of up to this many seconds belongs to the turns around it."""
    min_speaker: float = Field(3.0, ge=0)
    """In RTTM with an estimated count, a cluster with fewer seconds of speech joins the others."""
    tune_on: str | None = None
    """The diarized dataset, with a reference, on which the threshold for RTTM is tuned. Without
    one, each recording sets its own."""

    @property
    def method(self) -> str:
        if self.clustering == "auto":
            return "ahc" if self.segmentation else "vbx"
        return self.clustering

    def front_end(self, features: FeatureSettings) -> FeatureSettings:
        """Return a model's features as they are for audio that is diarized."""
        # A recording of several speakers is no utterance, so there its mean slides.
        if features.cmn == "utterance":
            features = features.model_copy(update={"cmn": "each"})
        if self.segmentation:
            return features.model_copy(update={"vad": VadSettings(enabled=False)})
        if self.vad or features.vad.in_diarization:
            kind = self.vad or features.vad.kind
            return features.with_vad(enabled=True, kind=kind, in_diarization=False)
        return features

    @model_validator(mode="after")
    def _windows_leave_no_gaps(self) -> Self:
        if self.shift > self.window:
            raise ValueError("'shift' is more than 'window', which would skip speech; lower it")
        return self
