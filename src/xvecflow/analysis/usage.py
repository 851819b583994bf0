"""The time and memory that each job records beside its log, and their totals for the report."""

import glob
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from xvecflow.errors import InputError
from xvecflow.formats.versioned import Format, read_json, write_json

TIMING_FORMAT = Format("job-timing", 1)


class Timing(NamedTuple):
    seconds: float
    """By the clock, without the process's start-up."""
    peak_gb: float


def timing_file(log: Path) -> Path:
    return log.with_suffix(".timing.json")


def write_timing(log: Path, timing: Timing) -> None:
    write_json(timing_file(log), TIMING_FORMAT, timing._asdict())


def read_timing(log: Path) -> Timing | None:
    """Return None if the job failed, if its release recorded no timing, or if that is damaged."""
    try:
        stored = read_json(timing_file(log), TIMING_FORMAT)
        return Timing(float(stored["seconds"]), float(stored["peak_gb"]))
    except (InputError, KeyError, TypeError, ValueError):
        return None


@dataclass
class Usage:
    jobs: int = 0
    untimed: int = 0
    """How many of the jobs have a log but no timing, and so are left out of the next two."""
    seconds: float = 0
    peak_gb: float = 0
    size: int = 0
    """In bytes."""


def read_usage(logs: Sequence[str], stored: Sequence[str]) -> dict[str, Usage]:
    """Add up the timings of `logs` and the sizes of `stored`, by heading.

    Each entry is `heading=path`, where `*` may stand for a shard's number.
    """
    totals: dict[str, Usage] = defaultdict(Usage)
    for heading, log in _files(logs):
        usage = totals[heading]
        usage.jobs += 1
        if timing := read_timing(log):
            usage.seconds += timing.seconds
            usage.peak_gb = max(usage.peak_gb, timing.peak_gb)
        else:
            usage.untimed += 1
    for heading, path in _files(stored):
        with suppress(OSError):
            inside = path.rglob("*") if path.is_dir() else [path]
            totals[heading].size += sum(each.stat().st_size for each in inside if each.is_file())
    order = dict.fromkeys(entry.partition("=")[0] for entry in (*logs, *stored))
    return {heading: totals[heading] for heading in order if heading in totals}


def _files(entries: Sequence[str]) -> Iterator[tuple[str, Path]]:
    for entry in entries:
        heading, _, pattern = entry.partition("=")
        literal = "*".join(map(glob.escape, pattern.split("*")))
        yield from ((heading, Path(path)) for path in sorted(glob.glob(literal)))  # noqa: PTH207
