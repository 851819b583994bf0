"""Settings of diarization."""

from typing import Literal, Self

from pydantic import Field, model_validator

from xvecflow.config.base import Settings
from xvecflow.config.features import FeatureSettings, VadKind, VadSettings


class DiarizationSettings(Settings):
    """How recordings are [split among their speakers](../docs/diarization.md)."""

    vad: VadKind | None = None
    """The VAD for audio that is diarized. By default that of the model's features."""
    clustering: Literal["ahc", "spectral", "vbx", "auto"] = "ahc"
    """Clustering for RTTM output: agglomerative with average linkage (`ahc`), `spectral`, or `vbx`
    (a Bayesian HMM, initialised by `ahc`).
    `auto` is `vbx`, and with a segmentation model `ahc`."""
    segmentation: str | None = Field(None, min_length=1)
    """A model such as pyannote's segmentation-3.0, which finds speech and overlap: a folder, an
    ONNX file or `hf://owner/name[@revision]`. Without one, overlap is not detected."""
    window: float = Field(1.5, ge=0.1, le=60)
    """Seconds of speech in each x-vector that is clustered."""
    shift: float = Field(0.75, ge=0.05)
    """Seconds of speech from one window to the next."""
    max_speakers: int = Field(5, ge=1, le=100)
    """For trial lists: the maximum number of clusters in a recording. RTTM has no limit."""
    share_frames: bool = True
    """Compute the frame-level layers once per recording, where the network allows it. With
    `false`, every window and cluster goes through the whole network separately."""
    max_pause: float = Field(1.5, ge=0)
    """In RTTM, a pause of up to this many seconds is merged into the turns around it."""
    min_speaker: float = Field(3.0, ge=0)
    """In RTTM with an estimated count, a cluster with fewer seconds of speech is merged into
    the others."""
    tune_on: str | None = None
    """The diarized dataset, with a reference, on which the threshold for RTTM is tuned. Without
    one, a threshold is estimated for each recording."""

    @property
    def method(self) -> str:
        if self.clustering == "auto":
            return "ahc" if self.segmentation else "vbx"
        return self.clustering

    def front_end(self, features: FeatureSettings) -> FeatureSettings:
        """Return a model's feature settings, adapted for audio that is diarized."""
        # The mean of a whole recording would mix its speakers, so use a sliding mean.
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
