"""From a source to the decoder that suits its content."""

import os
import stat
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from xvecflow.audio import containers
from xvecflow.audio.command import command_output
from xvecflow.audio.decoder import Decoder
from xvecflow.audio.file_view import FileView
from xvecflow.audio.sndfile_decoder import SndfileDecoder
from xvecflow.audio.source import (
    AudioSource,
    UnusableAudio,
    check_length,
    check_rate,
    file_and_offset,
)

_FOR_LIBSNDFILE = ("wav", "w64", "aiff", "caf", "au", "ogg", "sphere")


def file_version(source: AudioSource) -> tuple[int, ...]:
    """Return numbers that change when the source's file does."""
    if source.is_command:
        return ()
    try:
        status = Path(file_and_offset(source.location)[0]).stat()
    except OSError as error:
        raise UnusableAudio(f"unreadable: {error.strerror}") from error
    except ValueError as error:
        raise UnusableAudio("unreadable: not a possible file name") from error
    if not stat.S_ISREG(status.st_mode):
        raise UnusableAudio("unreadable: not a regular file")
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


@contextmanager
def open_decoder(source: AudioSource, header_only: bool = False) -> Iterator[Decoder]:
    """`header_only` is quicker, for a caller that needs just the rate or the channels."""
    file_version(source)  # opening a named pipe would wait for ever
    path, offset = ("", None) if source.is_command else file_and_offset(source.location)

    def open_file() -> AbstractContextManager[IO[bytes]]:
        if source.is_command:
            return command_output(source.location)
        return Path(path).open("rb", buffering=0)

    with _decoding(open_file, offset, source.is_command, header_only) as decoder:
        yield decoder


def open_bytes(content: bytes) -> AbstractContextManager[Decoder]:
    """Decode the content of an audio file, exactly as the file itself would be."""
    return _decoding(partial(_as_file, content), None, is_piped=False)


@contextmanager
def _as_file(content: bytes) -> Iterator[IO[bytes]]:
    """The decoders need a descriptor. Where the system allows it, the file is in memory only."""
    in_memory = getattr(os, "memfd_create", None)
    with os.fdopen(in_memory("audio"), "w+b") if in_memory else TemporaryFile() as file:
        file.write(content)
        file.flush()
        yield file


@contextmanager
def _decoding(
    open_file: Callable[[], AbstractContextManager[IO[bytes]]],
    offset: int | None,
    is_piped: bool,
    header_only: bool = False,
) -> Iterator[Decoder]:
    try:
        with open_file() as file:
            view = FileView(file.fileno(), offset or 0)
            view = view if offset is None else containers.archive_entry(view)
            container = containers.inspect(view, is_piped, header_only)
            try:
                with closing(_decoder(container)) as decoder:
                    check_rate(decoder.rate)
                    check_length(decoder.frames or 0, decoder.rate)
                    yield decoder
            finally:
                # The decoder took it for the end of the file.
                if container.file.disk_error:
                    raise container.file.disk_error
    except OSError as error:
        raise UnusableAudio(f"unreadable: {error.strerror}") from error


def channel_count(source: AudioSource) -> int:
    """Read the header, which for a command means running it. Raises `UnusableAudio`."""
    with open_decoder(source, header_only=True) as decoder:
        return decoder.channels


def _decoder(container: containers.Container) -> Decoder:
    if container.kind == "flac" and container.frames:
        return SndfileDecoder(container)
    if container.kind in _FOR_LIBSNDFILE:
        # PyAV knows more of the codings that these can hold, such as G.722 in WAV.
        with suppress(UnusableAudio):
            return SndfileDecoder(container)
    from xvecflow.audio.av_decoder import AvDecoder

    return AvDecoder(container)
