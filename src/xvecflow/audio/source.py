"""Where an utterance's samples come from."""

from dataclasses import dataclass

AUDIO_SUFFIXES = frozenset({".wav", ".flac", ".ogg", ".opus", ".mp3", ".m4a", ".sph"})


@dataclass(frozen=True, slots=True)
class AudioSource:
    location: str
    """A file's path or, with `is_command`, a shell command that prints the audio."""
    start: float = 0.0
    end: float | None = None
    channel: int | None = None
    """Counted from 0. With None the channels are mixed."""
    is_command: bool = False
    mix_is_wanted: bool = False
    """Whether the user asked for the mix, and so needs no warning that the channels differ."""


class UnusableAudio(Exception):
    """Audio that is left out, and listed with this message as the reason."""
