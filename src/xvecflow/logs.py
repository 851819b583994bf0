"""Logging for a workflow job: warnings on the terminal, and everything in the job's log file."""

import logging
import os
import re
import sys
from pathlib import Path

logger = logging.getLogger("xvecflow")

FOLLOWED = "XVECFLOW_FOLLOWED"
"""Set for a job whose warnings and progress the workflow shows, from the job's files."""

_TIME = r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d,\d{3}"
_LOGGED_WARNING = re.compile(rf"^{_TIME} WARNING (.*?)\n(?={_TIME} |\Z)", re.M | re.S)
# What differs between warnings of one kind: the file in question, an example, paths and numbers.
# Names from the config, like a dataset's, are kept.
_PARTICULARS = re.compile(
    r"^[^:]*/[^:]*(?=: )|such as '.*?'(?=[,:.])|such as [^:,]*|\S*/\S*|\b\d[\d.,]*\b"
)


class _LogFile(logging.FileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """Stay quiet on a full disk: the job's own error says so, on the terminal."""
        if not isinstance(sys.exception(), OSError):
            super().handleError(record)


class _OncePerKind(logging.Filter):
    def __init__(self) -> None:
        super().__init__()
        self._kinds: set[str] = set()

    def filter(self, record: logging.LogRecord) -> bool:
        if record.levelno != logging.WARNING:
            return True
        kind = warning_kind(record.getMessage())
        is_new = kind not in self._kinds
        self._kinds.add(kind)
        return is_new


def start_logging(log: Path | None, *, append: bool = False) -> None:
    """Log to stderr and to the file `log`. A job's child process passes `append`."""
    terminal = logging.StreamHandler()
    terminal.setLevel(logging.WARNING if log else logging.INFO)
    terminal.setFormatter(logging.Formatter("%(levelname)s: %(message)s"))
    logger.addHandler(terminal)
    logger.setLevel(logging.INFO)
    if log:
        terminal.addFilter(_OncePerKind())
        if FOLLOWED in os.environ:
            terminal.setLevel(logging.ERROR)
        if not append:
            log.write_bytes(b"")
        # Always in append mode, so that a job and its child do not overwrite each other's lines.
        file = _LogFile(log, "a", encoding="utf-8", errors="backslashreplace")
        file.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
        logger.addHandler(file)


def current_log_file() -> Path | None:
    files = (Path(each.baseFilename) for each in logger.handlers if isinstance(each, _LogFile))
    return next(files, None)


def read_warnings(log: Path) -> list[str]:
    """Return the warnings in a job's log, which may be missing or still growing."""
    try:
        return _LOGGED_WARNING.findall(log.read_text(encoding="utf-8", errors="replace"))
    except OSError:
        return []


def warning_kind(message: str) -> str:
    """Return a text that is the same for warnings that differ only in their file or figures."""
    return _PARTICULARS.sub("*", message)
