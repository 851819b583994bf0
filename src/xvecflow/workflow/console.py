"""The short output of a run: its stages, progress and warnings, in place of Snakemake's jobs.

This is a filter on Snakemake's handler for the terminal, so Snakemake's log file stays complete.
A logger plugin is chosen before the Snakefile is read, so it would have to be named in a profile.
There it would also take over dry runs, and clash with a user's own --logger.
"""

import atexit
import logging
import os
import threading
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from queue import Empty, SimpleQueue

from xvecflow.errors import InputError
from xvecflow.logs import FOLLOWED
from xvecflow.progress import JobProgress, progress_file, read_progress
from xvecflow.workflow import paths
from xvecflow.workflow.display import Bar, Display, open_display
from xvecflow.workflow.resources.pace import DueJob, Pace, Work
from xvecflow.workflow.stages import STAGES
from xvecflow.workflow.warnings import RunWarnings

OUTPUT_VARIABLE = "XVECFLOW_OUTPUT"

# Only what is known to be routine is left out, so an unforeseen message is still shown.
_PREAMBLE_EVENTS = {"workflow_started", "resources_info", "run_info"}
_JOB_EVENTS = {"job_started", "job_info", "group_info", "job_finished", "progress"}
_ROUTINE_MESSAGES = (
    "Assuming unrestricted shared filesystem",
    "Using shell:",
    "Conda environments: ignored",
    "Select jobs to execute",
    "Job rate limit reached",
    "Activating conda environment",
    "Moving output file",
    "Symlinking output file",
    "SLURM run ID",
    "Submitted array job",
    "'sacct' unavailable",
    "Cleaning up SLURM log files",
)
_SUBMITTED = "has been submitted with SLURM jobid"
# Snakemake logs this as a warning, once for each rule that --cache could share.
_CACHE_HINT = "is eligible for caching between workflows"

# A cluster's logs are on a network file system, which should not be asked too often.
_SECONDS_BETWEEN_LOOKS, _SECONDS_BETWEEN_CLUSTER_LOOKS = 0.5, 5.0


def shorten_output(snakemake: logging.Logger, with_progress: bool) -> "ShortOutput | None":
    """Filter Snakemake's output, unless the user wants all of it, or a logger plugin prints it."""
    wanted = os.environ.get(OUTPUT_VARIABLE) or "short"
    if wanted not in ("short", "full"):
        raise InputError(f"{OUTPUT_VARIABLE} is '{wanted}'. Set it to 'full' or 'short'.")
    for handler in snakemake.handlers:
        if handler.name == "DefaultStreamHandler" and wanted == "short":
            # It goes first, since Snakemake's own filter for --quiet drops the jobs' events.
            handler.filters.insert(0, output := ShortOutput(with_progress))
            return output
    return None


class ShortOutput(logging.Filter):
    """Holds back Snakemake's routine messages, and learns from them which jobs are running."""

    def __init__(self, with_progress: bool) -> None:
        super().__init__()
        self._with_progress = with_progress
        self._events: SimpleQueue[tuple[str, int, float] | None] = SimpleQueue()
        self._thread: threading.Thread | None = None

    def filter(self, record: logging.LogRecord) -> bool:
        event = str(getattr(record, "event", ""))
        if self._thread and event in ("job_info", "job_finished", "job_error"):
            job = record.__dict__["job_id" if event == "job_finished" else "jobid"]
            self._events.put((event, job, time.monotonic()))
        message = str(record.msg)
        if record.levelno > logging.INFO:
            return _CACHE_HINT not in message
        if event in _JOB_EVENTS:
            # A Snakefile that includes ours may have replaced the handler that calls `follow`.
            return not self._thread
        is_routine = message.startswith(_ROUTINE_MESSAGES) or _SUBMITTED in message
        return not (event in _PREAMBLE_EVENTS or is_routine)

    def follow(
        self, jobs: Sequence[DueJob], work: Mapping[int, Work], warnings: RunWarnings, locally: bool
    ) -> None:
        """Show the progress and the warnings of these jobs, until `stop`."""
        os.environ[FOLLOWED] = "1"
        logs = {job.id: job.log for job in jobs}
        follower = Follower(logs, work, warnings, open_display(self._with_progress), locally)
        pause = _SECONDS_BETWEEN_LOOKS if locally else _SECONDS_BETWEEN_CLUSTER_LOOKS
        self._thread = threading.Thread(target=self._relay, args=(follower, pause), daemon=True)
        self._thread.start()
        # Snakemake calls no handler if it ends on an exception.
        atexit.register(self.stop)

    def stop(self) -> None:
        if self._thread:
            self._events.put(None)
            self._thread.join()

    def _relay(self, follower: "Follower", pause: float) -> None:
        try:
            next_look = time.monotonic()
            while True:
                with suppress(Empty):
                    event = self._events.get(timeout=max(0, next_look - time.monotonic()))
                    if event is None:
                        return
                    follower.handle(*event)
                if time.monotonic() >= next_look:
                    follower.look(time.monotonic())
                    next_look = time.monotonic() + pause
        finally:
            follower.close()


class Follower:
    """Follows jobs through their files, which works the same on one machine and on a cluster."""

    def __init__(
        self,
        logs: Mapping[int, Path],
        work: Mapping[int, Work],
        warnings: RunWarnings,
        display: Display,
        locally: bool,
    ) -> None:
        self._logs, self._work, self._warnings = logs, work, warnings
        self._display, self._locally = display, locally
        self._pace = Pace(list(work.values()))
        self._unfinished = Counter(_heading(each.stage) for each in work.values())
        # For each job under way, the state of its log when that was last read.
        self._running: dict[int, tuple[int, int] | None] = {}
        headings = dict.fromkeys(map(_heading, STAGES))
        stages = ", ".join(each for each in headings if each in self._unfinished)
        display.tell(f"Stages: {stages or 'none'}")
        display.tell(f"Logs: each job's in {paths.LOGS}/, and Snakemake's in .snakemake/log/")

    def handle(self, event: str, job: int, now: float) -> None:
        if job not in self._work:
            return
        work, log = self._work[job], self._logs[job]
        if event == "job_info":
            # Until a job starts, any log of its name is that of an earlier attempt.
            self._running[job] = _state(log)
            work.began, work.reported = now if self._locally else None, None
        elif job in self._running:
            self._read(job, now)
            del self._running[job]
            if event == "job_finished":
                self._finish(work, now)
            work.began = None
        with suppress(OSError):
            progress_file(log).unlink()

    def look(self, now: float) -> None:
        for job in self._running:
            self._read(job, now)
        self._pace.update(now)
        running = [self._work[job] for job in self._running]
        begun = dict.fromkeys(_heading(each.stage) for each in running if each.began is not None)
        doing = ", ".join(begun) or ("waiting for the cluster" if running else "")
        bars = [_job_bar(each.stage, each.reported) for each in running if each.reported]
        self._display.show([self._run_bar(doing), *bars], now)

    def close(self) -> None:
        self._display.close()

    def _read(self, job: int, now: float) -> None:
        work, log = self._work[job], self._logs[job]
        if (state := _state(log)) and state != self._running[job]:
            self._running[job] = state
            work.began = now if work.began is None else work.began
            for line in self._warnings.read(log):
                self._display.warn(line)
        work.reported = read_progress(log) or work.reported

    def _finish(self, work: Work, now: float) -> None:
        # A cluster's short job can come and go between two looks.
        work.took = work.seconds if work.began in (None, now) else now - (work.began or 0)
        if work.reported:
            self._display.keep(_job_bar(work.stage, work.reported))
        heading = _heading(work.stage)
        self._unfinished[heading] -= 1
        if not self._unfinished[heading]:
            self._pace.update(now)
            self._display.keep(self._run_bar(f"{heading}: done"))

    def _run_bar(self, doing: str) -> Bar:
        share, left = self._pace.share, timedelta(seconds=round(self._pace.seconds_left))
        return Bar("run", share, f"{int(100 * share):3}%  {left} left  {doing}".rstrip())


def _job_bar(stage: str, progress: JobProgress) -> Bar:
    return Bar(f"{_heading(stage)} {progress.label}", progress.share, progress.status)


def _heading(stage: str) -> str:
    return STAGES[stage].heading or ("download" if stage == "download_corpus" else "report")


def _state(log: Path) -> tuple[int, int] | None:
    try:
        status = log.stat()
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size
