"""The jobs that decode one shard of a source: speech, quality, features and the frames' times."""

import errno
import logging
from collections.abc import Callable, Sequence
from pathlib import Path

from xvecflow.audio.loader import AudioLoader
from xvecflow.audio.samples import Signal
from xvecflow.audio.source import AudioSource, UnusableAudio
from xvecflow.config.conditions import Degradation
from xvecflow.config.features import FeatureSettings, VadSettings
from xvecflow.corpus.channels import split_side_id
from xvecflow.corpus.datasets.fingerprint import ChangeCheck
from xvecflow.corpus.datasets.stage import is_from_kaldi
from xvecflow.corpus.recordings import group_recordings
from xvecflow.corpus.utterances import Utterance, read_utterances
from xvecflow.errors import InputError
from xvecflow.features.front_end import FrontEnd
from xvecflow.features.speech_times import SpeechTimes, write_speech_times
from xvecflow.features.store import Encoding, Entry, Shard, write_shard
from xvecflow.speech.detectors import DETECTORS
from xvecflow.speech.marks import SpeechMarks, marks_digest, within
from xvecflow.speech.quality import quality_of, write_qualities
from xvecflow.speech.regions import Regions, joined, read_regions, write_regions

logger = logging.getLogger(__name__)

# These errors come from the disk or the mount, so the audio must not be skipped for them.
_DISK_ERRORS = (
    errno.EIO,
    errno.ESTALE,
    errno.ENOSPC,
    errno.EMFILE,
    errno.ENOTCONN,
    errno.ETIMEDOUT,
)


def compute_features(
    table: Path,
    output: Path,
    source: str,
    features: FeatureSettings,
    encoding: Encoding,
    min_speech_frames: int,
    shard: int = 1,
    shards: int = 1,
    speech: Path | None = None,
    degradation: Degradation | None = None,
    clean_speech: Path | None = None,
) -> None:
    """Decode one shard of an utterance table, and store the features of its speech.

    `speech` holds the shard's regions of speech, unless the energy detector is to find them.
    """
    regions = read_regions(speech) if speech else None
    loader = AudioLoader(
        features.sample_rate, features.highest_frequency, from_kaldi=is_from_kaldi(table)
    )
    read, front_end = _reader(loader, degradation, clean_speech), FrontEnd(features)
    utterances = share_of(read_utterances(table), shard, shards)
    unchanged = ChangeCheck(table, utterances)
    with write_shard(output, source, features.dim, encoding) as writer:
        for utterance in utterances:
            try:
                samples, warnings = read(utterance)
                seconds = len(samples) / features.sample_rate
                decisions = None
                if regions is not None:
                    _require_regions(regions[utterance.id])
                    decisions = front_end.speech(samples, regions[utterance.id])
                computed = front_end(samples, decisions)
                _require_speech(len(computed.values), len(computed.speech), min_speech_frames)
            except UnusableAudio as reason:
                refuse_disk_error(utterance, reason)
                logger.info("skipped %s: %s", utterance.id, reason)
                writer.skipped[utterance.id] = str(reason)
                continue
            finally:
                unchanged.check(utterance.audio)
            writer.add(Entry(utterance.id, utterance.speaker, seconds), computed.values)
            for warning in warnings:
                writer.warnings.setdefault(warning, []).append(utterance.id)
    logger.info("stored %d utterances and skipped %d", len(writer.entries), len(writer.skipped))


def _reader(
    loader: AudioLoader, degradation: Degradation | None, clean_speech: Path | None
) -> Callable[[Utterance], tuple[Signal, tuple[str, ...]]]:
    """Return the function that gives an utterance's samples, and the warnings about them."""
    if degradation is None:
        return lambda utterance: loader.stream(utterance.audio)
    # Imported here, since most jobs do without the effects.
    from xvecflow.augment.conditions import Degrader

    degrade = Degrader(degradation, loader.sample_rate)
    regions = read_regions(clean_speech) if clean_speech else {}

    def read(utterance: Utterance) -> tuple[Signal, tuple[str, ...]]:
        clean = loader.load(utterance.audio).samples
        # The clean audio's own job gives its warnings.
        return degrade(utterance.id, clean, regions.get(utterance.id)), ()

    return read


def refuse_disk_error(utterance: Utterance, reason: UnusableAudio) -> None:
    if isinstance(reason.__cause__, OSError) and reason.__cause__.errno in _DISK_ERRORS:
        raise InputError(
            f"{utterance.audio.location}: {reason}. Check the disk or the mount, and repeat the "
            "command."
        ) from reason


def share_of(utterances: list[Utterance], shard: int, shards: int) -> list[Utterance]:
    """Return a shard's utterances, counting shards from 1.

    Segments of one recording stay together, so that the loader decodes it once. Paths do not
    decide the order: the audio may be moved between one shard and the next.
    """
    recordings: dict[str, list[Utterance]] = {}
    for utterance in utterances:
        recordings.setdefault(utterance.audio.location, []).append(utterance)
    ordered = [utterance for segments in recordings.values() for utterance in segments]
    return ordered[len(ordered) * (shard - 1) // shards : len(ordered) * shard // shards]


def _require_regions(regions: Regions) -> None:
    if not len(regions):
        raise UnusableAudio("no speech: none was detected or marked")


def _require_speech(speech_frames: int, frames: int, least: int) -> None:
    if frames < least:
        raise UnusableAudio(f"too short: {frames} frames, and min_speech_frames is {least}")
    if speech_frames == 0:
        raise UnusableAudio("silent: no frame is loud enough to count as speech")
    if speech_frames < least:
        raise UnusableAudio(
            f"too short: {speech_frames} frames of speech, and min_speech_frames is {least}"
        )


def detect_speech(
    table: Path,
    output: Path,
    shard: int,
    shards: int,
    vad: VadSettings | None = None,
    sample_rate: int = 16000,
    marks: Path | None = None,
    marks_key: str | None = None,
    degradation: Degradation | None = None,
    clean_speech: Path | None = None,
) -> None:
    """Run a detector, or take the speech from `marks`, whose checksum was `marks_key`."""
    listed = read_utterances(table)
    utterances = share_of(listed, shard, shards)
    if marks:
        marked = _marked(listed, SpeechMarks(marks))
        if marks_key and marks_digest(marks) != marks_key:
            raise InputError(f"{marks}: has changed since this run began. Repeat the command.")
        write_regions(output, {each.id: marked[each.id] for each in utterances})
        return
    assert vad is not None
    read = _reader(AudioLoader(sample_rate), degradation, clean_speech)
    unchanged, found = ChangeCheck(table, utterances), {}
    for utterance in utterances:
        try:
            samples, _ = read(utterance)
            found[utterance.id] = DETECTORS[vad.kind](samples, sample_rate, vad)
        # The job that computes features lists it as skipped, with the reason.
        except UnusableAudio as reason:
            refuse_disk_error(utterance, reason)
            found[utterance.id] = joined([])
        finally:
            unchanged.check(utterance.audio)
    write_regions(output, found)


def measure_quality(
    table: Path,
    output: Path,
    shard: int,
    shards: int,
    sample_rate: int,
    marks: Path | None = None,
    degradation: Degradation | None = None,
    clean_speech: Path | None = None,
) -> None:
    """Store the measures of the audio that calibration uses. `marks` is a file of regions."""
    utterances = share_of(read_utterances(table), shard, shards)
    read = _reader(
        AudioLoader(sample_rate, from_kaldi=is_from_kaldi(table)), degradation, clean_speech
    )
    regions = read_regions(marks) if marks else {}
    unchanged, found = ChangeCheck(table, utterances), {}
    for utterance in utterances:
        try:
            samples, _ = read(utterance)
            found[utterance.id] = quality_of(samples, sample_rate, regions.get(utterance.id))
        # The job that computes features lists it as skipped, with the reason.
        except UnusableAudio as reason:
            refuse_disk_error(utterance, reason)
        finally:
            unchanged.check(utterance.audio)
    write_qualities(output, found)


def _marked(utterances: Sequence[Utterance], marks: SpeechMarks) -> dict[str, Regions]:
    audio = {each.id: each.audio for each in utterances}
    named = group_recordings(utterances, any(split_side_id(name)[1] is not None for name in audio))
    grouped = [(each, _marks_of(marks, names, audio[each.utterances[0]])) for each, names in named]
    if grouped and all(regions is None for _, regions in grouped):
        raise InputError(
            f"{marks.path}: names none of its dataset's recordings: it has names like "
            f"'{marks.first_name}', and the dataset like '{grouped[0][0].name}'. Make them agree."
        )
    return {
        name: within(joined([]) if regions is None else regions, audio[name])
        for recording, regions in grouped
        for name in recording.utterances
    }


def _marks_of(marks: SpeechMarks, names: list[str], audio: AudioSource) -> Regions | None:
    """Return the marks under the first of a recording's names that has any."""
    for name in names:
        if own := marks.name_among([name]):
            # Most files have a 1 in every line, whichever channel the dataset reads.
            return marks.regions(own, audio.channel if len(marks.channels(own)) > 1 else None)
        whole, side = split_side_id(name)
        if shared := marks.name_among([whole]):
            return marks.regions(shared, side)
    return None


def locate_speech(
    table: Path, shard: Path, output: Path, features: FeatureSettings, speech: Path | None = None
) -> None:
    """Decode the shard's audio again, and store the times of what was kept as speech.

    `speech` is as for `compute_features`.
    """
    regions = read_regions(speech) if speech else {}
    stored, listed = Shard(shard), {each.id: each for each in read_utterances(table)}
    utterances = [listed[name] for name in stored.utterances]
    loader, front_end = AudioLoader(features.sample_rate), FrontEnd(features)
    unchanged, times = ChangeCheck(table, utterances), {}
    for utterance, frames in zip(utterances, stored.frames, strict=True):
        audio = utterance.audio
        unchanged.check(audio)
        try:
            samples, _ = loader.stream(audio)
            kept = front_end.speech(samples, regions.get(utterance.id))
        except UnusableAudio as reason:
            raise InputError(f"{audio.location}: {reason}. Restore the audio.") from reason
        if kept.sum() != frames:
            raise InputError(
                f"{audio.location}: is not the audio that {shard} was made from. "
                "Delete that file, and repeat the command."
            )
        times[utterance.id] = SpeechTimes.of(kept, features, audio.start)
    write_speech_times(output, times)
