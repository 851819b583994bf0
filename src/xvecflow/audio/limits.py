"""Limits on audio, well above real use."""

from xvecflow.audio.source import UnusableAudio

MAX_HOURS = 12
MIN_RATE, MAX_RATE = 1_000, 768_000
MAX_COMMAND_BYTES = 16 << 30


def check_rate(rate: int) -> None:
    if not MIN_RATE <= rate <= MAX_RATE:
        raise UnusableAudio(
            f"unreadable: the sample rate, {rate} Hz, is not between {MIN_RATE} and {MAX_RATE} Hz"
        )


def check_length(frames: int, rate: int) -> None:
    if frames > MAX_HOURS * 3600 * rate:
        raise UnusableAudio(f"too long: over the limit of {MAX_HOURS} hours; split the recording")
