"""Forks a local run's jobs from a process that keeps their imports, which outlast most jobs.

Snakemake starts scripts/fork/client.py in place of each script. The server imports what the script
needs, and forks a parent for the job, which reports to the client. If a fork could differ from a
new process, the server hangs up, and the client runs the script itself.
"""

import ast
import atexit
import gc
import json
import os
import runpy
import select
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from importlib import import_module
from pathlib import Path

from xvecflow.workflow.jobs.forked_job import Job, become, can_fork, leave, surroundings

ADDRESS = "XVECFLOW_JOB_SERVER"
"""The variable that holds the path of the server's socket. If it is "off", jobs start plainly."""

# As Snakemake sets them for a job of one thread. Libraries size their pools as they are imported,
# so a job with more threads starts plainly.
_ONE_THREAD = {
    **{f"{name}_NUM_THREADS": "1" for name in ("OMP", "GOTO", "OPENBLAS", "MKL", "NUMEXPR")},
    "VECLIB_MAXIMUM_THREADS": "1",
}
# What a script's function imports only once it runs, and is slow to import in each job.
# onnxruntime cannot be among them, since importing it starts a thread.
_LATE_IMPORTS = {
    "import_network": ("xvecflow.system.importing",),
    "train_network": ("xvecflow.training.trainer", "torch._dynamo"),
    "extract_xvectors": ("xvecflow.extraction.extractor",),
    "evaluate_scores": ("sklearn.linear_model",),
    "fuse_scores": ("sklearn.linear_model",),
    "diarize_shard": ("scipy.cluster.hierarchy", "sklearn.cluster"),
    "write_report": ("sklearn.manifold",),
}
_SECONDS_TO_STOP = 0.5


def start_server(scripts: Path, variables: Mapping[str, str]) -> str:
    """Start a server that ends with this process, and return its address, or "off" if that fails.

    It is for jobs whose environment is `variables`.
    """
    if sys.platform != "linux":
        return "off"
    try:
        with socket.socket(socket.AF_UNIX) as listener:
            # The socket's name is deleted at once, so that no kill leaves it behind. Jobs reach it
            # through our descriptor in /proc, which Linux opens only to the same user.
            with tempfile.TemporaryDirectory() as folder:
                listener.bind(f"{folder}/socket")
                handle = os.open(f"{folder}/socket", os.O_PATH)
            listener.listen(socket.SOMAXCONN)
            server = subprocess.Popen(
                ["sh", scripts / "step.sh", "fork/server", str(listener.fileno())],
                env={**variables, **_ONE_THREAD, "XVECFLOW_PYTHON": sys.executable, ADDRESS: "off"},
                # The pipe closes however this process ends.
                stdin=subprocess.PIPE,
                pass_fds=[listener.fileno()],
            )
    except OSError:
        return "off"
    atexit.register(_stop, server)
    return f"/proc/{os.getpid()}/fd/{handle}"


def _stop(server: subprocess.Popen[bytes]) -> None:
    with suppress(subprocess.TimeoutExpired):
        server.communicate(timeout=_SECONDS_TO_STOP)
    server.kill()
    server.wait()


def serve(descriptor: int) -> None:
    """Serve the listening socket until stdin closes. A job's exception leaves through here."""
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    with socket.socket(fileno=descriptor) as listener:
        job = _next_job(listener)
    if job is None:
        # Unloading the libraries would only delay the end of the run.
        os._exit(0)
    become(job)
    runpy.run_path(sys.argv[0], run_name="__main__")
    leave()


def _next_job(listener: socket.socket) -> Job | None:
    """Return a job in each forked process, and None in the server once it is to end."""
    started, ours = time.time(), surroundings(os.getpid(), sys.executable, os.environ)
    # Where pyarrow is installed, importing pandas would start its allocator's thread.
    os.environ.setdefault("JE_ARROW_MALLOC_CONF", "background_thread:false")
    while True:
        ready, _, _ = select.select([sys.stdin, listener], [], [])
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        if sys.stdin in ready:
            return None
        with ExitStack() as held:
            job = _receive(held.enter_context(listener.accept()[0]), ours, held)
            if job is None:
                continue
            if not (_import_for(Path(job.command[0])) and can_fork(started)):
                return None
            sys.stdout.flush()
            sys.stderr.flush()
            # A collection in the job would copy every page that holds an object.
            gc.freeze()
            with suppress(OSError):
                if os.fork() == 0:
                    held.pop_all()
                    return job


def _receive(client: socket.socket, ours: object, held: ExitStack) -> Job | None:
    """Return the client's job, unless its surroundings differ from `ours`, or it has gone."""
    with suppress(OSError, ValueError):
        credentials = client.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        pid, user, _ = struct.unpack("iII", credentials)
        if user != os.geteuid():
            return None
        _, streams, _, _ = socket.recv_fds(client, 1, 3)
        for stream in streams:
            held.callback(os.close, stream)
        with client.makefile("rb") as lines:
            asked = json.loads(lines.readline())
        if surroundings(pid, asked["python"], asked["variables"]) == ours:
            return Job(client, pid, streams, asked["command"], asked["variables"])
    return None


def _import_for(script: Path) -> bool:
    """Import the library's modules that a script names. A user's own code is left to the job."""
    try:
        nodes = ast.parse(script.read_bytes()).body
        named = [str(node.module) for node in nodes if isinstance(node, ast.ImportFrom)]
        for name in (each for each in named if each.startswith("xvecflow.")):
            import_module(name)
        for name in _LATE_IMPORTS.get(script.stem, ()):
            import_module(name)
    except Exception:  # noqa: BLE001 - The job's plain start meets this too, and shows it.
        return False
    return True
