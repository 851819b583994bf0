"""`Gallery`, the Python API of a file of enrolled people."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from xvecflow.errors import InputError
from xvecflow.recognition.answers import Enrolled, Voice
from xvecflow.system.gallery_store import GalleryStore, StoredRecording, clean_name
from xvecflow.system.gallery_store import Person as Person

if TYPE_CHECKING:
    # Listing and removing people needs no decoder and no network.
    from xvecflow.recognition.inputs import Audio, FilePath
    from xvecflow.recognition.speech import Marks, OneChannel, Progress
    from xvecflow.recognition.system import System


@dataclass(frozen=True)
class Recording:
    """One recording in a gallery. The gallery keeps its x-vector, and never its audio."""

    id: int
    """Its number, which is never given to another recording of this gallery."""
    speaker: str
    seconds: float
    path: str | None
    """None for audio that was given as bytes, a file object or an array."""
    start: float | None
    """With `end`, the part of the file, if it is not the whole."""
    end: float | None
    channel: int | None
    """Counted from 1. None if the file has only one, or they were mixed."""
    xvector: NDArray[np.float32] = field(compare=False, repr=False)


class Gallery:
    """People who are enrolled for good, in one SQLite file.

    With `create`, the file is made if it does not exist. Pass the gallery to `System.identify`,
    `System.verify` or `System.diarize`. Threads may share one, and any number of processes may
    have the file open. Each call sees every change that was finished before it. There is nothing
    to close or to save: a change is on the disk when its call returns.

    `len(gallery)` is the number of people, and `name in gallery` says whether one is enrolled.
    """

    def __init__(self, path: "FilePath", *, create: bool = False) -> None:
        self.path = Path(os.fsdecode(path))
        self._store = GalleryStore(self.path, create)

    def __repr__(self) -> str:
        return f"Gallery({str(self.path)!r})"

    def __len__(self) -> int:
        return self._store.count()

    def __bool__(self) -> bool:
        # Otherwise `if gallery:` would take an empty one for None.
        return True

    def __contains__(self, name: object) -> bool:
        try:
            cleaned = clean_name(name)
        except InputError:
            return False
        return self._store.has(cleaned)

    def check(self, system: "System") -> None:
        """Raise `InputError` if another model made the gallery. Every use checks this too."""
        self._store.state(system._model)

    def enroll(
        self,
        system: "System",
        name: str,
        audio: "Audio | Sequence[Audio]",
        *,
        threshold: float | None = None,
        sample_rate: int | None = None,
        channel: "OneChannel" = None,
        speech: "Marks" = None,
        progress: "Progress | None" = None,
    ) -> list[Enrolled]:
        """Add a recording, or a list or folder of them, to a new or known person.

        The result says what became of each. It is an error only if none can be used. A recording
        gets a warning if it does not match the person's others, or matches someone else;
        `threshold` is the raw score that counts as a match for that.
        """
        from xvecflow.recognition.enrolling import Enroller

        enroller = Enroller(system, self, threshold, channel, speech, progress)
        return enroller.enroll_person(name, audio, sample_rate)

    def enroll_dataset(
        self,
        system: "System",
        dataset: "FilePath",
        *,
        threshold: float | None = None,
        channel: "OneChannel" = None,
        speech: "FilePath | None" = None,
        allow_commands: bool = False,
        progress: "Progress | None" = None,
    ) -> list[Enrolled]:
        """Enroll every speaker of a folder, a Kaldi data directory or a table.

        The work is saved every few seconds. If it is interrupted, call it again: audio that is
        already enrolled is not embedded a second time.
        """
        from xvecflow.recognition.enrolling import Enroller, list_speakers

        listing = list_speakers(Path(dataset), allow_commands)
        enroller = Enroller(system, self, threshold, channel, speech, progress)
        return enroller.enroll_listing(listing, os.fspath(dataset))

    def people(self) -> list[Person]:
        """Return everybody, in order of name."""
        return self._store.people()

    def recordings(self, name: str | None = None) -> list[Recording]:
        """Return one person's recordings, or everybody's, in the order of their enrollment."""
        return list(map(_described, self._store.recordings(name)[0]))

    def voice(self, name: str) -> Voice:
        """Return the mean of a person's x-vectors, for `System.score` or `System.verify`."""
        own, state = self._store.recordings(clean_name(name))
        mean = np.mean([each.xvector for each in own], axis=0)
        model = state.model.key if state.model else None
        return Voice(mean, len(own), sum(each.seconds for each in own), model)

    def remove(self, *names: str) -> list[Person]:
        """Erase these people from the file, and return what was erased.

        If one of them is not enrolled, nobody is removed.
        """
        return self._store.remove(names)

    def remove_recordings(self, name: str, *ids: int) -> Person:
        """Erase some of a person's recordings, and return what was erased. Whoever loses their
        last recording is erased too."""
        return self._store.remove([name], ids)[0]

    def rename(self, old: str, new: str, *, merge: bool = False) -> None:
        """Give a person another name. If that is taken, `merge` makes the two one person."""
        self._store.rename(old, new, merge)

    def rebuild(
        self,
        system: "System",
        *,
        drop_missing: bool = False,
        allow_commands: bool = False,
        progress: "Progress | None" = None,
    ) -> list[Recording]:
        """Embed every recording again from its path, with another model.

        If any cannot be read, nothing changes. With `drop_missing` those are erased instead, and
        returned.
        """
        from xvecflow.recognition.enrolling import rebuild

        dropped = rebuild(system, self._store, drop_missing, allow_commands, progress)
        return list(map(_described, dropped))


def as_gallery(gallery: object) -> Gallery:
    if isinstance(gallery, str | os.PathLike):
        return Gallery(gallery)
    if not isinstance(gallery, Gallery):
        raise InputError(f"Give a Gallery or its path here, not a {type(gallery).__name__}.")
    return gallery


def _described(stored: StoredRecording) -> Recording:
    path = start = end = channel = None
    if stored.origin:
        source = stored.origin.source
        path, end = source.location, source.end
        start = source.start if source.start or end is not None else None
        channel = None if source.channel is None else source.channel + 1
    return Recording(
        stored.id, stored.speaker, stored.seconds, path, start, end, channel, stored.xvector.copy()
    )
