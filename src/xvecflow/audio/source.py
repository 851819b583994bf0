"""Where an utterance's samples come from, and the limits on audio, well above real use."""

from dataclasses import dataclass

AUDIO_SUFFIXES = frozenset({".wav", ".flac", ".ogg", ".opus", ".mp3", ".m4a", ".sph"})

MAX_HOURS = 12
MIN_RATE, MAX_RATE = 1_000, 768_000
MAX_COMMAND_BYTES = 16 << 30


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


def check_rate(rate: int) -> None:
    if not MIN_RATE <= rate <= MAX_RATE:
        raise UnusableAudio(
            f"unreadable: the sample rate, {rate} Hz, is not between {MIN_RATE} and {MAX_RATE} Hz"
        )


def check_length(frames: int, rate: int) -> None:
    if frames > MAX_HOURS * 3600 * rate:
        raise UnusableAudio(f"too long: over the limit of {MAX_HOURS} hours; split the recording")
