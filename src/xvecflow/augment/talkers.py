"""Babble from the training set itself."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest

import numpy as np

from xvecflow.audio.loader import AudioLoader
from xvecflow.audio.resample import Samples
from xvecflow.audio.source import AudioSource, UnusableAudio
from xvecflow.augment.draws import generator
from xvecflow.augment.windows import from_peak, is_lull, looped
from xvecflow.corpus.utterances import Utterance
from xvecflow.errors import InputError

logger = logging.getLogger(__name__)

POOL_SIZE = 256
EXCERPT_SECONDS = 6.0
_CANDIDATES = 16 * POOL_SIZE


class TalkerPool:
    """Excerpts of as many speakers as fit, the same in every shard and each decoded once."""

    def __init__(self, talkers: Sequence[Utterance], seed: int, loader: AudioLoader) -> None:
        self._members = _spread_over_speakers(talkers, generator(seed, "talkers"))
        self._excerpts: dict[int, Samples | None] = {}
        self._loader = loader

    def background(self, length: int, random: np.random.Generator, speaker: str | None) -> Samples:
        """Return `length` samples of anyone but `speaker`."""
        for index in random.permutation(len(self._members)).tolist():
            if self._members[index].speaker == speaker:
                continue
            if index not in self._excerpts:
                self._excerpts[index] = self._read_excerpt(self._members[index].audio)
            if (excerpt := self._excerpts[index]) is not None:
                window = looped(excerpt, int(random.integers(len(excerpt))), length)
                return from_peak(excerpt, length) if is_lull(window, excerpt) else window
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
