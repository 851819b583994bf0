"""Where a run's progress is drawn: live bars on a terminal, and elsewhere a line now and then."""

import os
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from xvecflow.progress import bar_line

_FEWEST_SECONDS_BETWEEN_LINES, _MOST_SECONDS_BETWEEN_LINES = 30, 600
_STDERR = 2


class Bar(NamedTuple):
    label: str
    share: float
    status: str


class Display:
    """Prints plain lines, less often as a run gets longer."""

    def __init__(self) -> None:
        self._began: float | None = None
        self._next_lines = 0.0

    def warn(self, line: str) -> None:
        # A run whose terminal has gone must still finish.
        with suppress(OSError):
            sys.stderr.write(f"{line}\n")

    def tell(self, line: str) -> None:
        """Print a line about the run's progress."""
        self.warn(line)

    def keep(self, bar: Bar) -> None:
        """Print a bar that stays on the screen."""
        self.tell(bar_line(*bar))

    def show(self, bars: Sequence[Bar], now: float) -> None:
        """Show the present state of the run and its jobs."""
        self._began = now if self._began is None else self._began
        if now >= self._next_lines:
            pause = max(_FEWEST_SECONDS_BETWEEN_LINES, (now - self._began) / 20)
            self._next_lines = now + min(pause, _MOST_SECONDS_BETWEEN_LINES)
            for bar in bars:
                self.keep(bar)

    def close(self) -> None:
        pass


class _OnlyWarnings(Display):
    def tell(self, line: str) -> None:
        pass


class _LiveDisplay(Display):
    """Keeps the bars below all other output.

    Redrawing them would erase whatever Snakemake or a job had written meanwhile, such as an
    error. So stderr, which jobs inherit, becomes a pipe whose lines are printed above the bars.
    """

    def __init__(self) -> None:
        # Imported here because it would slow down a run with nothing to do.
        from rich.console import Console
        from rich.live import Live

        super().__init__()
        sys.stderr.flush()
        encoding = sys.stderr.encoding
        self._terminal = os.fdopen(os.dup(_STDERR), "w", encoding=encoding, errors="replace")
        reading, writing = os.pipe()
        os.dup2(writing, _STDERR)
        os.close(writing)
        self._console = Console(file=self._terminal)
        self._live = Live(
            console=self._console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        # Rich decides what to erase before it writes, so two threads would garble the screen.
        self._drawing = threading.Lock()
        self._live.start()
        # Or a killed run would leave the terminal without one.
        self._console.show_cursor()
        self._reader = threading.Thread(target=self._pass_on, args=(reading,), daemon=True)
        self._reader.start()

    def show(self, bars: Sequence[Bar], now: float) -> None:
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        grid = Table.grid(padding=(0, 1))
        # Rich asks stderr for the size, and that is now a pipe.
        with suppress(OSError):
            columns, lines = os.get_terminal_size(self._terminal.fileno())
            self._console.size = (columns or 80, lines or 25)
        label_width = max(len(bar.label) for bar in bars)
        bar_width = 20 if self._console.width >= 100 else 8
        for label, share, status in bars:
            text = Text(status, no_wrap=True)
            text.truncate(self._console.width - label_width - bar_width - 2, overflow="ellipsis")
            grid.add_row(Text(label), ProgressBar(1, share, width=bar_width), text)
        with self._drawing, suppress(OSError):
            self._live.update(grid, refresh=True)

    def close(self) -> None:
        sys.stderr.flush()
        os.dup2(self._terminal.fileno(), _STDERR)
        # The pipe stays open if a job has outlived the run.
        self._reader.join(timeout=2)
        with self._drawing, suppress(OSError):
            self._live.stop()

    def _pass_on(self, reading: int) -> None:
        from rich.text import Text

        with open(reading, encoding=self._terminal.encoding, errors="replace") as pipe:
            for line in pipe:
                with self._drawing, suppress(OSError):
                    self._console.print(Text.from_ansi(line.rstrip("\n")), soft_wrap=True)


def open_display(with_progress: bool = True) -> Display:
    if not with_progress:
        return _OnlyWarnings()
    is_live = sys.stderr.isatty() and os.environ.get("TERM") not in ("dumb", "unknown")
    return _LiveDisplay() if is_live else Display()
