"""Draws from a folder of clips."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from xvecflow.audio.resample import Samples
from xvecflow.audio.source import AudioSource, UnusableAudio
from xvecflow.augment.clips import BLOCK_SECONDS, Clip, ClipReader
from xvecflow.augment.draws import choose
from xvecflow.augment.sources import clip_files
from xvecflow.augment.windows import from_peak, is_lull, looped
from xvecflow.config.augment import Corruption
from xvecflow.errors import InputError

_ATTEMPTS = 16


class ClipFolder:
    """A draw that meets an unusable clip or a lull is repeated, whether or not that was known."""

    def __init__(self, kind: Corruption, folder: Path, reader: ClipReader) -> None:
        channel = 0 if kind == "reverb" else None
        self._sources = [AudioSource(str(p), channel=channel) for p in clip_files(kind, folder)]
        self._kind = kind
        self._folder = folder
        self._reader = reader

    def response(self, random: np.random.Generator) -> Samples:
        found = self._attempt(self._first_sound, random)
        return self._first_sound(self._any_clip(random)) if found is None else found

    def foreground(self, room: int, random: np.random.Generator) -> Samples:
        """A short clip whole; of a long one, enough to fill `room` samples and judge its power."""

        def cut(clip: Clip) -> Samples | None:
            if clip.blocks == 1:
                return self._first_sound(clip)
            rate = self._reader.sample_rate
            length = min(max(room, BLOCK_SECONDS * rate), clip.seconds * rate)
            return self._window(clip, round(length), random)

        found = self._attempt(cut, random)
        return self._first_sound(self._any_clip(random)) if found is None else found

    def background(self, length: int, random: np.random.Generator) -> Samples:
        found = self._attempt(lambda clip: self._window(clip, length, random), random)
        if found is None:
            return from_peak(self._first_sound(self._any_clip(random)), length)
        return found

    def _attempt(
        self, cut: Callable[[Clip], Samples | None], random: np.random.Generator
    ) -> Samples | None:
        for _ in range(_ATTEMPTS):
            source = choose(self._sources, random)
            clip = self._reader.open(source)
            try:
                if clip is not None and (sound := cut(clip)) is not None:
                    return sound
            except UnusableAudio as reason:
                self._reader.pass_over(source, reason)
        return None

    def _window(self, clip: Clip, length: int, random: np.random.Generator) -> Samples | None:
        index = int(random.integers(clip.blocks))
        first = self._reader.read(clip, index)
        start = int(random.integers(len(first)))
        pieces = [first]
        while sum(map(len, pieces)) < start + length and len(pieces) < clip.blocks:
            pieces.append(self._reader.read(clip, (index + len(pieces)) % clip.blocks))
        window = looped(np.concatenate(pieces), start, length)
        return None if is_lull(window, first) else window

    def _first_sound(self, clip: Clip) -> Samples:
        return self._reader.read(clip, clip.first_audible)

    def _any_clip(self, random: np.random.Generator) -> Clip:
        for index in random.permutation(len(self._sources)):
            if clip := self._reader.open(self._sources[index]):
                return clip
        example = Path(self._sources[0].location)
        raise InputError(
            f"{self._folder}: none of its {len(self._sources)} audio files can be used "
            f"({example.name}: {self._reader.unusable[example]}). "
            f"Give another folder, or take {self._kind} out of `augment.kinds`."
        )
