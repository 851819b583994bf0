"""Logging for a workflow job: warnings on the terminal, and everything in the job's log file."""

import logging
import sys
from pathlib import Path

logger = logging.getLogger("xvecflow")


class _LogFile(logging.FileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """Stay quiet on a full disk: the job's own error says so, on the terminal."""
        if not isinstance(sys.exception(), OSError):
            super().handleError(record)


def start_logging(log: Path | None, *, append: bool = False) -> None:
    """Log to stderr and to the file `log`. A job's child process passes `append`."""
    terminal = logging.StreamHandler()
    terminal.setLevel(logging.WARNING if log else logging.INFO)
    terminal.setFormatter(logging.Formatter("%(levelname)s: %(message)s"))
    logger.addHandler(terminal)
    logger.setLevel(logging.INFO)
    if log:
        if not append:
            log.write_bytes(b"")
        # Always in append mode, so that a job and its child do not overwrite each other's lines.
        file = _LogFile(log, "a", encoding="utf-8", errors="backslashreplace")
        file.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
        logger.addHandler(file)


def current_log_file() -> Path | None:
    files = (Path(each.baseFilename) for each in logger.handlers if isinstance(each, _LogFile))
    return next(files, None)
