"""Progress on stderr: a bar on a terminal, and elsewhere a line now and then."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_SECONDS_BETWEEN_LINES = 10


@contextmanager
def showing_progress(doing: str) -> Iterator[Callable[[float, int], None]]:
    """Yield what is to be told how many are done, and of how many."""
    if not sys.stderr.isatty():
        yield _lines(doing)
        return
    from rich import progress
    from rich.console import Console

    with progress.Progress(
        *(progress.SpinnerColumn(), doing, progress.BarColumn()),
        *(progress.TaskProgressColumn(), progress.TimeElapsedColumn()),
        console=Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True),
        transient=True,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task(doing, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def _lines(doing: str) -> Callable[[float, int], None]:
    last = time.monotonic()

    def report(done: float, total: int) -> None:
        nonlocal last
        if time.monotonic() - last >= _SECONDS_BETWEEN_LINES:
            print(f"{doing}: {round(done, 2):g} of {total}", file=sys.stderr)
            last = time.monotonic()

    return report
