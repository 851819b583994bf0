"""The kinds of copy: the four of Kaldi's recipe, and two channels."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np

from xvecflow.audio.resample import Samples
from xvecflow.augment.channels import telephone, transcode
from xvecflow.augment.clips import ClipReader
from xvecflow.augment.draws import choose
from xvecflow.augment.folders import ClipFolder
from xvecflow.augment.mixing import Addition, add_sounds, reverberate
from xvecflow.augment.simulated import draw_noise, draw_room
from xvecflow.augment.talkers import TalkerPool
from xvecflow.config.augment import AugmentSettings, Corruption
from xvecflow.corpus.utterances import Utterance

NOISE_GAP_SECONDS = 1
# A longer recording changes its background, which bounds the memory that one takes.
STRETCH_SECONDS = 60

Background = Callable[[int, np.random.Generator], Samples]


class Corrupter:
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
                rooms = self._folders.get(kind)
                response = rooms.response(random) if rooms else draw_room(self._rate, random)
                return reverberate(clean, response)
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
            room = min(length - start, STRETCH_SECONDS * self._rate)
            sound = noises.foreground(room, random) if noises else draw_noise(self._rate, random)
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
        for start, end in pairwise([*range(0, length, STRETCH_SECONDS * self._rate), length]):
            yield Addition(draw(end - start, random), start, snr)
