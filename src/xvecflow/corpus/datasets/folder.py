"""A folder of speaker/session/.../file audio."""

import math
import os
from collections import Counter, deque
from dataclasses import dataclass, field
from pathlib import Path

from xvecflow.audio.signatures import starts_like_audio
from xvecflow.audio.source import AUDIO_SUFFIXES, CORPUS_SUFFIXES, AudioSource, UnusableAudio
from xvecflow.corpus.datasets.paths import absolute
from xvecflow.corpus.names import normalize_accents
from xvecflow.corpus.utterances import Listing, Utterance
from xvecflow.errors import InputError

# Samples with no header, which would say how to read them.
_HEADERLESS_SUFFIXES = frozenset(
    {".pcm", ".raw", ".ul", ".ulaw", ".al", ".alaw", ".sln", ".vox", ".g722", ".g726", ".g729"}
)
# Files that are never opened: those that usually lie beside audio, and backups or partial copies.
_OTHER_SUFFIXES = frozenset(
    f".{name}"
    for kind in (
        "txt csv tsv json jsonl xml yaml yml md html pdf log lab phn wrd textgrid rttm uem ctm stm",
        "srt vtt scp ark npy npz pt pkl h5 zip gz tar jpg jpeg png gif bmp webp heic avif",
        "bak old orig tmp part partial crdownload",
    )
    for name in kind.split()
)
# An extension is taken for no audio once this many files have it, and none of them is.
_MOST_OPENED_IN_VAIN = 1000
_SYSTEM_FOLDERS = frozenset({"__MACOSX", "$RECYCLE.BIN", "@eaDir", "lost+found"})


def list_folder(folder: Path, channel: int | None) -> Listing:
    walk = _Walk.through(folder)
    if not walk.audio:
        raise InputError(f"{folder}: holds no audio. {_why_empty(walk)}")
    return _listing(walk, channel)


def list_speakers(folder: Path, speakers: set[str], channel: int | None) -> Listing:
    """List some speakers of a folder without entering the others. There may be no audio."""
    return _listing(_Walk.through(folder, speakers), channel)


def _listing(walk: "_Walk", channel: int | None) -> Listing:
    utterances = []
    for prefix, names in walk.audio.items():
        speaker, _, session = normalize_accents(prefix[:-1]).partition("/")
        for name in names:
            audio = AudioSource(walk.root + prefix + name, channel=channel)
            utterances.append(Utterance(prefix + name, speaker, session, audio))
    left_out = [(name, walk.root + name, reason) for name, reason in sorted(walk.left_out)]
    return Listing(utterances, left_out)


def count_audio(folder: Path, most: int) -> int:
    """Count the audio files, stopping soon after `most`."""
    return _Walk.through(folder, most=most).count


def audio_files(folder: Path) -> list[Path]:
    """Return every audio file below a folder, sorted. A folder with none is an error."""
    listing = list_folder(folder, None)
    return [Path(path) for path in sorted(u.audio.location for u in listing.utterances)]


@dataclass
class _Walk:
    """A traversal of a folder that follows symlinks, and visits each real folder once."""

    root: str
    only: set[str] | None
    """The top-level entries to visit, or None for all."""
    audio: dict[str, list[str]] = field(default_factory=dict)
    """File names by folder, which is relative and ends in a slash unless it is the root."""
    left_out: list[tuple[str, str]] = field(default_factory=list)
    count: int = 0
    """Audio files found so far."""
    _opened_in_vain: Counter[str] = field(default_factory=Counter)
    _suffixes_with_audio: set[str] = field(default_factory=set)
    _folders: list[str] = field(default_factory=lambda: [""])
    _links: deque[str] = field(default_factory=deque)
    _visited: dict[tuple[int, int], str] = field(default_factory=dict)

    @classmethod
    def through(cls, folder: Path, only: set[str] | None = None, most: float = math.inf) -> "_Walk":
        walk = cls(absolute(str(folder)).rstrip("/") + "/", only)
        # Links come last, so that a folder reached both ways keeps its real name.
        while (walk._folders or walk._links) and walk.count <= most:
            prefix = walk._folders.pop() if walk._folders else walk._links.popleft()
            try:
                walk._visit(prefix)
            except OSError as error:
                reason = f"cannot be read as a folder: {error.strerror}"
                if not prefix:
                    raise InputError(f"{folder}: {reason}. Check the path.") from None
                walk.left_out.append((prefix[:-1], reason))
        return walk

    def _visit(self, prefix: str) -> None:
        folder = Path(self.root + prefix)
        status = folder.stat()
        first = self._visited.setdefault((status.st_dev, status.st_ino), prefix)
        # Some network and FUSE file systems give unrelated folders the same inode number.
        if first != prefix and folder.resolve() == Path(self.root + first).resolve():
            if not prefix.startswith(first):
                self.left_out.append((prefix[:-1], f"the same folder as {first[:-1]}"))
            return
        with os.scandir(folder) as entries:
            for entry in sorted(entries, key=lambda entry: entry.name):
                wanted = prefix or self.only is None or entry.name in self.only
                if wanted and entry.name[0] != "." and entry.name not in _SYSTEM_FOLDERS:
                    self._sort_entry(prefix, entry)

    def _sort_entry(self, prefix: str, entry: os.DirEntry[str]) -> None:
        name = entry.name
        suffix = name[name.rfind(".") :].lower() if "." in name else ""
        try:
            is_file, is_folder = entry.is_file(), entry.is_dir()
        except OSError:  # a link to itself, or into a closed folder
            is_file = is_folder = False
        if is_folder or (is_file and (suffix in AUDIO_SUFFIXES or self._is_audio(entry, suffix))):
            if "\n" in name or "\r" in name:
                self.left_out.append(
                    (prefix + name.replace("\r", "\n"), "a line break in the name")
                )
            elif is_file and suffix not in CORPUS_SUFFIXES and (why := self._fault(entry, suffix)):
                self.left_out.append((prefix + name, why))
            elif is_file:
                self.audio.setdefault(prefix, []).append(name)
                self.count += 1
            elif not entry.is_symlink():
                self._folders.append(f"{prefix}{name}/")
            elif not self._leads_up(entry.path):
                self._links.append(f"{prefix}{name}/")
        elif suffix in _HEADERLESS_SUFFIXES:
            reason = f"{suffix} files are not supported; convert to wav or flac"
            self.left_out.append((prefix + name, reason))
        elif not is_file and (suffix in AUDIO_SUFFIXES or not suffix):
            reason = "a broken link" if entry.is_symlink() else "not a regular file"
            self.left_out.append((prefix + name, reason))

    def _is_audio(self, entry: os.DirEntry[str], suffix: str) -> bool:
        """Whether a file whose name does not say so is audio. Opening a million would be slow."""
        if suffix in _OTHER_SUFFIXES or suffix.endswith("~"):
            return False
        kind = _kind(suffix)
        is_hopeless = self._opened_in_vain[kind] >= _MOST_OPENED_IN_VAIN
        if is_hopeless and kind not in self._suffixes_with_audio:
            return False
        is_audio = starts_like_audio(entry.path)
        self._opened_in_vain[kind] += not is_audio
        return is_audio

    def _fault(self, entry: os.DirEntry[str], suffix: str) -> str | None:
        """Why a file has no audio, until one with its extension does; then the jobs find out.

        So videos without sound, which some corpora keep beside the audio, are no utterances.
        """
        suffix = _kind(suffix)
        if suffix in self._suffixes_with_audio:
            return None
        if self._opened_in_vain[suffix] >= _MOST_OPENED_IN_VAIN:
            return f"unreadable: like the first {_MOST_OPENED_IN_VAIN:,} {suffix} files"
        # Imported here, since most folders are listed without opening any audio.
        from xvecflow.audio.opening import channel_count

        try:
            channel_count(AudioSource(entry.path))
        except UnusableAudio as reason:
            self._opened_in_vain[suffix] += 1
            return str(reason)
        self._suffixes_with_audio.add(suffix)
        return None

    def _leads_up(self, link: str) -> bool:
        """Whether a link points to a parent folder, which would pull in unrelated files."""
        target = Path(link).resolve()
        places = (Path(link).parent, Path(self.root))
        return any(place.resolve().is_relative_to(target) for place in places)


def _kind(suffix: str) -> str:
    """Numbers after a dot, as in `call.0123`, count as one extension."""
    return "numbered" if suffix[1:].isdigit() else suffix


def _why_empty(walk: _Walk) -> str:
    if walk.left_out:
        name, reason = min(walk.left_out)
        return f"{len(walk.left_out)} entries cannot be used, such as {name}: {reason}."
    if os.path.lexists(walk.root + "utt2spk"):
        return "As a Kaldi data directory, it lacks wav.scp."
    return "Check the path."
