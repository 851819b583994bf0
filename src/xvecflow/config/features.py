"""Settings of the front end. The defaults are those of Kaldi's voxceleb/v2 recipe."""

import math
import struct
from typing import Literal, Self

from pydantic import Field, NonNegativeInt, model_validator

from xvecflow.config.base import Settings

VadKind = Literal["energy", "silero"]

ENCODER_KEYS = ("source", "layers", "window_frames")

_WHOLE_UTTERANCE = 10**9


class VadSettings(Settings):
    """Voice activity detection (VAD). The energy options are those of Kaldi's `compute-vad`."""

    enabled: bool = True
    """With `false`, every frame counts as speech."""
    kind: VadKind = "energy"
    """Kaldi's `energy` threshold, or the neural `silero`, which also rejects loud noise."""
    probability: float = Field(0.5, gt=0, lt=1)
    """The speech probability at which `silero` starts a speech segment."""
    in_diarization: bool = False
    """Detect speech in audio that is diarized, even with `enabled: false`."""
    energy_threshold: float = 5.5
    """Constant part of the log-energy threshold."""
    energy_mean_scale: float = Field(0.5, ge=0)
    """Share of the recording's mean log energy that is added to the threshold."""
    proportion_threshold: float = Field(0.12, gt=0, lt=1)
    """Share of the frames in the context that must pass the threshold."""
    frames_context: int = Field(2, ge=0, le=1000)
    """Frames on each side that take part in a decision."""


class FeatureSettings(Settings):
    """The front end: acoustic features, mean normalisation and VAD."""

    kind: Literal[
        "mfcc", "fbank", "librosa_mfcc", "pcen", "speechbrain_fbank", "waveform", "encoder"
    ] = "mfcc"
    """`mfcc` and `fbank` are Kaldi's, `librosa_mfcc` and `pcen` are librosa's, and
    `speechbrain_fbank` is SpeechBrain's. With `waveform`, a torch module is given the samples.
    `encoder` is a [pretrained speech encoder](../docs/encoders.md), such as Whisper's."""
    source: str | None = Field(None, min_length=1)
    """For `encoder`: `hf://owner/name[@revision]`, or a folder that transformers saved."""
    layers: tuple[NonNegativeInt, ...] = ()
    """For `encoder`: the layers whose weighted sum is learnt; by default all. 0 is the input of
    the first transformer layer."""
    window_frames: int = Field(200, ge=10, le=100_000)
    """For `encoder`: how many of its frames, of 20 ms, it hears at once."""
    sample_rate: int = Field(16000, ge=4000, le=96000)
    """Audio is resampled to this rate, in Hz."""
    sample_scale: float = Field(32768.0, ge=1, le=2**31)
    """Full-scale sample value for `mfcc` and `fbank`. Kaldi and WeSpeaker use 32768, and
    3D-Speaker uses 1. Energies are always on the 16-bit scale."""
    num_mel_bins: int = Field(30, ge=3, le=512)
    """Number of mel filters."""
    num_ceps: int | None = Field(None, ge=1)
    """Cepstra kept by the MFCC kinds. By default as many as there are filters."""
    low_freq: float = Field(20.0, ge=0)
    """Lower edge of the filters, in Hz."""
    high_freq: float = -400.0
    """Upper edge in Hz. Zero or less is an offset from half the sample rate."""
    frame_length: float = Field(25.0, gt=0, le=1000)
    """Frame length, in milliseconds."""
    frame_shift: float = Field(10.0, gt=0, le=1000)
    """Frame shift, in milliseconds."""
    snip_edges: bool = False
    """Keep only the frames that lie wholly inside the audio."""
    window_type: Literal["povey", "hamming", "hanning", "sine", "blackman", "rectangular"] = "povey"
    """The window for `mfcc` and `fbank`. librosa's features use Hann, and SpeechBrain's Hamming."""
    preemphasis_coefficient: float = Field(0.97, ge=0, le=1)
    """Pre-emphasis coefficient for `mfcc` and `fbank`."""
    remove_dc_offset: bool = True
    """Subtract each frame's mean, for `mfcc`, `fbank` and VAD."""
    round_to_power_of_two: bool = True
    """Pad the frames of `mfcc` and `fbank` with zeros to a power of two."""
    cepstral_lifter: float = Field(22.0, ge=0)
    """Liftering constant of `mfcc`. 0 leaves the cepstra unscaled."""
    use_energy: bool | None = None
    """Log energy replaces C0 of `mfcc` (default: yes) or is added to `fbank` (default: no)."""
    raw_energy: bool = True
    """Take that energy before pre-emphasis and the window, as VAD always does."""
    energy_floor: float = Field(0.0, ge=0, le=1e12)
    """Floor on a frame's energy, on the 16-bit scale, for the features and for VAD."""
    htk_compat: bool = False
    """Put the energy or C0 of `mfcc` and `fbank` last, as HTK does."""
    cmn_window: int = Field(300, ge=0, le=_WHOLE_UTTERANCE)
    """Window of the centred sliding mean normalisation (CMN), in frames. 0 turns CMN off."""
    cmn: Literal["each", "level", "utterance"] = "each"
    """`each` subtracts every dimension's own sliding mean, as in Kaldi. `level`, for `fbank`,
    subtracts one mean from all dimensions, which keeps the long-term spectrum; use it with
    `train.colouring`. `utterance` is like `each` with the mean of the whole utterance, as most
    published models expect."""
    vad: VadSettings = VadSettings()
    """Speech detection."""

    @property
    def dim(self) -> int:
        if self.kind == "waveform":
            return self.shift_samples
        if self.kind in ("mfcc", "librosa_mfcc"):
            return self.num_ceps or self.num_mel_bins
        return self.num_mel_bins + self.has_energy

    @property
    def is_kaldi(self) -> bool:
        return self.kind in ("mfcc", "fbank")

    @property
    def mean_frames(self) -> int:
        """The frames in the mean that is subtracted, or 0 if none is."""
        if self.kind == "waveform":
            return 0
        return _WHOLE_UTTERANCE if self.cmn == "utterance" else self.cmn_window

    def as_waveform(self, row_samples: int) -> "FeatureSettings":
        """Return the front end that gives an encoder its samples, a row for each of its frames."""
        shift = 1000 * row_samples / self.sample_rate
        return FeatureSettings(
            kind="waveform", sample_rate=self.sample_rate, frame_shift=shift, vad=self.vad
        )

    def with_vad(self, **changes: object) -> Self:
        return self.model_copy(update={"vad": self.vad.model_copy(update=changes)})

    @property
    def has_energy(self) -> bool:
        """Whether one of the features is the log energy."""
        if self.use_energy is None:
            return self.kind == "mfcc"
        return self.use_energy and self.is_kaldi

    @property
    def keeps_colouring(self) -> bool:
        """Whether the microphone's response survives CMN, as an offset in each bin."""
        return self.kind == "fbank" and (self.cmn == "level" or not self.mean_frames)

    @property
    def highest_frequency(self) -> float:
        """The upper edge of the filters, in Hz."""
        return self.high_freq if self.high_freq > 0 else self.sample_rate / 2 + self.high_freq

    @property
    def frame_samples(self) -> int:
        return _whole_samples(self.frame_length, self.sample_rate)

    @property
    def shift_samples(self) -> int:
        return _whole_samples(self.frame_shift, self.sample_rate)

    @property
    def fft_size(self) -> int:
        if self.is_kaldi and self.round_to_power_of_two:
            return 1 << (self.frame_samples - 1).bit_length()
        return self.frame_samples

    @model_validator(mode="after")
    def _check(self) -> Self:
        self._check_frames()
        if self.kind == "encoder" and not self.source:
            raise ValueError("kind: encoder needs a source, such as hf://openai/whisper-base.")
        if self.kind != "encoder" and (idle := self.changed().keys() & ENCODER_KEYS):
            raise ValueError(f"{min(idle)} is for an encoder, not {self.kind}. Set kind: encoder.")
        if self.kind in ("waveform", "encoder"):
            return self
        self._check_band()
        if self.cmn == "level" and self.kind != "fbank":
            raise ValueError(
                f"cmn: level is for fbank, not {self.kind}. Set cmn: each or kind: fbank."
            )
        if self.dim > self.num_mel_bins + (self.kind == "fbank"):
            raise ValueError(
                f"num_ceps ({self.num_ceps}) is more than num_mel_bins ({self.num_mel_bins}). "
                "Lower num_ceps or raise num_mel_bins."
            )
        if self._has_empty_filter():
            raise ValueError(
                f"{self.num_mel_bins} mel filters between {self.low_freq:g} and "
                f"{self.highest_frequency:g} Hz are too narrow for frames of "
                f"{self.frame_length:g} ms: some would be empty. "
                "Lower num_mel_bins or raise frame_length."
            )
        return self

    def _check_frames(self) -> None:
        if self.frame_samples < 2:
            raise ValueError(
                f"frame_length ({self.frame_length:g}) is under two samples. "
                "Give it in milliseconds, such as 25."
            )
        if self.shift_samples < 1:
            raise ValueError(
                f"frame_shift ({self.frame_shift:g}) is under one sample. "
                "Give it in milliseconds, such as 10."
            )

    def _check_band(self) -> None:
        if self.highest_frequency > self.sample_rate / 2:
            raise ValueError(
                f"high_freq ({self.high_freq:g}) is above half the sample rate. "
                f"Set it to {self.sample_rate / 2:g} or less, or raise sample_rate."
            )
        if self.low_freq >= self.highest_frequency:
            raise ValueError(
                f"low_freq ({self.low_freq:g}) is not below the filters' upper edge "
                f"({self.highest_frequency:g} Hz). Lower low_freq or raise high_freq."
            )

    def _has_empty_filter(self) -> bool:
        to_mel = _slaney_mel if self.kind in ("librosa_mfcc", "pcen") else _kaldi_mel
        low, high = to_mel(self.low_freq), to_mel(self.highest_frequency)
        if high <= low:
            return True
        step = (high - low) / (self.num_mel_bins + 1)
        spacing = self.sample_rate / self.fft_size
        # Filter n is non-zero between the edges n and n + 2.
        filled = set()
        for index in range(self.fft_size // 2 + (not self.is_kaldi)):
            position = (to_mel(index * spacing) - low) / step
            filled |= {math.floor(position) - 1, math.ceil(position) - 1}
        return not filled.issuperset(range(self.num_mel_bins))


def _whole_samples(milliseconds: float, rate: int) -> int:
    # Kaldi holds the duration as a 32-bit float, and rounds the product down.
    (single,) = struct.unpack("f", struct.pack("f", milliseconds))
    return int(rate * 0.001 * single)


def _kaldi_mel(hertz: float) -> float:
    return 1127 * math.log1p(hertz / 700)


def _slaney_mel(hertz: float) -> float:
    return hertz * 0.015 if hertz < 1000 else 15 + 27 * math.log(hertz / 1000, 6.4)
