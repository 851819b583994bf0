"""From a source to the decoder that suits its content."""

import stat
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from xvecflow.audio import containers
from xvecflow.audio.command import command_output
from xvecflow.audio.decoder import Decoder
from xvecflow.audio.sndfile_decoder import SndfileDecoder
from xvecflow.audio.source import AudioSource, UnusableAudio, check_length, check_rate


def file_version(source: AudioSource) -> tuple[int, ...]:
    """Return numbers that change when the source's file does."""
    if source.is_command:
        return ()
    try:
        status = Path(source.location).stat()
    except OSError as error:
        raise UnusableAudio(f"unreadable: {error.strerror}") from error
    except ValueError as error:
        raise UnusableAudio("unreadable: not a possible file name") from error
    if not stat.S_ISREG(status.st_mode):
        raise UnusableAudio("unreadable: not a regular file")
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


@contextmanager
def open_decoder(source: AudioSource) -> Iterator[Decoder]:
    file_version(source)  # opening a named pipe would wait for ever
    try:
        with (
            command_output(source.location)
            if source.is_command
            else Path(source.location).open("rb", buffering=0) as file,
            closing(_decoder(file.fileno())) as decoder,
        ):
            check_rate(decoder.rate)
            check_length(decoder.frames or 0, decoder.rate)
            yield decoder
    except OSError as error:
        raise UnusableAudio(f"unreadable: {error.strerror}") from error


def channel_count(source: AudioSource) -> int:
    """Read the header, which for a command means running it. Raises `UnusableAudio`."""
    with open_decoder(source) as decoder:
        return decoder.channels


def _decoder(descriptor: int) -> Decoder:
    container = containers.inspect(descriptor)
    if container.kind in ("wav", "ogg", "sphere") or (
        container.kind == "flac" and container.frames
    ):
        return SndfileDecoder(descriptor, container)
    from xvecflow.audio.av_decoder import AvDecoder

    return AvDecoder(descriptor, container)
