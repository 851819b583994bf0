"""A download's progress: a live bar on a terminal, and otherwise a line now and then."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn, TimeRemainingColumn

_SECONDS_BETWEEN_LINES = 30


@contextmanager
def download_progress(url: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Yield a function to call with the number of bytes so far."""
    name = url.partition("?")[0].rpartition("/")[2]
    console = Console(stderr=True)
    if not console.is_terminal:
        yield _lines(name, total)
        return
    label = TextColumn("{task.description}", markup=False)
    columns = (label, BarColumn(), DownloadColumn(), TimeRemainingColumn())
    with Progress(*columns, console=console, refresh_per_second=2) as bar:
        task = bar.add_task(name, total=total)
        yield lambda size: bar.update(task, completed=size)


def _lines(name: str, total: int | None) -> Callable[[int], None]:
    whole = "" if total is None else f" of {total / 1e6:,.0f}"
    due = time.monotonic()

    def show(size: int) -> None:
        nonlocal due
        if time.monotonic() >= due or size == total:
            due = time.monotonic() + _SECONDS_BETWEEN_LINES
            print(f"{name}: {size / 1e6:,.0f}{whole} MB", file=sys.stderr)

    return show
