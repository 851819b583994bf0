"""Drawing the sounds to mix in: from a folder of clips or, for babble, from the training set."""

import hashlib
import json
import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import TypeVar

import numpy as np

from xvecflow.audio.loader import AudioLoader
from xvecflow.audio.samples import Samples
from xvecflow.audio.source import AudioSource, UnusableAudio
from xvecflow.augment.clips import BLOCK_SECONDS, SILENCE, Clip, ClipReader
from xvecflow.augment.effects import power, reverberate
from xvecflow.augment.simulated import draw_room
from xvecflow.augment.sources import clip_files
from xvecflow.config.augment import Corruption
from xvecflow.corpus.utterances import Utterance
from xvecflow.errors import InputError

logger = logging.getLogger(__name__)

T = TypeVar("T")

_MIN_RELATIVE_POWER = 1e-3

_ATTEMPTS = 16

POOL_SIZE = 256
EXCERPT_SECONDS = 6.0
_CANDIDATES = 16 * POOL_SIZE


def generator(*key: str | float) -> np.random.Generator:
    """Return a generator seeded by the key alone, so that draws do not depend on their order."""
    return np.random.default_rng(int.from_bytes(hashlib.sha256(json.dumps(key).encode()).digest()))


def choose(options: Sequence[T], random: np.random.Generator) -> T:
    return options[int(random.integers(len(options)))]


def looped(sound: Samples, start: int, length: int) -> Samples:
    """Return `length` samples from `start` on, looping the sound if it is too short."""
    if start + length <= len(sound):
        return sound[start : start + length]
    return np.resize(np.roll(sound, -start), length)


def _window_from_peak(sound: Samples, length: int) -> Samples:
    """Return the window that starts at the loudest sample, so is sure to hold sound."""
    return looped(sound, int(np.abs(sound).argmax()), length)


def _is_too_quiet(window: Samples, surroundings: Samples) -> bool:
    """Whether scaling the window to an SNR would only amplify hiss or rounding errors."""
    return power(window) < max(SILENCE**2, _MIN_RELATIVE_POWER * power(surroundings))


class ClipFolder:
    """Draws noises, backgrounds and impulse responses from a folder.

    A draw that hits an unusable clip or a near-silent window is repeated. Known bad clips stay
    among the candidates, so that a draw does not depend on earlier ones.
    """

    def __init__(
        self, kind: Corruption, folder: Path, reader: ClipReader, section: str = "augment"
    ) -> None:
        channel = 0 if kind == "reverb" else None
        files = clip_files(kind, folder, section)
        self._sources = [AudioSource(str(path), channel=channel) for path in files]
        self._other_fix = f", or take {kind} out of `augment.kinds`" * (section == "augment")
        self._folder = folder
        self._reader = reader

    def response(self, random: np.random.Generator) -> Samples:
        found = self._draw(self._first_audible_block, random)
        return self._first_audible_block(self._any_clip(random)) if found is None else found

    def foreground(self, remaining: int, random: np.random.Generator) -> Samples:
        """Return a short clip whole, or a long one's window of `remaining` samples or a block."""

        def cut(clip: Clip) -> Samples | None:
            if clip.blocks == 1:
                return self._first_audible_block(clip)
            rate = self._reader.sample_rate
            length = min(max(remaining, BLOCK_SECONDS * rate), clip.seconds * rate)
            return self._window(clip, round(length), random)

        found = self._draw(cut, random)
        return self._first_audible_block(self._any_clip(random)) if found is None else found

    def background(self, length: int, random: np.random.Generator) -> Samples:
        found = self._draw(lambda clip: self._window(clip, length, random), random)
        if found is None:
            return _window_from_peak(self._first_audible_block(self._any_clip(random)), length)
        return found

    def _draw(
        self, cut: Callable[[Clip], Samples | None], random: np.random.Generator
    ) -> Samples | None:
        for _ in range(_ATTEMPTS):
            source = choose(self._sources, random)
            clip = self._reader.open(source)
            try:
                if clip is not None and (sound := cut(clip)) is not None:
                    return sound
            except UnusableAudio as reason:
                self._reader.skip(source, reason)
        return None

    def _window(self, clip: Clip, length: int, random: np.random.Generator) -> Samples | None:
        index = int(random.integers(clip.blocks))
        first = self._reader.read(clip, index)
        start = int(random.integers(len(first)))
        pieces = [first]
        while sum(map(len, pieces)) < start + length and len(pieces) < clip.blocks:
            pieces.append(self._reader.read(clip, (index + len(pieces)) % clip.blocks))
        window = looped(np.concatenate(pieces), start, length)
        return None if _is_too_quiet(window, first) else window

    def _first_audible_block(self, clip: Clip) -> Samples:
        return self._reader.read(clip, clip.first_audible)

    def _any_clip(self, random: np.random.Generator) -> Clip:
        for index in random.permutation(len(self._sources)):
            if clip := self._reader.open(self._sources[index]):
                return clip
        example = Path(self._sources[0].location)
        raise InputError(
            f"{self._folder}: none of its {len(self._sources)} audio files can be used "
            f"({example.name}: {self._reader.unusable[example]}). "
            f"Give another folder{self._other_fix}."
        )


class TalkerPool:
    """Babble from the training set: excerpts of many speakers, the same in every shard."""

    def __init__(self, talkers: Sequence[Utterance], seed: int, loader: AudioLoader) -> None:
        self._members = _spread_over_speakers(talkers, generator(seed, "talkers"))
        self._excerpts: dict[int, Samples | None] = {}
        self._loader = loader

    def background(self, length: int, random: np.random.Generator, speaker: str | None) -> Samples:
        """Return `length` samples of anyone but `speaker`, if that is known."""
        for index in random.permutation(len(self._members)).tolist():
            if speaker and self._members[index].speaker == speaker:
                continue
            if index not in self._excerpts:
                self._excerpts[index] = self._read_excerpt(self._members[index].audio)
            if (excerpt := self._excerpts[index]) is not None:
                window = looped(excerpt, int(random.integers(len(excerpt))), length)
                return (
                    _window_from_peak(excerpt, length) if _is_too_quiet(window, excerpt) else window
                )
        raise InputError(
            f"The training data has no speaker besides '{speaker}' to make babble from. "
            "Set `augment.babble` to a folder of speech, or take babble out of `augment.kinds`."
        )

    def _read_excerpt(self, source: AudioSource) -> Samples | None:
        try:
            spare = self._loader.duration(source) - EXCERPT_SECONDS
            if spare > 0:
                start = source.start + spare / 2
                source = replace(source, start=start, end=start + EXCERPT_SECONDS)
            return self._loader.load(source).samples.copy()
        except UnusableAudio as reason:
            logger.info("%s: its middle is not used for babble: %s", source.location, reason)
            return None


def _spread_over_speakers(
    talkers: Sequence[Utterance], random: np.random.Generator
) -> list[Utterance]:
    by_speaker = defaultdict(list)
    for index in random.choice(len(talkers), min(len(talkers), _CANDIDATES), replace=False):
        talker = talkers[int(index)]
        by_speaker[talker.speaker].append(talker)
    rounds = zip_longest(*by_speaker.values())
    return [talker for turn in rounds for talker in turn if talker is not None][:POOL_SIZE]


def in_a_room(
    clean: Samples, rooms: ClipFolder | None, rate: int, random: np.random.Generator
) -> Samples:
    """Reverberate with one of `rooms`, or without any in a simulated room."""
    return reverberate(clean, rooms.response(random) if rooms else draw_room(rate, random))
