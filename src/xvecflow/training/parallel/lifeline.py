"""Children that end when their parent asks, and when it is killed: both close their stdin."""

import os
import signal
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import IO

from xvecflow.training.interrupts import deferred_interrupts
from xvecflow.training.parallel.messages import FAILURES, Listener, parse

# Above the 30 s after which torchrun kills a rank that has not ended.
_SECONDS_TO_END = 45


def follow_parent() -> None:
    """Take the end of stdin for SIGTERM, and end in any case a while later."""

    def watch() -> None:
        with suppress(OSError):
            while os.read(0, 4096):
                pass
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(_SECONDS_TO_END)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def supervise(
    command: Sequence[str],
    listener: Listener,
    noise: IO[bytes],
    *,
    variables: Mapping[str, str],
    first_line: bytes = b"",
    takes_sigterm: bool,
) -> int:
    """Run a child to its end, passing on its messages, and return its exit status.

    A failure, or a signal to this process, asks the child to stop. After a signal, this raises
    KeyboardInterrupt. Whatever else the child prints goes to `noise`.
    """
    with deferred_interrupts() as interrupt:
        # A session of its own keeps Ctrl-C from the child: srun would kill its tasks.
        child = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=noise,
            # The working directory is the user's, and must not shadow a module.
            env={**os.environ, "PYTHONSAFEPATH": "1", **variables},
            start_new_session=True,
        )
        watch = _Watch(child, takes_sigterm)
        try:
            watch.tell(first_line)
            while (line := watch.next_line()) is not None:
                if message := parse(line):
                    listener(message)
                else:
                    noise.write(line)
                failed = child.poll() or (message and message.kind in FAILURES)
                if failed or interrupt.is_set():
                    watch.ask_to_stop()
        finally:
            status = watch.end()
    if interrupt.is_set():
        raise KeyboardInterrupt
    return status


class _Watch:
    def __init__(self, child: subprocess.Popen[bytes], takes_sigterm: bool) -> None:
        assert child.stdin is not None
        self._child, self._stdin, self._takes_sigterm = child, child.stdin, takes_sigterm
        self._deadline: float | None = None
        self._lines: SimpleQueue[bytes | None] = SimpleQueue()
        threading.Thread(target=self._read, daemon=True).start()

    def tell(self, line: bytes) -> None:
        with suppress(BrokenPipeError):
            self._stdin.write(line)
            self._stdin.flush()

    def next_line(self) -> bytes | None:
        """Return a line, which is empty after a short silence, or None when no more will come."""
        if self._deadline is not None and time.monotonic() > self._deadline:
            return None
        try:
            return self._lines.get(timeout=0.1)
        except Empty:
            return b""

    def ask_to_stop(self) -> None:
        if self._deadline is None:
            self._deadline = time.monotonic() + _SECONDS_TO_END
            with suppress(BrokenPipeError):
                self._stdin.close()
            if self._takes_sigterm:
                self._child.terminate()

    def end(self) -> int:
        self.ask_to_stop()
        assert self._deadline is not None
        with suppress(subprocess.TimeoutExpired):
            return self._child.wait(self._deadline - time.monotonic())
        self._child.kill()
        return self._child.wait()

    def _read(self) -> None:
        assert self._child.stdout is not None
        with self._child.stdout as lines:
            for line in lines:
                self._lines.put(line)
        self._lines.put(None)
