"""Checking that audio is still as the run found it.

Features are kept under the name of the audio's content. A file that is edited during a run, or on
a mount that drops out, must stop the job, or the wrong features would keep that name for good.
"""

from collections.abc import Iterable
from pathlib import Path

from xvecflow.audio.source import AudioSource
from xvecflow.corpus.datasets.fingerprint import Stamp, files_of, stamp_of
from xvecflow.corpus.utterances import Utterance
from xvecflow.errors import InputError
from xvecflow.formats.tsv import read_tsv, write_tsv

_STAMPS = "stamps.tsv"


def write_stamps(table: Path, stamps: list[Stamp]) -> None:
    write_tsv(table.with_name(_STAMPS), Stamp._fields, stamps)


class Unchanged:
    """Checks nothing for a table with no stamps beside it: that audio is not watched."""

    def __init__(self, table: Path, utterances: Iterable[Utterance]) -> None:
        wanted = {path for utterance in utterances for path in files_of(utterance.audio)}
        file = table.with_name(_STAMPS)
        self._stamps = {
            row["path"]: Stamp(row["path"], int(row["size"]), int(row["modified"]))
            for row in (read_tsv(file) if file.exists() else ())
            if row["path"] in wanted
        }

    def check(self, audio: AudioSource) -> None:
        for path in files_of(audio):
            if path in self._stamps and stamp_of(path) != self._stamps[path]:
                raise InputError(
                    f"{path}: has changed or gone since this run began. Repeat the command."
                )
