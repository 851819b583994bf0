"""Audio that a shell command prints, as in Kaldi's `wav.scp`."""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from xvecflow.audio.signatures import has_audio_signature
from xvecflow.audio.source import MAX_COMMAND_BYTES, UnusableAudio
from xvecflow.errors import InputError

_CHUNK_BYTES = 1 << 20
_MAX_UNKNOWN_BYTES = 16 << 20


@contextmanager
def command_output(command: str) -> Iterator[IO[bytes]]:
    """Run the command to its end, and give a temporary file that holds what it printed."""
    with tempfile.TemporaryFile(buffering=0) as output, tempfile.TemporaryFile() as messages:
        try:
            status = _run(command, output, messages)
        except (OSError, ValueError) as error:
            raise InputError(
                f"The command `{command}` could not be run with bash and its output kept in "
                f"{tempfile.gettempdir()} (TMPDIR): {error}"
            ) from error
        if status != 0:
            raise InputError(
                f"The command `{command}` failed with status {status}: {_last_line(messages)}"
            )
        yield output


def _run(command: str, output: IO[bytes], messages: IO[bytes]) -> int:
    with subprocess.Popen(
        ["bash", "-o", "pipefail", "-c", "--", command],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=messages,
    ) as process:
        assert process.stdout is not None
        try:
            _copy(process.stdout, output)
        except BaseException:
            process.kill()  # the rest of a pipeline ends when its output is closed
            raise
    return process.returncode


def _copy(pipe: IO[bytes], output: IO[bytes]) -> None:
    chunk = pipe.read(_CHUNK_BYTES)
    # Output that starts like an MPEG frame gets the benefit of the doubt.
    is_audio = has_audio_signature(chunk) or chunk.startswith(b"\xff")
    while chunk:
        # A write may be partial when the disk fills; the next one then fails.
        chunk = chunk[output.write(chunk) :] or pipe.read(_CHUNK_BYTES)
        if not is_audio and output.tell() > _MAX_UNKNOWN_BYTES:
            raise UnusableAudio("unreadable: what the command prints is not audio")
        if output.tell() > MAX_COMMAND_BYTES:
            raise UnusableAudio(f"too long: the command prints over {MAX_COMMAND_BYTES >> 30} GiB")


def _last_line(messages: IO[bytes]) -> str:
    messages.seek(max(0, messages.seek(0, os.SEEK_END) - 4096))
    lines = messages.read().decode(errors="replace").strip().splitlines()
    return lines[-1].strip()[-300:] if lines else "it printed no message"
