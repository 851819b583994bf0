"""The job that finds the speech in one shard of a source, for all front ends and copies."""

from collections.abc import Sequence
from pathlib import Path

from xvecflow.audio.loader import AudioLoader
from xvecflow.audio.source import AudioSource, UnusableAudio
from xvecflow.config.features import VadSettings
from xvecflow.corpus.channels import split_side_id
from xvecflow.corpus.datasets.fingerprint import ChangeCheck
from xvecflow.corpus.recordings import group_recordings
from xvecflow.corpus.utterances import Utterance, read_utterances
from xvecflow.errors import InputError
from xvecflow.features.stage import refuse_passing_fault, share_of
from xvecflow.speech.detectors import DETECTORS
from xvecflow.speech.marks import SpeechMarks, marks_digest, within
from xvecflow.speech.regions import Regions, joined, write_regions


def detect_speech(
    table: Path,
    output: Path,
    shard: int,
    shards: int,
    vad: VadSettings | None = None,
    sample_rate: int = 16000,
    marks: Path | None = None,
    marks_key: str | None = None,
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
    loader, unchanged, found = AudioLoader(sample_rate), ChangeCheck(table, utterances), {}
    for utterance in utterances:
        try:
            samples, _ = loader.stream(utterance.audio)
            found[utterance.id] = DETECTORS[vad.kind](samples, sample_rate, vad)
        # The job that computes features lists it as skipped, with the reason.
        except UnusableAudio as reason:
            refuse_passing_fault(utterance, reason)
            found[utterance.id] = joined([])
        finally:
            unchanged.check(utterance.audio)
    write_regions(output, found)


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
