"""A forked job behaves as a new Python does, and otherwise it is not forked."""

import json
import os
import pty
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
from projects import ROOT

from xvecflow.workflow.jobs.fork_server import ADDRESS, start_server

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="jobs are forked only on Linux")

THREADS = {
    **{f"{name}_NUM_THREADS": "1" for name in ("OMP", "GOTO", "OPENBLAS", "MKL", "NUMEXPR")},
    "VECLIB_MAXIMUM_THREADS": "1",
}
# The first line tells a fork, which has the server's command line, from a plain start.
HEADER = """
import atexit, json, os, signal, sys, tempfile, threading, time
print("forked" if "fork/server" in sys.orig_argv[1] else "plain", os.getpid(), flush=True)
"""


class Jobs:
    """A copy of the scripts that start jobs, and of the package, with a server for them."""

    def __init__(self, folder):
        self.folder, self.scripts = folder, folder / "scripts"
        shutil.copytree(ROOT / "scripts", self.scripts)
        self.package = shutil.copytree(ROOT / "src/xvecflow", folder / "src/xvecflow")
        self.variables = os.environ | THREADS | {"PYTHONPATH": str(folder / "src")}
        self.variables["XVECFLOW_PYTHON"] = sys.executable

    def serve(self):
        self.variables[ADDRESS] = start_server(self.scripts, self.variables)
        return self

    @contextmanager
    def start(self, code, *arguments, expected="forked", variables=None, **options):
        (self.scripts / "job.py").write_text(HEADER + code)
        command = ["sh", self.scripts / "step.sh", "job", *arguments]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        options = pipes | {"env": self.variables | (variables or {}), "text": True} | options
        with subprocess.Popen(command, **options) as job:
            try:
                how, pid = job.stdout.readline().split()
                assert how == expected
                job.worker = int(pid)
                yield job
            finally:
                job.kill()

    def run(self, code, *arguments, **options):
        with self.start(code, *arguments, **options) as job:
            job.stdin and job.stdin.close()
            return job.stdout.read(), job.stderr.read(), job.wait()


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    return Jobs(tmp_path_factory.mktemp("jobs")).serve()


def plainly():
    return {"expected": "plain", "variables": {ADDRESS: "off"}}


def wait_until_gone(pid):
    for _ in range(3000):
        try:
            if psutil.Process(pid).status() == psutil.STATUS_ZOMBIE:
                return
        except psutil.NoSuchProcess:
            return
        time.sleep(0.01)
    pytest.fail(f"process {pid} still runs")


def test_a_job_sees_what_a_new_python_would(jobs, tmp_path):
    code = """
variables = {name: value for name, value in os.environ.items() if name[:3] != "JE_"}
del variables["XVECFLOW_JOB_SERVER"]
print(json.dumps([
    sys.argv, sys.path, __name__, variables, os.getcwd(), tempfile.gettempdir(), input(),
    os.isatty(0), sorted(os.listdir("/proc/self/fd")), os.getpgrp() == os.getpgid(os.getppid()),
    [str(signal.getsignal(each)) for each in signal.valid_signals()],
    list(signal.pthread_sigmask(signal.SIG_BLOCK, [])),
]))
"""
    seen = []
    for how, address in (("forked", jobs.variables[ADDRESS]), ("plain", "off")):
        keyboard, terminal = pty.openpty()
        os.write(keyboard, b"typed\n")
        variables = {ADDRESS: address, "TMPDIR": str(tmp_path), "XVECFLOW_FOLLOWED": "1"}
        arguments = ("two words", "", os.fsdecode(b"\xff\n"), *["x" * 1000] * 500)
        options = {"expected": how, "variables": variables, "cwd": tmp_path, "stdin": terminal}
        seen.append(json.loads(jobs.run(code, *arguments, **options)[0]))
        os.close(keyboard), os.close(terminal)
    assert seen[0] == seen[1]
    assert seen[0][4:8] == [str(tmp_path), str(tmp_path), "typed", True]


@pytest.mark.parametrize(
    "code",
    [
        "print('out', end=''); print('err', file=sys.stderr)",
        "sys.exit(7)",
        "sys.exit('why')",
        "1 / 0",
        "raise KeyboardInterrupt",
        "os.kill(os.getpid(), signal.SIGKILL)",
        "os.kill(os.getpid(), signal.SIGTERM)",
        "atexit.register(print, 'last'); threading.Timer(0.1, print, ['late']).start()",
        "os.left_open = open(os.dup(1), 'w'); os.left_open.write('buffered')",
    ],
)
def test_a_job_ends_as_a_new_python_would(jobs, code):
    forked, plain = (
        (out, err.splitlines()[-1:], status)
        for out, err, status in (jobs.run(code), jobs.run(code, **plainly()))
    )
    assert forked == plain


@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_reaches_a_job_once(jobs, send, number):
    # SIGUSR2 is passed on after the first signal, so any repeat of that would come before it.
    code = f"""
awaited = [{number:d}, signal.SIGUSR2]
signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
print("ready", flush=True)
while signal.sigwait(awaited) != signal.SIGUSR2:
    print("signal", flush=True)
sys.exit(130)
"""
    with jobs.start(code, process_group=0) as job:
        job.stdout.readline()
        while not catches(job.pid, signal.SIGUSR2):
            time.sleep(0.01)
        send(job.pid, number)
        assert job.stdout.readline() == "signal\n"
        job.send_signal(signal.SIGUSR2)
        assert (job.stdout.read(), job.wait()) == ("", 130)


def catches(pid, number):
    mask = Path(f"/proc/{pid}/status").read_text().partition("SigCgt:")[2].split()[0]
    return int(mask, 16) >> (number - 1) & 1


@pytest.mark.parametrize("victim", ["client", "parent"])
def test_a_job_dies_with_the_processes_that_stand_for_it(jobs, victim):
    with jobs.start("time.sleep(600)") as job:
        parent = psutil.Process(job.worker).ppid()
        os.kill(job.pid if victim == "client" else parent, signal.SIGKILL)
        assert job.wait() == -signal.SIGKILL
        wait_until_gone(job.worker)
        wait_until_gone(parent)


@pytest.mark.parametrize(
    "options",
    [
        {"variables": {"OMP_NUM_THREADS": "2"}},
        {"variables": {"CUDA_VISIBLE_DEVICES": "7"}},
        {"umask": 0o707},
        {"start_new_session": True},
    ],
    ids=str,
)
def test_a_job_in_other_surroundings_starts_plainly(jobs, options):
    assert jobs.run("print(1)", expected="plain", **options) == ("1\n", "", 0)
    assert jobs.run("print(1)") == ("1\n", "", 0)


def test_imports_are_kept_until_the_library_is_edited(tmp_path):
    jobs = Jobs(tmp_path)
    library, own = jobs.package / "probe.py", tmp_path / "src/my_net.py"
    library.write_text("import os\nPID, VALUE = os.getpid(), 1")
    code = "from xvecflow.probe import PID, VALUE\nfrom my_net import OWN\nprint(PID, VALUE, OWN)"
    jobs.serve()
    seen = []
    for text in ("OWN = 1", "OWN = 22"):
        own.write_text(text)
        seen.append(jobs.run(code)[0].split())
    server = seen[0][0]
    assert seen == [[server, "1", "1"], [server, "1", "22"]]
    library.write_text("PID, VALUE = 0, 333")
    for _ in range(2):
        assert jobs.run(code, expected="plain")[0] == "0 333 22\n"
    wait_until_gone(int(server))


@pytest.mark.parametrize(
    ("module", "status"),
    [
        ("import _thread, time\nX = _thread.start_new_thread(time.sleep, (600,))", 0),
        ("X = 1 / 0", 1),
    ],
    ids=["starts a thread", "fails"],
)
def test_nothing_is_forked_after_an_unsafe_import(tmp_path, module, status):
    jobs = Jobs(tmp_path)
    (jobs.package / "probe.py").write_text(module)
    _, errors, ended = jobs.serve().run("from xvecflow.probe import X", expected="plain")
    assert (ended, "ZeroDivisionError" in errors) == (status, bool(status))


def test_every_script_can_be_forked_and_draws_its_own_random_numbers():
    imports = "".join(
        f"_import_for(Path({str(each)!r})) or sys.exit({each.name!r})\n"
        for each in (ROOT / "scripts").glob("*.py")
    )
    code = f"""
import os, sys, time
from pathlib import Path
from xvecflow.workflow.jobs.fork_server import _import_for
from xvecflow.workflow.jobs.forked_job import Job, _take_over, can_fork
{imports}
assert can_fork(time.time())
import numpy.random, torch
for _ in range(2):
    if not os.fork():
        _take_over(Job(None, 0, [], ["job.py"], {{}}))
        print(numpy.random.random(), torch.rand(1, dtype=float).item(), flush=True)
        os._exit(0)
    os.wait()
"""
    variables = os.environ | THREADS | {"JE_ARROW_MALLOC_CONF": "background_thread:false"}
    printed = subprocess.check_output([sys.executable, "-c", code], env=variables)
    assert len(set(printed.split())) == 4


def test_nothing_is_left_of_the_server_when_its_run_is_killed(tmp_path):
    jobs, temporary = Jobs(tmp_path), tmp_path / "tmp"
    temporary.mkdir()
    code = (
        "import os, pathlib; from xvecflow.workflow.jobs.fork_server import start_server\n"
        f"print(start_server(pathlib.Path({str(jobs.scripts)!r}), os.environ), flush=True); input()"
    )
    variables = jobs.variables | {"TMPDIR": str(temporary)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", code], env=variables, **pipes) as run:
        jobs.variables[ADDRESS] = run.stdout.readline().strip()
        with jobs.start("print(input())") as job:
            (server,) = psutil.Process(run.pid).children()
            run.kill()
            wait_until_gone(server.pid)
            # A job that is under way goes on, as it would after a plain start.
            assert (job.communicate("on\n")[0], job.returncode) == ("on\n", 0)
    assert not any(temporary.iterdir())
    assert jobs.run("", expected="plain")[2] == 0


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_another_user_cannot_connect(jobs):
    code = (
        "import os, socket, sys; os.setuid(65534)\n"
        "socket.socket(socket.AF_UNIX).connect(sys.argv[1])"
    )
    command = [sys.executable, "-c", code, jobs.variables[ADDRESS]]
    assert "PermissionError" in subprocess.run(command, capture_output=True, text=True).stderr
