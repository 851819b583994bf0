"""Making the augmented copies of an utterance: speed perturbation, then each kind of corruption."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np

from xvecflow.audio.samples import Samples, resample
from xvecflow.augment.clips import ClipReader
from xvecflow.augment.effects import Addition, add_sounds, telephone, transcode
from xvecflow.augment.simulated import draw_noise
from xvecflow.augment.sounds import ClipFolder, TalkerPool, choose, generator, in_a_room
from xvecflow.config.augment import AugmentSettings, Corruption
from xvecflow.corpus.utterances import Utterance

logger = logging.getLogger(__name__)


NOISE_GAP_SECONDS = 1
# A longer recording gets a new background for each segment, which bounds the memory used.
SEGMENT_SECONDS = 60

Background = Callable[[int, np.random.Generator], Samples]


@dataclass(frozen=True)
class SpeedGroup:
    """An utterance at one speed, and its corrupted copies."""

    speed: float
    clean: Samples
    corrupted: Iterator[tuple[str, Samples]]
    """Named copies, aligned with `clean` and as long. Each is made when it is asked for."""


class Augmenter:
    """Makes an utterance's augmented copies.

    A copy depends on the settings, the clips and the utterance, never on order or sharding.
    `talkers` make the babble if `augment.babble` is unset, and must be alike in every shard.
    """

    def __init__(
        self, settings: AugmentSettings, sample_rate: int, talkers: Sequence[Utterance]
    ) -> None:
        self._settings = settings
        self._reader = ClipReader(sample_rate)
        self._corrupter = Corrupter(settings, self._reader, talkers)
        if settings.copies and settings.possible_kinds != settings.kinds:
            logger.info("No copies with music are made, as `augment.music` names no folder.")

    @property
    def unusable(self) -> dict[Path, str]:
        """The clips that were drawn so far and skipped, with the reasons."""
        return self._reader.unusable

    def copies(self, utterance: Utterance, samples: Samples) -> Iterator[SpeedGroup]:
        for speed in (1.0, *self._settings.speeds):
            yield self._group(utterance, samples, speed)

    def _group(self, utterance: Utterance, samples: Samples, speed: float) -> SpeedGroup:
        rate = self._reader.sample_rate
        # As on a tape, pitch and formants change with the tempo: that makes it a new speaker.
        clean = samples if speed == 1 else resample(samples, round(rate * speed), rate)
        return SpeedGroup(speed, clean, self._corrupted(utterance, clean, speed))

    def _corrupted(
        self, utterance: Utterance, clean: Samples, speed: float
    ) -> Iterator[tuple[str, Samples]]:
        kinds = self._settings.possible_kinds
        key = (self._settings.seed, utterance.id, speed)
        for copy in range(self._settings.copies):
            cycle, place = divmod(copy, len(kinds))
            kind = kinds[generator(*key, "kinds", cycle).permutation(len(kinds))[place]]
            name = f"{kind}{cycle + 1}" if cycle else kind
            random = generator(*key, copy)
            yield name, self._corrupter.corrupt(kind, clean, utterance.speaker, random)


class Corrupter:
    """Applies one kind of corruption: the four of Kaldi's recipe, a telephone line or a codec."""

    def __init__(
        self, settings: AugmentSettings, reader: ClipReader, talkers: Sequence[Utterance]
    ) -> None:
        self._settings = settings
        self._rate = reader.sample_rate
        self._talkers = TalkerPool(talkers, settings.seed, reader.loader)
        self._folders = {
            kind: ClipFolder(kind, Path(folder), reader)
            for kind in settings.kinds
            if settings.copies and (folder := settings.folder(kind)) is not None
        }

    def corrupt(
        self, kind: Corruption, clean: Samples, speaker: str | None, random: np.random.Generator
    ) -> Samples:
        match kind:
            case "reverb":
                return in_a_room(clean, self._folders.get(kind), self._rate, random)
            case "telephone":
                return telephone(clean, self._rate, random)
            case "codec":
                return transcode(clean, choose(self._settings.codecs, random), self._rate, random)
            case "noise":
                additions = self._noises(len(clean), random)
            case "music":
                music = self._folders[kind].background
                additions = self._backgrounds(music, self._settings.music_snrs, len(clean), random)
            case "babble":
                additions = self._babble(len(clean), speaker, random)
        return add_sounds(clean, additions)

    def _noises(self, length: int, random: np.random.Generator) -> Iterator[Addition]:
        noises = self._folders.get("noise")
        start = 0
        while start < length:
            remaining = min(length - start, SEGMENT_SECONDS * self._rate)
            sound = (
                noises.foreground(remaining, random) if noises else draw_noise(self._rate, random)
            )
            yield Addition(sound, start, choose(self._settings.noise_snrs, random))
            start += len(sound) + NOISE_GAP_SECONDS * self._rate

    def _babble(
        self, length: int, speaker: str | None, random: np.random.Generator
    ) -> Iterator[Addition]:
        speech = self._folders.get("babble")
        talker = speech.background if speech else partial(self._talkers.background, speaker=speaker)
        for _ in range(choose(self._settings.babble_talkers, random)):
            yield from self._backgrounds(talker, self._settings.babble_snrs, length, random)

    def _backgrounds(
        self, draw: Background, snrs: Sequence[float], length: int, random: np.random.Generator
    ) -> Iterator[Addition]:
        snr = choose(snrs, random)
        for start, end in pairwise([*range(0, length, SEGMENT_SECONDS * self._rate), length]):
            yield Addition(draw(end - start, random), start, snr)
