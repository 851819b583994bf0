"""The copies of an utterance: at each speed, the clean samples and their corruptions."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from xvecflow.audio.resample import Samples, resample
from xvecflow.augment.clips import ClipReader
from xvecflow.augment.corruptions import Corrupter
from xvecflow.augment.draws import generator
from xvecflow.config.augment import AugmentSettings
from xvecflow.corpus.utterances import Utterance

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class SpeedGroup:
    speed: float
    clean: Samples
    corrupted: Iterator[tuple[str, Samples]]
    """Named copies, aligned with `clean` and as long. Each is made when it is asked for."""


class Augmenter:
    """A copy depends on the settings, the clips and the utterance, never on order or sharding.

    `talkers` make the babble when it has no folder, and must be the same in every shard.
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
        """The clips that were drawn so far and passed over, with the reasons."""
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
            turn, place = divmod(copy, len(kinds))
            kind = kinds[generator(*key, "kinds", turn).permutation(len(kinds))[place]]
            name = f"{kind}{turn + 1}" if turn else kind
            random = generator(*key, copy)
            yield name, self._corrupter.corrupt(kind, clean, utterance.speaker, random)
