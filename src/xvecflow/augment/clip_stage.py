"""The job that records which noise, music or impulse responses a run uses."""

from pathlib import Path

from xvecflow.audio.source import AudioSource
from xvecflow.augment.sources import clip_files
from xvecflow.config.augment import Corruption
from xvecflow.corpus.datasets.fingerprint import remember
from xvecflow.corpus.utterances import Utterance, write_utterances


def clips_of(kind: Corruption, folder: Path) -> list[Utterance]:
    return [
        Utterance(path.relative_to(folder).as_posix(), "", "", AudioSource(str(path)))
        for path in clip_files(kind, folder)
    ]


def list_clips(
    kind: Corruption,
    folder: Path,
    table: Path,
    state: str | None = None,
    memory: Path | None = None,
) -> None:
    """List the files of an augmentation folder, and record their checksums."""
    clips = clips_of(kind, folder)
    if state and memory:
        remember(clips, state, memory, str(folder))
    write_utterances(table, clips)
