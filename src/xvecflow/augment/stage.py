"""The job that stores the features of one shard's augmented copies."""

import logging
from collections.abc import Mapping
from pathlib import Path

from xvecflow.audio.loader import AudioLoader
from xvecflow.audio.source import UnusableAudio
from xvecflow.augment.augmenter import Augmenter, SpeedGroup
from xvecflow.config.augment import AugmentSettings
from xvecflow.config.features import FeatureSettings
from xvecflow.corpus.datasets.fingerprint import ChangeCheck
from xvecflow.corpus.selection import Selection
from xvecflow.corpus.utterances import Utterance, read_utterances
from xvecflow.errors import InputError
from xvecflow.features.front_end import FrontEnd
from xvecflow.features.stage import share_of
from xvecflow.features.store import Entry, Shard, ShardWriter, write_shard
from xvecflow.speech.regions import Regions, read_regions

logger = logging.getLogger(__name__)


def augment_shard(
    table: Path,
    clean: list[Path],
    output: Path,
    features: FeatureSettings,
    augment: AugmentSettings,
    shard: int = 1,
    excluded: Selection | None = None,
    speech: Path | None = None,
) -> None:
    """Store the features of corrupted and speed-changed copies. No audio is written.

    `clean` names all the shards of clean features, which record the audio that was skipped. The
    speakers that `excluded` leaves out are neither copied nor used in babble. `speech` is as for
    `compute_features`: a copy keeps its original's speech regions.
    """
    skipped: set[str] = set()
    for path in clean:
        stored = Shard(path)
        skipped.update(stored.skipped)
    listed = read_utterances(table)
    unwanted = set(excluded.exclude_speakers if excluded else ())
    skipped.update(utterance.id for utterance in listed if utterance.speaker in unwanted)
    regions = read_regions(speech) if speech else {}
    talkers = [utterance for utterance in listed if utterance.id not in skipped]
    copy_writer = _CopyWriter(features, Augmenter(augment, features.sample_rate, talkers), regions)
    utterances = share_of(listed, shard, len(clean))
    unchanged = ChangeCheck(table, utterances)
    with write_shard(output, stored.source, features.dim, stored.encoding) as writer:
        for utterance in utterances:
            if utterance.id not in skipped:
                copy_writer.write_copies(utterance, writer)
                unchanged.check(utterance.audio)
    logger.info("stored %d copies", len(writer.entries))


class _CopyWriter:
    def __init__(
        self, features: FeatureSettings, augmenter: Augmenter, regions: Mapping[str, Regions]
    ) -> None:
        self._augmenter, self._regions = augmenter, regions
        self._rate = features.sample_rate
        self._loader = AudioLoader(features.sample_rate)
        self._front_end = FrontEnd(features)

    def write_copies(self, utterance: Utterance, writer: ShardWriter) -> None:
        try:
            samples = self._loader.load(utterance.audio).samples
        except UnusableAudio as reason:
            raise InputError(
                f"{utterance.audio.location}: was usable earlier in this run, and now is not "
                f"({reason}). Repeat the command."
            ) from reason
        for group in self._augmenter.copies(utterance, samples):
            self._write_group(utterance, group, writer)
            # Freed before the next is made: a copy of a long recording is large.
            del group

    def _write_group(self, utterance: Utterance, group: SpeedGroup, writer: ShardWriter) -> None:
        regions = self._regions.get(utterance.id)
        at_speed = None if regions is None else regions / group.speed
        speech = self._front_end.speech(group.clean, at_speed)
        if not speech.any():
            logger.warning(
                "Some utterances, such as '%s', have no speech at speed %g, so no copy.",
                *(utterance.id, group.speed),
            )
            return
        known = (utterance.id, utterance.speaker, len(group.clean) / self._rate, group.speed)
        if group.speed != 1:
            writer.add(Entry(*known), self._front_end(group.clean, speech).values)
        for corruption, corrupted in group.corrupted:
            writer.add(Entry(*known, corruption), self._front_end(corrupted, speech).values)
            del corrupted
