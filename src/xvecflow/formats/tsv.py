"""The tab-separated tables that the workflow writes. Every cell is read back as text."""

import csv
import gc
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

from xvecflow.formats.atomic import atomic_path
from xvecflow.formats.versioned import damaged


@contextmanager
def gc_paused() -> Iterator[None]:
    """Pause the garbage collector, which would repeatedly scan a million newly read rows."""
    was_running = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_running:
            gc.enable()


def write_tsv(path: Path, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with (
        atomic_path(path) as scratch,
        scratch.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file,
    ):
        # csv quotes only the line breaks that are in its terminator, so it gets both.
        unix_lines = SimpleNamespace(write=lambda line: file.write(line[:-2] + "\n"))
        writer = csv.writer(unix_lines, delimiter="\t", lineterminator="\r\n")
        writer.writerow(columns)
        writer.writerows(rows)


def read_tsv(path: Path) -> Iterator[dict[str, str]]:
    with path.open(encoding="utf-8", errors="surrogateescape", newline="") as file:
        reader = csv.reader(file, delimiter="\t")
        columns = next(reader, None)
        if columns is None:
            raise damaged(path, "no header")
        for row in reader:
            if len(row) != len(columns):
                raise damaged(path, f"line {reader.line_num} has {len(row)} columns")
            yield dict(zip(columns, row, strict=True))
