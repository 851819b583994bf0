"""The time, memory and disk that each stage took, from its logs and files."""

import glob
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_LAST_LINE = re.compile(rb"done in ([\d.]+) s, with at most ([\d.]+) GB\n$")
_TAIL_BYTES = 200


@dataclass
class Usage:
    jobs: int = 0
    seconds: float = 0
    peak_gb: float = 0
    size: int = 0


def read_usage(logs: Sequence[str], stored: Sequence[str]) -> dict[str, Usage]:
    """Each entry is `stage=path`, where `*` may stand for a shard's number."""
    stages: dict[str, Usage] = defaultdict(Usage)
    for stage, log in _files(logs):
        with suppress(OSError), log.open("rb") as file:
            file.seek(max(0, log.stat().st_size - _TAIL_BYTES))
            if done := _LAST_LINE.search(file.read()):
                usage = stages[stage]
                usage.jobs, usage.seconds = usage.jobs + 1, usage.seconds + float(done[1])
                usage.peak_gb = max(usage.peak_gb, float(done[2]))
    for stage, path in _files(stored):
        with suppress(OSError):
            inside = path.rglob("*") if path.is_dir() else [path]
            stages[stage].size += sum(each.stat().st_size for each in inside if each.is_file())
    order = dict.fromkeys(entry.partition("=")[0] for entry in (*logs, *stored))
    return {stage: stages[stage] for stage in order if stage in stages}


def _files(entries: Sequence[str]) -> Iterator[tuple[str, Path]]:
    for entry in entries:
        stage, _, pattern = entry.partition("=")
        literal = "*".join(map(glob.escape, pattern.split("*")))
        yield from ((stage, Path(path)) for path in sorted(glob.glob(literal)))  # noqa: PTH207
