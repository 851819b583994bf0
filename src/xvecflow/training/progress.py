"""Training's progress: a live bar on a terminal, and a line now and then in logs."""

import logging
import sys
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from datetime import timedelta
from types import TracebackType
from typing import Protocol, Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 30
_LINE_BAR_WIDTH = 20


class Display(Protocol):
    def update(self, step: int, detail: str) -> None: ...


ShowProgress = Callable[[str, int, int], AbstractContextManager[Display]]
"""Takes the model's name, the first step and the number of steps."""


class TrainingProgress:
    def __init__(self, name: str, first_step: int, steps: int) -> None:
        self._name, self._first_step, self._steps = name, first_step, steps
        self._started = time.monotonic()
        self._next_line = self._started
        self._console = Console(stderr=True)
        self._bar = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TextColumn("{task.fields[status]}", markup=False),
            console=self._console,
            refresh_per_second=2,
            disable=not self._console.is_terminal,
        )
        self._task = self._bar.add_task(name, total=steps, completed=first_step, status="")

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def update(self, step: int, detail: str) -> None:
        now = time.monotonic()
        left = (now - self._started) / max(step - self._first_step, 1) * (self._steps - step)
        status = f"{step / self._steps:4.0%}  {detail}  {timedelta(seconds=round(left))} left"
        self._bar.update(self._task, completed=step, status=status)
        if now >= self._next_line or step == self._steps:
            self._next_line = now + _SECONDS_BETWEEN_LINES
            logger.info("step %d of %d: %s", step, self._steps, status)
            if self._bar.disable:
                filled = "#" * (_LINE_BAR_WIDTH * step // self._steps)
                print(f"{self._name} [{filled:-<{_LINE_BAR_WIDTH}}] {status}", file=sys.stderr)
