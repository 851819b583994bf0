"""Where an utterance's samples come from, and the limits on audio, well above real use."""

import os
from dataclasses import dataclass

CORPUS_SUFFIXES = frozenset({".wav", ".flac", ".ogg", ".opus", ".mp3", ".m4a", ".sph"})
"""The extensions of the formats in which corpora usually come."""

AUDIO_SUFFIXES = CORPUS_SUFFIXES | frozenset(
    f".{name}"
    for kind in (
        "aac ac3 aif aifc aiff amr ape au awb caf eac3 gsm m4b mka mp2 nist oga rf64 shn spx tta",
        "latm loas w64 wave weba wma wv wv1 wv2",
        "3g2 3gp asf avi flv m2ts m4v mkv mov mp4 mpeg mpg ogv webm wmv",
    )
    for name in kind.split()
)
"""The extensions that mark a file as audio, or as video that may have some."""

MAX_HOURS = 12
MIN_RATE, MAX_RATE = 1_000, 768_000
MAX_COMMAND_BYTES = 16 << 30


@dataclass(frozen=True, slots=True)
class AudioSource:
    location: str
    """A file's path, an entry of a Kaldi archive such as `audio.ark:1234`, or with `is_command`
    a shell command that prints the audio."""
    start: float = 0.0
    end: float | None = None
    channel: int | None = None
    """Counted from 0. With None the channels are mixed."""
    is_command: bool = False
    mix_is_wanted: bool = False
    """Whether the user asked for the mix, and so needs no warning that the channels differ."""


class UnusableAudio(Exception):
    """Audio that is left out, and listed with this message as the reason."""


def split_offset(location: str) -> tuple[str, int | None]:
    """Split `audio.ark:1234` into the path and the offset. Other text has no offset."""
    if location[-1:].isdigit():
        path, _, digits = location.rpartition(":")
        if path and digits.isascii() and digits.isdigit() and len(digits) < 19:
            return path, int(digits)
    return location, None


def file_and_offset(location: str) -> tuple[str, int | None]:
    """Like `split_offset`, unless a file really has that name."""
    path, offset = split_offset(location)
    return (location, None) if offset is None or os.path.lexists(location) else (path, offset)


def check_rate(rate: int) -> None:
    if not MIN_RATE <= rate <= MAX_RATE:
        raise UnusableAudio(
            f"unreadable: the sample rate, {rate} Hz, is not between {MIN_RATE} and {MAX_RATE} Hz"
        )


def check_length(frames: int, rate: int) -> None:
    if frames > MAX_HOURS * 3600 * rate:
        raise UnusableAudio(f"too long: over the limit of {MAX_HOURS} hours; split the recording")
