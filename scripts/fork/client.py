"""Run a script as a fork of the run's job server, and end as it does: client.py SCRIPT ARGUMENT...

If the server is gone or declines, this process becomes a plain Python that runs the script.
"""

import json
import os
import resource
import signal
import socket
import sys
from contextlib import suppress

PASSED_ON = ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2")


def hand_over(server: socket.socket) -> bool:
    """Return whether the server has started the job."""
    if None in (sys.stdin, sys.stdout, sys.stderr):
        return False
    request = {"python": sys.executable, "command": sys.argv[1:], "variables": dict(os.environ)}
    try:
        server.connect(os.environ["XVECFLOW_JOB_SERVER"])
        socket.send_fds(server, [b"."], [0, 1, 2])
        server.sendall(json.dumps(request).encode() + b"\n")
        return server.recv(1) == b"."
    except OSError:
        return False


def follow(server: socket.socket) -> int:
    """Return the job's exit status, which is negative if a signal ended it."""

    def pass_on(number: int, _: object) -> None:
        with suppress(OSError):
            server.send(bytes([number]))

    for name in PASSED_ON:
        signal.signal(signal.Signals[name], pass_on)
    try:
        return int(server.makefile("rb").readline())
    except (OSError, ValueError):
        # The job's parent was killed, and the job with it.
        return -signal.SIGKILL


if __name__ == "__main__":
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    with socket.socket(socket.AF_UNIX) as connection:
        if not hand_over(connection):
            os.execv(sys.executable, [sys.executable, *sys.argv[1:]])
        status = follow(connection)
    if status < 0:
        # A core file of this process would replace the job's.
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if status != -signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    os._exit(status)
