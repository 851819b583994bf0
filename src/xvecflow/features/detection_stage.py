"""The job that finds the speech in one shard of a source, for all front ends and copies."""

from collections.abc import Sequence
from pathlib import Path

from xvecflow.audio.loader import AudioLoader
from xvecflow.audio.source import UnusableAudio
from xvecflow.config.features import VadSettings
from xvecflow.corpus.channels import split_side_id
from xvecflow.corpus.datasets.fingerprint import ChangeCheck
from xvecflow.corpus.recordings import group_recordings
from xvecflow.corpus.utterances import Utterance, read_utterances
from xvecflow.errors import InputError
from xvecflow.features.stage import refuse_passing_fault, share_of
from xvecflow.formats.digests import file_digest
from xvecflow.speech.detectors import DETECTORS
from xvecflow.speech.marks import marks_of, read_marks, within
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
        marked = _marked(listed, marks)
        if marks_key and file_digest(marks) != marks_key:
            raise InputError(f"{marks}: has changed since this run began. Repeat the command.")
        write_regions(output, {each.id: marked[each.id] for each in utterances})
        return
    assert vad is not None
    loader, unchanged, found = AudioLoader(sample_rate), ChangeCheck(table, utterances), {}
    for utterance in utterances:
        try:
            samples = loader.load(utterance.audio).samples
            found[utterance.id] = DETECTORS[vad.kind](samples, sample_rate, vad)
        # The job that computes features lists it as skipped, with the reason.
        except UnusableAudio as reason:
            refuse_passing_fault(utterance, reason)
            found[utterance.id] = joined([])
        finally:
            unchanged.check(utterance.audio)
    write_regions(output, found)


def _marked(utterances: Sequence[Utterance], file: Path) -> dict[str, Regions]:
    audio = {each.id: each.audio for each in utterances}
    by_channel = any(split_side_id(name)[1] is not None for name in audio)
    named = group_recordings(utterances, by_channel)
    marks = read_marks(file, [name for _, names in named for name in names] if by_channel else None)
    grouped = [(each, marks_of(marks, names)) for each, names in named]
    if grouped and all(regions is None for _, regions in grouped):
        raise InputError(
            f"{file}: names none of its dataset's recordings: it has names like "
            f"'{next(iter(marks))}', and the dataset like '{grouped[0][0].name}'. Make them agree."
        )
    return {
        name: within(joined([]) if regions is None else regions, audio[name])
        for recording, regions in grouped
        for name in recording.utterances
    }
