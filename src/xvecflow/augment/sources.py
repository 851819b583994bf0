"""Listing the noise, music, speech or impulse response files in a folder.

The plan imports this, so it imports nothing heavy.
"""

from pathlib import Path
from typing import Literal

from xvecflow.audio.source import AudioSource
from xvecflow.config.augment import Corruption
from xvecflow.corpus.datasets.fingerprint import record_checksums
from xvecflow.corpus.datasets.folder import audio_files
from xvecflow.corpus.utterances import Utterance, write_utterances
from xvecflow.errors import InputError

_MUSAN_PARTS = {"noise": "noise", "music": "music", "babble": "speech"}
_SIMULATED = "simulated_rirs"
_MEASURED = "real_rirs_isotropic_noises"
_POINT_NOISES = "pointsource_noises"
_KALDI_ROOMS = ("smallroom", "mediumroom")


def clip_files(
    kind: Corruption | Literal["rirs"], folder: Path, section: str = "augment"
) -> list[Path]:
    """Return the sorted files for a kind. `rirs`, the setting's name, stands for `reverb`.

    `section` is the part of the config that names the folder.
    """
    key = "rirs" if kind == "reverb" else kind
    fix = f"Correct `{section}.{key}`, or leave it out."
    if not folder.is_dir():
        fault = "is not a folder" if folder.exists() else "does not exist"
        raise InputError(f"{folder}: {fault}. {fix}")
    files = _impulse_responses(folder) if key == "rirs" else _sounds(_MUSAN_PARTS[key], folder)
    if not files:
        wanted = "impulse responses" if key == "rirs" else f"audio for {key}"
        raise InputError(f"{folder}: holds no {wanted}. {fix}")
    return sorted(files)


def _sounds(part: str, folder: Path) -> list[Path]:
    """Return one part of MUSAN, the noises of RIRS_NOISES, or else all the folder's audio."""
    for root in (folder, folder / "musan"):
        present = [(root / name).is_dir() for name in _MUSAN_PARTS.values()]
        if all(present) or (any(present) and root.name.lower() == "musan"):
            return audio_files(root / part) if (root / part).is_dir() else []
    if part == "noise" and (folder / _POINT_NOISES).is_dir():
        return audio_files(folder / _POINT_NOISES)
    return audio_files(folder)


def _impulse_responses(folder: Path) -> list[Path]:
    """Return Kaldi's choice of rooms from RIRS_NOISES, or else every file that is no noise."""
    for simulated in (folder, folder / _SIMULATED, folder / "RIRS_NOISES" / _SIMULATED):
        rooms = [simulated / name for name in _KALDI_ROOMS if (simulated / name).is_dir()]
        if rooms and _SIMULATED in (simulated.name, simulated.resolve().name):
            return [path for room in rooms for path in audio_files(room)]
    return [path for path in audio_files(folder) if not _is_noise(path)]


def _is_noise(path: Path) -> bool:
    parent = path.parent.name
    return parent == _POINT_NOISES or (parent == _MEASURED and "_noise_" in path.name)


def clips_of(kind: Corruption, folder: Path, section: str = "augment") -> list[Utterance]:
    """Return a folder's clips as utterances with no speaker, so that they can be checksummed."""
    return [
        Utterance(path.relative_to(folder).as_posix(), "", "", AudioSource(str(path)))
        for path in clip_files(kind, folder, section)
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
        record_checksums(clips, state, memory, str(folder))
    write_utterances(table, clips)
