"""Who is who in a folder of enrolled speakers."""

import logging
from pathlib import Path

from xvecflow.audio.source import AudioSource
from xvecflow.corpus.datasets.folder import list_folder
from xvecflow.corpus.names import normalize_accents
from xvecflow.errors import InputError

logger = logging.getLogger(__name__)


def list_enrolled(folder: Path) -> dict[str, list[AudioSource]]:
    """Each subfolder is a speaker, and so is each file at the top, by its name."""
    if folder.is_file():
        raise InputError(f"{folder}: is a file. Name a folder with a file or folder per speaker.")
    listing = list_folder(folder, None)
    speakers: dict[str, list[AudioSource]] = {}
    for utterance in sorted(listing.utterances, key=lambda each: each.id):
        speakers.setdefault(_speaker_of(utterance.id), []).append(utterance.audio)
    for name, path, reason in listing.left_out:
        # Without them, their own voice would be answered with "none of them".
        if _speaker_of(name) not in speakers:
            raise InputError(f"{path}: {reason}. That leaves a speaker with no audio.")
        logger.warning("%s: left out: %s.", path, reason)
    for below in sorted(folder.glob("[!.]*/")):
        if normalize_accents(below.name) not in speakers:
            logger.warning("%s: holds no audio, so nobody of that name is enrolled.", below)
    return speakers


def list_voice(folder: Path) -> list[AudioSource]:
    """All the audio below a folder, as one speaker's."""
    listing = list_folder(folder, None)
    for _, path, reason in listing.left_out:
        logger.warning("%s: left out: %s.", path, reason)
    return [each.audio for each in sorted(listing.utterances, key=lambda each: each.id)]


def _speaker_of(name: str) -> str:
    first, slash, _ = name.partition("/")
    return normalize_accents(first if slash else Path(first).stem)
