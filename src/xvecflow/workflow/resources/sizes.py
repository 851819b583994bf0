"""Estimates of a plan's hours, utterances and frames, from a sample of its audio."""

import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from xvecflow.audio.loader import AudioLoader
from xvecflow.audio.source import AudioSource, UnusableAudio
from xvecflow.config.augment import AugmentSettings
from xvecflow.config.features import FeatureSettings
from xvecflow.corpus.datasets.facts import TYPICAL_SECONDS, Facts
from xvecflow.corpus.selection import Selection
from xvecflow.egs.sampler import ArchiveSizes, plan_archives
from xvecflow.errors import InputError
from xvecflow.features.front_end import FrontEnd
from xvecflow.formats.digests import digest
from xvecflow.formats.versioned import Format, read_json, write_json
from xvecflow.workflow import paths
from xvecflow.workflow.plan import Plan
from xvecflow.workflow.plan.checks import known_speakers
from xvecflow.workflow.plan.sources import Source
from xvecflow.workflow.plan.stores import AugmentedStore, Copies, Egs, EncodedStore, Store, Training

# For a download that states no size.
_USUAL_UTTERANCES = 2000
_DECODED = 24
_MOST_DECODED_SECONDS = 30.0

AMOUNT_FORMAT = Format("audio-amount", 1, checksummed=True)


class Amount(NamedTuple):
    """An amount of audio."""

    utterances: int
    seconds: float
    frames: float
    """Frames of speech, after the VAD."""

    def byte_store_bytes(self, dim: int) -> float:
        """Return the size of its rows at a byte a value. Each utterance's scale fills 8 rows."""
        return (self.frames + 8 * self.utterances) * dim


def measure(facts: Facts, features: FeatureSettings) -> Amount:
    """Estimate a source's length and its share of speech from a sample of its files."""
    loader = AudioLoader(features.sample_rate)
    utterances = facts.utterances or _USUAL_UTTERANCES
    sample = facts.sample
    if facts.seconds or any(audio.is_command for audio in sample):
        sample = sample[:_DECODED]
    lengths = {}
    for audio in sample:
        with suppress(UnusableAudio):
            lengths[audio] = loader.duration(audio)
    seconds = facts.seconds or _total_seconds(lengths, utterances, facts.file_bytes)
    share = _speech_share(lengths, loader, FrontEnd(features))
    return Amount(utterances, seconds, seconds * share * 1000 / features.frame_shift)


def _total_seconds(lengths: dict[AudioSource, float], count: int, file_bytes: int | None) -> float:
    if not lengths:
        return count * TYPICAL_SECONDS
    if file_bytes:
        # Seconds per byte vary far less than seconds per file.
        sampled_bytes = sum(Path(audio.location).stat().st_size for audio in lengths)
        return sum(lengths.values()) * file_bytes / sampled_bytes
    return sum(lengths.values()) * count / len(lengths)


def _speech_share(
    lengths: dict[AudioSource, float], loader: AudioLoader, front_end: FrontEnd
) -> float:
    speech = frames = 0
    for audio, seconds in list(lengths.items())[:_DECODED]:
        excerpt = replace(audio, end=audio.start + min(seconds, _MOST_DECODED_SECONDS))
        with suppress(UnusableAudio):
            decisions = front_end.speech(loader.load(excerpt).samples)
            speech, frames = speech + int(decisions.sum()), frames + len(decisions)
    return speech / frames if speech else 1.0


class Sizes:
    """Estimates the amounts of audio in a plan's stores and egs."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    def of_source(self, source: Source, features: FeatureSettings) -> Amount:
        # Kept on disk, so that cluster jobs don't each open audio to learn their own size.
        key = digest(source.key, source.facts.seconds, features.changed())
        record = paths.SCAN_CACHE / f"amount-{key}.json"
        with suppress(InputError):
            return Amount(*read_json(record, AMOUNT_FORMAT)["amount"])
        amount = measure(source.facts, features)
        write_json(record, AMOUNT_FORMAT, {"amount": amount})
        return amount

    def of_store(self, store: Store) -> Amount:
        return self.of_source(store.source, store.features)

    def of_copies(self, store: AugmentedStore) -> Amount:
        return copies_of(self.of_store(store.clean), store.augment)

    def of_encoded(self, store: EncodedStore) -> Amount:
        heard = store.waveforms
        return self.of_store(heard) if isinstance(heard, Store) else self.of_copies(heard)

    def of_chosen_copies(self, copies: Copies) -> Amount:
        """Return the copies that a back end uses. `longest` is taken as twice the mean length."""
        store, choice = copies.augmented, copies.choice
        clean, most = self.of_store(store.clean), choice.per_utterance or math.inf
        speeds = store.augment.speeds if choice.other_speeds else ()
        corrupted, per_speed = min(store.augment.copies, most), min(store.augment.copies + 1, most)
        count = corrupted + per_speed * len(speeds)
        stretch, share = corrupted + per_speed * sum(1 / speed for speed in speeds), 1.0
        if choice.within and (kept := choice.within.max_utterances):
            sources = (self._plan.audio.sources[key] for key in choice.within.sources())
            whole = total(self.of_source(source, store.clean.features) for source in sources)
            share = min(1, kept / whole.utterances)
        stretch *= min(1, 2 * share)
        utterances = round(clean.utterances * count * share)
        return Amount(utterances, clean.seconds * stretch, clean.frames * stretch)

    def windows(self, store: Store) -> float:
        """Return the number of diarization windows in a store."""
        amount, shift = self.of_store(store), self._plan.config.diarization.shift
        return max(amount.utterances, amount.frames * store.features.frame_shift / 1000 / shift)

    def candidates(self, store: Store) -> float:
        """Return the number of candidate speakers that one system finds in a store."""
        most, utterances = (
            self._plan.config.diarization.max_speakers,
            self.of_store(store).utterances,
        )
        return 2 * min(most * utterances, self.windows(store)) - utterances

    def of_egs(self, egs: Egs) -> Amount:
        whole = total([*map(self.of_store, egs.clean), *map(self.of_copies, egs.augmented)])
        return self.cut(whole, egs.data, egs.clean[0].features)

    def cut(self, whole: Amount, selection: Selection, features: FeatureSettings) -> Amount:
        """Return the part of `whole` that a selection keeps.

        Speakers are taken to have equal shares, and the longest utterances twice the mean length.
        """
        sources = [self._plan.audio.sources[key] for key in selection.sources()]
        speakers = {name for source in sources for name in source.facts.speakers or ()}
        kept = 1 - len(speakers & _excluded(selection)) / max(1, len(speakers))
        clean = kept * sum(self.of_source(source, features).utterances for source in sources)
        longest = min(1, (selection.max_utterances or math.inf) / max(1, clean))
        count, length = kept * longest, kept * min(1, 2 * longest)
        return Amount(
            round(whole.utterances * count), whole.seconds * length, whole.frames * length
        )

    def layout(self, egs: Egs) -> ArchiveSizes:
        return plan_archives(egs.settings, max(1, round(self.of_egs(egs).frames)))

    def speakers(self, training: Training) -> int:
        """Return the classes of the output layer, counting each speed."""
        model = self._plan.config.models[training.model]
        people = known_speakers(self._plan.datasets[name] for name in model.data)
        return len(people) * (1 + len(model.augment.speeds))

    def parameters(self, training: Training) -> int:
        return training.spec.with_classes(max(2, self.speakers(training))).parameters


def _excluded(selection: Selection) -> set[str]:
    """Return the speakers that a selection excludes, itself or in every one of its parts."""
    of_parts = [_excluded(part) for part in selection.parts]
    return set(selection.exclude_speakers) | (set.intersection(*of_parts) if of_parts else set())


def copies_of(clean: Amount, augment: AugmentSettings) -> Amount:
    """Return the amount of augmented audio that is made from `clean`."""
    count = augment.copies + len(augment.speeds) * (1 + augment.copies)
    stretch = augment.copies + sum(1 / speed for speed in augment.speeds) * (1 + augment.copies)
    return Amount(clean.utterances * count, clean.seconds * stretch, clean.frames * stretch)


def total(amounts: Iterable[Amount]) -> Amount:
    utterances, seconds, frames = map(sum, zip(*amounts, strict=True))
    return Amount(utterances, seconds, frames)
