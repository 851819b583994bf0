"""Starting and stopping the processes of a parallel training, and reporting why one failed."""

import os
import signal
import subprocess
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from enum import IntEnum
from pathlib import Path
from typing import IO, NamedTuple

from xvecflow.formats.atomic import write_text
from xvecflow.training.job import deferred_interrupts

# Above the 30 s after which torchrun kills a rank that has not exited.
SECONDS_TO_STOP = 45


class Cause(IntEnum):
    """Why a training failed. One failure brings on others, so the lowest is the one to report."""

    BAD_INPUT = 0
    EXCEPTION = 1
    DIED = 2
    LOST_CONTACT = 3


class Failure(NamedTuple):
    cause: Cause
    message: str

    def save(self, folder: Path) -> None:
        """Leave this node's failure in a folder that the job reads when all nodes have exited."""
        write_text(folder / f"{self.cause.name}.{os.uname().nodename}-{os.getpid()}", self.message)


def root_failure(folders: Iterable[Path]) -> Failure | None:
    failures = (
        Failure(cause, file.read_text("utf-8", "surrogateescape"))
        for folder in folders
        for cause in Cause
        for file in folder.glob(f"{cause.name}.*")
    )
    return min(failures, default=None)


def stop_with_parent() -> None:
    """Send this process SIGTERM when its stdin closes, and exit if that has no effect."""

    def watch() -> None:
        with suppress(OSError):
            while os.read(0, 4096):
                pass
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(SECONDS_TO_STOP)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def run_child(
    command: Sequence[str],
    *,
    stdout: int | None,
    stderr: IO[bytes] | None,
    variables: Mapping[str, str],
    stdin_line: bytes = b"",
    send_sigterm: bool,
) -> int:
    """Run a child process and return its exit status.

    On Ctrl-C or SIGTERM this closes the child's stdin, waits for it to save a checkpoint and
    exit, and raises KeyboardInterrupt.
    """
    with deferred_interrupts() as interrupt:
        child = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=stdout,
            stderr=stderr,
            # The working directory is the user's, and must not shadow a module.
            env={**os.environ, "PYTHONSAFEPATH": "1", **variables},
            # This keeps Ctrl-C from the child: srun would kill its tasks.
            start_new_session=True,
        )
        assert child.stdin is not None
        try:
            with suppress(BrokenPipeError), child.stdin as stdin:
                stdin.write(stdin_line)
                stdin.flush()
                while child.poll() is None and not interrupt.is_set():
                    time.sleep(0.1)
            if send_sigterm:
                child.terminate()
            with suppress(subprocess.TimeoutExpired):
                child.wait(SECONDS_TO_STOP)
        finally:
            child.kill()
            status = child.wait()
    if interrupt.is_set():
        raise KeyboardInterrupt
    return status
