"""Settings of augmentation. The ratios are those of Kaldi's voxceleb/v2 recipe."""

from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from xvecflow.config.base import Settings

Corruption = Literal["reverb", "noise", "music", "babble", "telephone", "codec"]
Codec = Literal["gsm", "opus", "mp3"]
Folder = Annotated[str, Field(min_length=1)]
Decibels = Annotated[float, Field(ge=-60, le=120)]


class AugmentSettings(Settings):
    """Augmented copies of the training data. `copies: 0` with `speeds: []` turns them off."""

    noise: Folder | None = None
    """Folder of noise recordings, such as `musan/noise`. Without it, coloured noise."""
    music: Folder | None = None
    """Folder of music, such as `musan/music`. Without it, no music copies are made."""
    babble: Folder | None = None
    """Folder of speech, such as `musan/speech`. Without it, other training speakers."""
    rirs: Folder | None = None
    """Folder of impulse responses, such as `RIRS_NOISES`. Without it, simulated rooms."""
    copies: int = Field(1, ge=0, le=64)
    """Corrupted copies of each utterance at each speed."""
    kinds: tuple[Corruption, ...] = Field(("reverb", "noise", "music", "babble"), min_length=1)
    """The kinds of corruption: `reverb`, `noise`, `music`, `babble`, `telephone` or `codec`. An
    utterance gets every kind once before any kind twice."""
    speeds: tuple[Annotated[float, Field(ge=0.5, le=2)], ...] = ()
    """Speed perturbation factors, such as `[0.9, 1.1]`. Each speed counts as a new speaker."""
    noise_snrs: tuple[Decibels, ...] = Field((15, 10, 5, 0), min_length=1)
    """Signal-to-noise ratios in dB; one is drawn for each clip."""
    music_snrs: tuple[Decibels, ...] = Field((15, 10, 8, 5), min_length=1)
    """Signal-to-music ratios in dB."""
    babble_snrs: tuple[Decibels, ...] = Field((20, 17, 15, 13), min_length=1)
    """Signal-to-babble ratios in dB; one is drawn for each talker."""
    babble_talkers: tuple[Annotated[int, Field(ge=1, le=100)], ...] = Field(
        (3, 4, 5, 6, 7), min_length=1
    )
    """Numbers of talkers; one is drawn for each copy."""
    codecs: tuple[Codec, ...] = Field(("gsm", "mp3"), min_length=1)
    """One is drawn for each `codec` copy. `opus` is available too, but ten times slower."""
    seed: int = Field(0, ge=0)
    """Random seed. It is combined with the utterance's id."""

    @field_validator("kinds")
    @classmethod
    def _each_kind_once(cls, kinds: tuple[Corruption, ...]) -> tuple[Corruption, ...]:
        return tuple(dict.fromkeys(kinds))

    @field_validator("speeds")
    @classmethod
    def _each_further_speed_once(cls, speeds: tuple[float, ...]) -> tuple[float, ...]:
        return tuple(speed for speed in dict.fromkeys(speeds) if speed != 1)

    @model_validator(mode="after")
    def _some_kind_is_possible(self) -> Self:
        if self.copies and not self.possible_kinds:
            raise ValueError(
                "the only kind is music, and there is no music folder. "
                "Set `music`, add another of `kinds`, or set `copies: 0`."
            )
        return self

    @property
    def possible_kinds(self) -> tuple[Corruption, ...]:
        """The kinds, without music if it has no folder: the others can be simulated."""
        return tuple(kind for kind in self.kinds if kind != "music" or self.music is not None)

    def folder(self, kind: Corruption) -> str | None:
        folders = {"reverb": self.rirs, "noise": self.noise, "music": self.music}
        return self.babble if kind == "babble" else folders.get(kind)
