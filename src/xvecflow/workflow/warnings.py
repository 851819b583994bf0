"""A run's warnings: those of its plan, and those that its jobs wrote in their logs."""

import logging
from collections.abc import Iterable
from pathlib import Path

from xvecflow.formats.quantities import counted
from xvecflow.logs import read_warnings, warning_kind


class RunWarnings(logging.StreamHandler):  # type: ignore[type-arg]
    """Prints each warning of this process once, and keeps it for the end of the run."""

    def __init__(self) -> None:
        super().__init__()
        self.setLevel(logging.WARNING)
        self.setFormatter(logging.Formatter("WARNING: %(message)s"))
        self._of_plan: list[str] = []
        self._of_jobs: dict[Path, list[str]] = {}
        self._kinds: set[str] = set()

    def listen(self) -> None:
        """Take the library's warnings, in place of an earlier run in this process."""
        library = logging.getLogger("xvecflow")
        library.handlers = [each for each in library.handlers if not isinstance(each, RunWarnings)]
        if not library.handlers:
            library.addHandler(self)
            library.propagate = False

    def emit(self, record: logging.LogRecord) -> None:
        if record.getMessage() not in self._of_plan:
            self._of_plan.append(record.getMessage())
            super().emit(record)

    def read(self, log: Path) -> list[str]:
        """Read a job's log, perhaps again, and return a line for each new kind of warning."""
        # A job that reads the same list as the plan repeats the plan's warnings about it.
        self._of_jobs[log] = [each for each in read_warnings(log) if each not in self._of_plan]
        lines = []
        for message in self._of_jobs[log]:
            if (kind := warning_kind(message)) not in self._kinds:
                self._kinds.add(kind)
                lines.append(f"WARNING: {message}")
        return lines

    def closing_lines(self, logs: Iterable[Path]) -> list[str]:
        """Return each kind of warning once, with its count. `logs` are those of the run's jobs."""
        for log in logs:
            self.read(log)
        by_kind: dict[str, list[tuple[str, Path]]] = {}
        for log, messages in sorted(self._of_jobs.items()):
            for message in messages:
                by_kind.setdefault(warning_kind(message), []).append((message, log))
        messages = [*self._of_plan, *map(_with_count, by_kind.values())]
        return [f"WARNING: {message}" for message in messages]


def _with_count(alike: list[tuple[str, Path]]) -> str:
    (message, log), logs = alike[0], {log for _, log in alike}
    if len(alike) == 1:
        return message
    others = f" and {counted(len(logs) - 1, 'other log')}" if len(logs) > 1 else ""
    return f"{message} ({len(alike):,} like this, in {log}{others})"
