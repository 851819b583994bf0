"""Making a fork of the job server behave as a new Python would, and telling when it cannot."""

import atexit
import ctypes
import gc
import io
import os
import signal
import socket
import sys
import tempfile
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, NoReturn

# The shell or Snakemake sets these for each job, and no import depends on them.
_PER_JOB = ("_", "SHLVL", "PWD", "OLDPWD", "TMPDIR", "TMP", "TEMPDIR", "TEMP")
_INHERITED_STATUS = (
    *("Umask", "Uid", "Gid", "Groups", "SigBlk", "SigIgn", "CapEff", "NoNewPrivs", "Seccomp"),
    *("Cpus_allowed", "Mems_allowed"),
)
_PR_SET_PDEATHSIG, _PR_SET_NAME = 1, 15
_SECONDS_FOR_GROUP_SIGNAL = 0.05


class Job(NamedTuple):
    client: socket.socket
    client_pid: int
    streams: list[int]
    """The client's stdin, stdout and stderr."""
    command: list[str]
    variables: dict[str, str]


def surroundings(pid: int, python: str, variables: Mapping[str, str]) -> object:
    """Return what a process passes on to its forks, and what its imports may have depended on."""
    process = Path(f"/proc/{pid}")
    status = (process / "status").read_bytes().decode(errors="replace").splitlines()
    return (
        python,
        {name: value for name, value in variables.items() if not _is_per_job(name)},
        [line for line in status if line.startswith(_INHERITED_STATUS)],
        [(process / name).read_bytes() for name in ("limits", "cgroup")],
        [(process / name).readlink() for name in ("root", "ns/mnt", "ns/net")],
        os.getpriority(os.PRIO_PROCESS, pid),
        os.getsid(pid),
    )


def _is_per_job(variable: str) -> bool:
    return variable in _PER_JOB or variable.startswith("XVECFLOW_")


def can_fork(started: float) -> bool:
    """Return whether this process has one thread, no GPU, and no code edited since `started`."""
    opened = (os.path.realpath(each) for each in Path("/proc/self/fd").iterdir())
    if any(file.startswith(("/dev/nvidia", "/dev/kfd", "/dev/dxg")) for file in opened):
        return False
    # Installing another version of a package replaces its top file too.
    watched = [
        vars(module).get("__file__")
        for name, module in list(sys.modules.items())
        if ("." not in name or name.startswith("xvecflow.")) and hasattr(module, "__dict__")
    ]
    try:
        is_fresh = all(Path(file).stat().st_ctime < started for file in watched if file)
    except OSError:
        return False
    return is_fresh and len(list(Path("/proc/self/task").iterdir())) == 1


def become(job: Job) -> None:
    """Fork again, and return in the child, which is ready for the script. The parent watches it."""
    try:
        # In the client's group, the job gets Ctrl-C and Ctrl-Z, and may read from the terminal.
        os.setpgid(0, os.getpgid(job.client_pid))
        os.chdir(f"/proc/{job.client_pid}/cwd")
        unblocked = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        parent, child = os.getpid(), os.fork()
    except OSError:
        os._exit(1)
    if child:
        _watch(job, child)
    libc = ctypes.CDLL(None)
    libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    libc.prctl(_PR_SET_NAME, os.fsencode(Path(job.command[0]).stem))
    try:
        # From here on, the client will not run the script itself.
        with job.client:
            job.client.sendall(b".")
    except OSError:
        os._exit(1)
    if os.getppid() != parent:
        os._exit(1)
    _take_over(job)
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.pthread_sigmask(signal.SIG_SETMASK, unblocked)


def _take_over(job: Job) -> None:
    for number, stream in enumerate(job.streams):
        os.dup2(stream, number)
        os.close(stream)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=os.isatty(1))
    for name in list(filter(_is_per_job, os.environ)):
        del os.environ[name]
    os.environ.update({name: value for name, value in job.variables.items() if _is_per_job(name)})
    tempfile.tempdir = None
    sys.argv = job.command
    sys.path[0] = sys.path[0] if sys.flags.safe_path else str(Path(job.command[0]).resolve().parent)
    # Otherwise all jobs would draw the same numbers where a user's network sets no seed.
    if random := sys.modules.get("numpy.random"):
        random.seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()


def leave() -> NoReturn:
    """End as Python does after a script, but without unloading modules, which takes 0.4 s."""
    threading._shutdown()  # type: ignore[attr-defined]
    files = [each for each in gc.get_objects() if issubclass(type(each), io.IOBase)]
    atexit._run_exitfuncs()
    for file in (*files, sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            file.flush()
    ctypes.CDLL(None).fflush(None)
    os._exit(0)


def _watch(job: Job, child: int) -> NoReturn:
    """Pass the client's signals on to the job, and the job's exit status back."""

    def pass_on_signals() -> None:
        with suppress(OSError):
            while numbers := job.client.recv(1):
                # One that came here too was sent to the whole group, so the job has had it.
                if not signal.sigtimedwait(numbers, _SECONDS_FOR_GROUP_SIGNAL):
                    os.kill(child, numbers[0])
        # The client was killed, and the job ends with this process.
        os._exit(1)

    try:
        threading.Thread(target=pass_on_signals, daemon=True).start()
        job.client.sendall(b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    finally:
        os._exit(0)
