"""Progress on stderr: a live bar on a terminal, and elsewhere a line now and then."""

import json
import logging
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple, Protocol

from xvecflow.logs import FOLLOWED, current_log_file

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 10
_SECONDS_BETWEEN_JOB_LINES = 30
_SECONDS_BETWEEN_REPORTS = 0.5
_LINE_BAR_WIDTH = 20

_DrawBar = Callable[[float, float | None, str], None]


class UpdateProgress(Protocol):
    def __call__(self, done: float, total: float | None, detail: str = "") -> None:
        """Report how much is done. `detail` replaces the default text, "3 of 10"."""


class JobProgress(NamedTuple):
    """What a job tells the workflow that follows it, in a file beside its log."""

    label: str
    share: float
    status: str
    seconds_left: float | None


def progress_file(log: Path) -> Path:
    return log.with_suffix(".progress.json")


def read_progress(log: Path) -> JobProgress | None:
    """Return None if the job reports nothing, or is just writing its report."""
    try:
        return JobProgress(**json.loads(progress_file(log).read_bytes()))
    except (OSError, TypeError, ValueError):
        return None


def bar_line(label: str, share: float, status: str) -> str:
    filled = "#" * int(_LINE_BAR_WIDTH * share)
    return f"{label} [{filled:-<{_LINE_BAR_WIDTH}}] {status}"


@contextmanager
def showing_progress(label: str, *, job: bool = False) -> Iterator[UpdateProgress]:
    """Yield a function to call as the work advances. Until the first call, the bar only pulses.

    By default the bar is erased at the end, and short work prints no line. A workflow `job`
    leaves its bar on the screen, always prints a first and a last line, and logs its lines too.
    If the workflow follows the job, the workflow draws the bar instead.
    """
    if job and FOLLOWED in os.environ and (log := current_log_file()):
        yield _Reporter(label, job, draw_bar=None, report_to=progress_file(log))
    elif sys.stderr.isatty():
        with _live_bar(label, transient=not job) as draw_bar:
            yield _Reporter(label, job, draw_bar)
    else:
        yield _Reporter(label, job, draw_bar=None)


@contextmanager
def _live_bar(label: str, transient: bool) -> Iterator[_DrawBar]:
    # Imported here because it would slow down every command's start.
    from rich import progress
    from rich.console import Console

    with progress.Progress(
        progress.SpinnerColumn(),
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TextColumn("{task.fields[status]}", markup=False),
        console=Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True),
        refresh_per_second=4,
        transient=transient,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task(label, total=None, status="")
        yield lambda done, total, text: bar.update(task, completed=done, total=total, status=text)


class _Reporter:
    def __init__(
        self, label: str, job: bool, draw_bar: _DrawBar | None, report_to: Path | None = None
    ) -> None:
        self._report_to, self._next_report = report_to, 0.0
        self._label, self._job, self._draw_bar = label, job, draw_bar
        self._interval = _SECONDS_BETWEEN_JOB_LINES if job else _SECONDS_BETWEEN_LINES
        self._next_line = time.monotonic() + (0 if job else self._interval)
        # Speed is measured from the first update, because resumed work does not start at zero.
        self._first: tuple[float, float] | None = None

    def __call__(self, done: float, total: float | None, detail: str = "") -> None:
        now = time.monotonic()
        self._first = first_time, first_done = self._first or (now, done)
        status = detail or f"{round(done, 2):.12g} of {total}"
        share, seconds = done / total if total else 0, None
        if total:
            status = f"{share:4.0%}  {status}"
            if first_done < done < total:
                seconds = (now - first_time) / (done - first_done) * (total - done)
                status += f"  {timedelta(seconds=round(seconds))} left"
        if self._draw_bar:
            self._draw_bar(done, total, status)
        if self._report_to and (now >= self._next_report or done == total):
            self._next_report = now + _SECONDS_BETWEEN_REPORTS
            report = JobProgress(self._label, share, status, seconds)
            with suppress(OSError):
                self._report_to.write_text(json.dumps(report._asdict()))
        if now >= self._next_line or (self._job and done == total):
            self._next_line = now + self._interval
            self._write_line(bar_line(self._label, share, status))

    def _write_line(self, line: str) -> None:
        if self._job:
            logger.info("%s", line)
        if not (self._draw_bar or self._report_to):
            # A training whose terminal has gone must still reach its checkpoint.
            with suppress(OSError):
                print(line, file=sys.stderr)
