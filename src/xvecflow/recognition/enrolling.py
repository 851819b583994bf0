"""Embedding recordings into a gallery, and embedding them again for another model."""

import hashlib
import logging
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from xvecflow.arrays import Float32s
from xvecflow.audio.opening import file_version
from xvecflow.audio.source import AudioSource
from xvecflow.config.features import FeatureSettings
from xvecflow.corpus.datasets.listing import list_dataset
from xvecflow.corpus.utterances import Listing
from xvecflow.errors import InputError
from xvecflow.recognition.answers import DecisionRule, Enrolled
from xvecflow.recognition.audio_warnings import is_anonymous
from xvecflow.recognition.enrollment_checks import find_doubts
from xvecflow.recognition.gallery import Gallery
from xvecflow.recognition.inputs import Audio, AudioInput, list_recordings, speaker_of
from xvecflow.recognition.speech import (
    AudioSide,
    Marks,
    OneChannel,
    Progress,
    check_enrolled_channel,
    marked,
    read_marks,
)
from xvecflow.recognition.system import System
from xvecflow.speech.marks import SpeechMarks
from xvecflow.system.gallery_store import GalleryStore, Origin, StoredRecording, clean_name

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_SAVES = 5
_MOST_LISTED = 10
# Audio is recognised at one rate, whatever the model's, so that a rebuild changes no digest.
_FOR_DIGESTS = FeatureSettings(sample_rate=16000)
_LEVELS = 12
_LEVEL_TOLERANCE_DB = 1.0
_QUIET_DB = -50


class _Given(NamedTuple):
    speaker: str
    audio: Audio
    sample_rate: int | None = None
    label: str | None = None
    """What to call it in the result, if its path does not tell it from others."""


class Enroller:
    """One call's enrollments."""

    def __init__(
        self,
        system: System,
        gallery: Gallery,
        threshold: float | None,
        channel: OneChannel,
        speech: Marks,
        progress: Progress | None,
    ) -> None:
        if not isinstance(system, System):
            raise InputError("Give the system first: gallery.enroll(system, name, audio).")
        DecisionRule(threshold=threshold)
        check_enrolled_channel(channel)
        gallery.check(system)
        self._system, self._gallery, self._store = system, gallery, gallery._store
        self._threshold, self._channel, self._progress = threshold, channel, progress
        self._marks = read_marks(speech)
        self._results: list[Enrolled] = []
        self._unsaved: list[tuple[int, StoredRecording]] = []
        self._notes: dict[int, list[str]] = {}

    def enroll_person(
        self, name: str, audio: Audio | Sequence[Audio], sample_rate: int | None
    ) -> list[Enrolled]:
        name = clean_name(name)
        with self._system.counting_warnings():
            recordings = list_recordings(audio, self._system._warnings)
            if not recordings:
                raise InputError("There is no recording to enroll. Give one.")
            if len(recordings) > 1 and not isinstance(self._marks, SpeechMarks | None):
                raise InputError(
                    "Start and end times mark one recording. For several, give a file."
                )
            self._embed_all([_Given(name, each, sample_rate) for each in recordings])
            return self._finish("")

    def enroll_listing(self, listing: Listing, dataset: str) -> list[Enrolled]:
        for name, path, reason in listing.left_out:
            self._results.append(Enrolled(speaker_of(name), path, error=f"{path}: {reason}."))
        given = [
            _Given(each.speaker, each.audio, label=each.id if _is_part(each.audio) else None)
            for each in listing.utterances
        ]
        with self._system.counting_warnings():
            self._embed_all(given, _SECONDS_BETWEEN_SAVES)
            return self._finish(f"{dataset}: none of its audio can be used. For example, ")

    def _embed_all(self, given: Sequence[_Given], save_every: float = np.inf) -> None:
        saved, known = time.monotonic(), set[str]()
        for done, each in enumerate(given, 1):
            result = Enrolled(each.speaker, each.label or "the audio")
            try:
                audio = AudioInput(each.audio, each.sample_rate)
                if is_anonymous(audio.name) and len(given) > 1:
                    audio.name += f" (recording {done})"
                result = replace(result, file=each.label or audio.name)
                if not each.speaker:
                    raise InputError(f"{result.file}: has no speaker: the dataset names none.")
                result = replace(result, speaker=clean_name(each.speaker))
                side = self._side(audio)
                digest, levels = fingerprint(side)
            except InputError as fault:
                self._results.append(replace(result, error=str(fault)))
            else:
                if result.speaker not in known:
                    known.add(result.speaker)
                    self._note_spelling(result.speaker)
                self._embed(result, side, digest, _origin(side, levels))
            if time.monotonic() - saved > save_every:
                self._save()
                saved = time.monotonic()
            if self._progress:
                self._progress(done, len(given))

    def _side(self, audio: AudioInput) -> AudioSide:
        source, channel = audio.source, self._channel
        if source and source.mix_is_wanted:
            channel = "mix"
        elif (source and source.channel is not None) or (channel and audio.channels == 1):
            channel = None
        return marked(AudioSide(audio, channel, is_enrolled=True), self._marks, required=False)

    def _embed(self, result: Enrolled, side: AudioSide, digest: str, origin: Origin | None) -> None:
        copies = self._store.copies(digest, self._system._model)
        copies += [each for _, each in self._unsaved if each.digest == digest]
        own = [each for each in copies if each.speaker == result.speaker]
        try:
            voice = own[0] if own else self._system._embed_side(side)
        except InputError as fault:
            self._results.append(replace(result, error=str(fault)))
            return
        if copies and not own:
            self._note(f"is the same audio as a recording of '{copies[0].speaker}'")
        new = StoredRecording(result.speaker, digest, voice.seconds, origin, voice.xvector)
        self._unsaved.append((len(self._results), new))
        self._results.append(result)

    def _note_spelling(self, name: str) -> None:
        if other := self._store.other_spelling(name):
            self._note(f"starts a new person, '{name}', although '{other}' is enrolled")

    def _note(self, warning: str) -> None:
        self._notes.setdefault(len(self._results), []).append(warning)

    def _save(self) -> None:
        unsaved, self._unsaved = self._unsaved, []
        if unsaved:
            added = self._store.add(self._system._model, [each for _, each in unsaved])
            for (place, _), (number, is_new) in zip(unsaved, added, strict=True):
                self._results[place] = replace(self._results[place], id=number, is_new=is_new)

    def _finish(self, if_none_is_usable: str) -> list[Enrolled]:
        self._save()
        results = self._results
        if all(each.error for each in results):
            raise InputError(f"{if_none_is_usable}{results[0].error}")
        try:
            self._store.database.finish_erasing()
        except InputError as error:
            logger.warning("%s", error)
        new = [each for each in results if each.is_new]
        doubts = find_doubts(self._system, self._gallery, new, self._threshold)
        for place, each in enumerate(results):
            if each.error:
                self._system._warnings.add_left_out(each.file, each.error, "It is not enrolled.")
            elif each.is_new:
                warnings = (*self._notes.get(place, ()), *doubts.get(each.id or 0, ()))
                results[place] = replace(each, warnings=warnings)
        lines = [f"{each.file}: {text}." for each in results for text in each.warnings]
        for line in _first_few(lines, "warnings, which --json lists"):
            logger.warning("%s", line)
        return results


def list_speakers(dataset: Path, allow_commands: bool) -> Listing:
    """List a dataset. As in a folder of enrolled speakers, a file at its top is a speaker too."""
    listing = list_dataset(dataset, allow_commands=allow_commands)
    utterances = listing.utterances
    if dataset.is_dir():
        utterances = [
            replace(each, speaker=speaker_of(each.id))
            if not each.speaker and Path(each.audio.location).name == each.id
            else each
            for each in utterances
        ]
    if not any(each.speaker for each in utterances):
        raise InputError(
            f"{dataset}: names no speakers. Give a folder with a file or a subfolder for each, a "
            "Kaldi data directory with utt2spk, or a table with a column 'speaker'."
        )
    return replace(listing, utterances=utterances)


def fingerprint(side: AudioSide) -> tuple[str, list[float]]:
    """Return a hash of the samples and their marks, and the level in dB of each part of them."""
    hashed, levels = hashlib.sha256(), list[float]()
    for block in side.audio.blocks(_FOR_DIGESTS, side.number):
        hashed.update(np.ascontiguousarray(block.samples, "<f4").data)
        if not levels:
            parts = np.array_split(block.samples, _LEVELS)
            powers = [np.square(each, dtype=np.float64).sum() / max(len(each), 1) for each in parts]
            levels = np.round(10 * np.log10(np.add(powers, 10 ** (_QUIET_DB / 10))), 1).tolist()
    if side.marks is not None:
        hashed.update(np.ascontiguousarray(side.marks, "<f8").tobytes())
    return hashed.hexdigest()[:32], levels


def rebuild(
    system: System,
    store: GalleryStore,
    drop_missing: bool,
    allow_commands: bool,
    progress: Progress | None,
) -> list[StoredRecording]:
    """Return the recordings that were dropped. The gallery changes in one step, at the end."""
    xvectors: dict[int, tuple[Float32s, float] | None] = {}
    dropped: list[tuple[StoredRecording, InputError]] = []
    while True:
        waiting = [each for each in store.recordings()[0] if each.id not in xvectors]
        _require_consent(store, waiting, allow_commands)
        if not drop_missing:
            # Before hours of embedding, since these are known at once.
            _refuse_missing(store, [(each, fault) for each in waiting if (fault := _absence(each))])
        with system.counting_warnings():
            for done, each in enumerate(waiting, 1):
                try:
                    xvectors[each.id] = _embed_again(system, each)
                except InputError as fault:
                    xvectors[each.id] = None
                    dropped.append((each, InputError(str(fault))))
                if progress:
                    progress(done, len(waiting))
        if not drop_missing:
            _refuse_missing(store, dropped)
        if dropped and not any(xvectors.values()):
            raise InputError(
                f"{store.path}: is unchanged, as none of its recordings can be read again. "
                f"For example, {dropped[0][1]}"
            )
        if store.replace_model(system._model, xvectors):
            for line in _first_few(_faults(dropped), "recordings"):
                logger.warning("Dropped %s", line)
            return [each for each, _ in dropped]


def _require_consent(
    store: GalleryStore, recordings: Sequence[StoredRecording], allow_commands: bool
) -> None:
    if not allow_commands and any(e.origin and e.origin.source.is_command for e in recordings):
        raise InputError(
            f"{store.path}: some of its audio came from shell commands, which would run with your "
            "permissions. 'xvecflow gallery list GALLERY --recordings' shows them. If you trust "
            "them, add --allow-commands (allow_commands=True)."
        )


def _embed_again(system: System, stored: StoredRecording) -> tuple[Float32s, float]:
    if fault := _absence(stored):
        raise fault
    assert stored.origin
    source, speech = stored.origin.source, stored.origin.speech
    channel: OneChannel = "mix" if source.mix_is_wanted else None
    side = marked(AudioSide(AudioInput(source, None), channel), read_marks(speech))
    # Not by the digest, which a newer decoder or resampler may change.
    _, levels = fingerprint(side)
    if not np.allclose(levels, stored.origin.levels, rtol=0, atol=_LEVEL_TOLERANCE_DB):
        raise InputError(f"{side.name}: now holds other audio than was enrolled.")
    voice = system._embed_side(side._replace(is_enrolled=True))
    return voice.xvector, voice.seconds


def _absence(stored: StoredRecording) -> InputError | None:
    if not stored.origin:
        return InputError("it was not given as a file, so it has no path.")
    source = stored.origin.source
    try:
        with AudioInput.naming(source.location):
            file_version(source)
    except InputError as fault:
        return InputError(str(fault))
    return None


def _refuse_missing(
    store: GalleryStore, faults: Sequence[tuple[StoredRecording, InputError]]
) -> None:
    if faults:
        listed = "".join(f"\n  {line}" for line in _first_few(_faults(faults), "recordings"))
        raise InputError(
            f"{store.path}: is unchanged, as {len(faults):,} of its recordings cannot be embedded "
            f"again:{listed}\nPut the files back, or enroll them from their new place with the old "
            "system. To erase them instead, add --drop-missing (drop_missing=True)."
        )


def _faults(faults: Iterable[tuple[StoredRecording, InputError]]) -> list[str]:
    return [f"recording {each.id} of '{each.speaker}': {fault}" for each, fault in faults]


def _first_few(lines: list[str], kind: str) -> list[str]:
    more = len(lines) - _MOST_LISTED
    return lines[:_MOST_LISTED] + [f"... and {more:,} more {kind}."] * (more > 0)


def _is_part(source: AudioSource) -> bool:
    return source.is_command or bool(source.start) or source.end is not None


def _origin(side: AudioSide, levels: list[float]) -> Origin | None:
    if not (source := side.audio.source):
        return None
    source = replace(
        source,
        # Links are not followed, as the user may point them elsewhere when the files move.
        location=source.location if source.is_command else str(Path(source.location).absolute()),
        channel=side.number - 1 if side.number else source.channel,
        mix_is_wanted=side.channel == "mix",
    )
    return Origin(source, None if side.marks is None else side.marks.tolist(), levels)
