"""A child's log and progress, sent to the job, which has the log file and the terminal."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from xvecflow.training.parallel.messages import Message, send


class _Relay(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        send(Message("log", record.getMessage(), (record.levelno,)))


def relay_log(level: int) -> None:
    library = logging.getLogger("xvecflow")
    library.addHandler(_Relay())
    library.setLevel(level)


class _Progress(NamedTuple):
    first_step: int
    steps: int

    def update(self, step: int, detail: str) -> None:
        send(Message("progress", detail, (self.first_step, step, self.steps)))


@contextmanager
def relayed_progress(name: str, first_step: int, steps: int) -> Iterator[_Progress]:
    yield _Progress(first_step, steps)
