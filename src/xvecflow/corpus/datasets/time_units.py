"""The times in a dataset's table, which may be in seconds, milliseconds or samples.

The unit comes from the columns' names, or else from the setting `time_unit`. With neither it is
seconds, unless the numbers are large and the lengths of a few of the files show otherwise.
"""

import logging
import random
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple

from xvecflow.audio.source import AudioSource
from xvecflow.config.datasets import TimeUnit
from xvecflow.corpus import columns
from xvecflow.corpus.columns import OpenSpan, parse_numbers, read_spans
from xvecflow.corpus.datasets.headers import count_once, readable_length, readable_rate
from xvecflow.errors import InputError
from xvecflow.formats.dialect import normalize_name
from xvecflow.formats.digests import digest
from xvecflow.formats.table import Table

logger = logging.getLogger(__name__)

_NAMES = {"start": columns.START, "end": columns.END, "duration": ("duration", "dur", "length")}
_SUFFIXES: dict[TimeUnit, tuple[str, ...]] = {
    "milliseconds": ("ms", "msec", "milliseconds"),
    "samples": ("sample", "samples"),
}
TIME_COLUMNS = _NAMES | {
    f"{column} in {unit}": tuple(
        form.format(name, suffix)
        for name in names
        for suffix in suffixes
        for form in ("{}{}", "{}({})", "{}[{}]", "{}in{}")
    )
    for column, names in _NAMES.items()
    for unit, suffixes in _SUFFIXES.items()
}
_IN_OTHER_UNITS = re.compile(r"(start|begin|offset|end|stop)(time)?[(\[]?(min|frames?)[)\]]?")

# Few utterances last more seconds than this, and few last fewer milliseconds.
_LONG = 200
_FILES_CHECKED = 8
_ASSUMED_RATE = 16000


class _Probe(NamedTuple):
    """A file that was opened, and its rows of the table."""

    rate: int
    seconds: float
    rows: list[int]
    last: float
    """The largest time in those rows."""

    def per_second(self, unit: TimeUnit) -> int:
        return {"seconds": 1, "milliseconds": 1000, "samples": self.rate}[unit]

    def share(self, unit: TimeUnit) -> float:
        """How far into the file the rows reach, if they are in this unit."""
        return self.last / self.per_second(unit) / self.seconds


def spans_in_seconds(
    table: Table, audios: Sequence[AudioSource], asked: TimeUnit | None, memory: Path | None
) -> list[OpenSpan]:
    """Return each row's start and end. The folder `memory` caches what is read from the audio."""
    start, end = _time_columns(table)
    if not (start or end):
        return [(0.0, None)] * len(table)
    named = _named_unit(table, [start, end], asked)
    starts, ends = table.column(start), table.column(end)
    as_durations = end.startswith("duration")
    if not as_durations and ((named or asked) == "samples" or _is_speechbrains(table)):
        # SpeechBrain reads such a row to the end of its file.
        ends = ["" if first == last else last for first, last in zip(starts, ends, strict=True)]
    given = named or asked
    symbol = {"milliseconds": "ms", "samples": "samples"}.get(given or "", "s")
    spans = read_spans(table, starts, ends, as_durations=as_durations, unit=symbol)
    unit = given or _detect_unit(table, audios, spans, memory)
    if unit == "seconds":
        return spans
    scales = [1000] * len(spans) if unit == "milliseconds" else _rates(table, audios, memory)
    return [
        (first / scale, last and last / scale)
        for (first, last), scale in zip(spans, scales, strict=True)
    ]


def has_starts(table: Table) -> bool:
    return bool(_time_columns(table)[0])


def _time_columns(table: Table) -> tuple[str, str]:
    """Return the columns of starts, and of ends or durations. A duration alone cuts nothing."""

    def first(*names: str) -> str:
        with_units = [f"{name} in {unit}" for name in names for unit in _SUFFIXES]
        return next((name for name in (*names, *with_units) if name in table.positions), "")

    start = first("start")
    for cell in [] if start else table.header:
        if _IN_OTHER_UNITS.fullmatch(normalize_name(cell)):
            raise InputError(
                f"{table.path}: the column '{cell}' is not in seconds, milliseconds or samples. "
                "Give times in seconds, in columns named start and end."
            )
    if not start:
        return "", first("end")
    alike = [name + start.removeprefix("start") for name in ("end", "duration")]
    return start, next(filter(table.positions.__contains__, alike), first("end", "duration"))


def _named_unit(table: Table, names: list[str], asked: TimeUnit | None) -> TimeUnit | None:
    units = {
        table.header[table.positions[name]]: next((u for u in _SUFFIXES if u in name), asked)
        for name in filter(None, names)
    }
    if len(set(units.values())) > 1:
        one, other = units
        raise InputError(
            f"{table.path}: the columns '{one}' and '{other}' may differ in their unit. "
            "Give both in one unit, and name them alike, as in start_ms and end_ms."
        )
    heading, unit = units.popitem()
    if asked and unit != asked:
        raise InputError(
            f"{table.path}: the column '{heading}' is in {unit}, but time_unit is {asked}. "
            "Remove that setting."
        )
    return unit


def _is_speechbrains(table: Table) -> bool:
    return {"id", "start", "stop"} <= set(map(normalize_name, table.header))


def _detect_unit(
    table: Table, audios: Sequence[AudioSource], spans: list[OpenSpan], memory: Path | None
) -> TimeUnit:
    lengths = [end - start for start, end in spans if end] or [max(start for start, _ in spans)]
    if (typical := median(lengths)) < _LONG:
        return "seconds"
    is_speechbrains = _is_speechbrains(table) and all(each % 1 == 0 for each in lengths)
    probes = _probe(table, audios, spans, memory)
    if not probes:
        return "samples" if is_speechbrains else "seconds"
    if unit := _unit_by_durations(table, spans, probes):
        return unit
    if _most(each.share("seconds") <= 2 for each in probes):
        return "seconds"
    fitting = [unit for unit in _SUFFIXES if _most(each.share(unit) <= 1.1 for each in probes)]
    if is_speechbrains and fitting == ["samples"]:
        return "samples"
    worst = max(probes, key=lambda each: each.share("seconds"))
    row = max(worst.rows, key=lambda row: spans[row][1] or spans[row][0])
    doubt = (
        f"{table.path}, line {table.lines[row]}: a time is {worst.last:.12g}, but the recording "
        f"lasts {worst.seconds:.4g} s, so the times may be in {' or '.join(fitting or _SUFFIXES)}."
    )
    fix = "Set the dataset's time_unit to seconds, milliseconds or samples."
    fills_the_files = _most(each.share("milliseconds") > 0.95 for each in probes)
    if is_speechbrains and fitting and typical >= worst.rate and not fills_the_files:
        logger.warning("%s They are read as samples, as SpeechBrain does. %s", doubt, fix)
        return "samples"
    if not any(start for start, _ in spans):
        # A large end may well stand for the end of the file.
        logger.warning("%s They are read as seconds. %s", doubt, fix)
        return "seconds"
    raise InputError(f"{doubt} {fix}")


def _unit_by_durations(
    table: Table, spans: list[OpenSpan], probes: list[_Probe]
) -> TimeUnit | None:
    """A column of durations in seconds may show the unit of the starts and ends."""
    try:
        (durations,) = parse_numbers(table, {"duration": table.column("duration")})
    except InputError:  # The column is not otherwise used, and may hold anything.
        return None

    def agrees(row: int, per_second: int) -> bool:
        (start, end), duration = spans[row], durations[row]
        return bool(end and duration and abs((end - start) / per_second / duration - 1) < 0.02)

    for unit in _SUFFIXES:
        if _most(agrees(row, each.per_second(unit)) for each in probes for row in each.rows):
            return unit
    return None


def _most(votes: Iterable[bool]) -> bool:
    counts = Counter(votes)
    return counts[True] > counts[False]


def _probe(
    table: Table, audios: Sequence[AudioSource], spans: list[OpenSpan], memory: Path | None
) -> list[_Probe]:
    """Open a few files, which are the same whatever the order of the rows."""
    rows: dict[str, list[int]] = {}
    for row, audio in enumerate(audios):
        if not audio.is_command and any(spans[row]):
            rows.setdefault(audio.location, []).append(row)
    files = random.Random(0).sample(sorted(rows), min(_FILES_CHECKED, len(rows)))
    chosen = list(map(AudioSource, files))
    rates = _counts(table, chosen, readable_rate, "first rates", memory)
    lengths = _counts(table, chosen, readable_length, "samples", memory)
    return [
        _Probe(rate, length / rate, rows[file], max(spans[r][1] or spans[r][0] for r in rows[file]))
        for file in files
        if (rate := rates[file]) and (length := lengths[file])
    ]


def _rates(table: Table, audios: Sequence[AudioSource], memory: Path | None) -> list[int]:
    """Samples count at each file's own rate. A file with none is skipped later as unreadable."""
    rates = _counts(table, audios, readable_rate, "samples a second", memory)
    return [rates[audio.location] or _ASSUMED_RATE for audio in audios]


def _counts(
    table: Table,
    audios: Sequence[AudioSource],
    count: Callable[[AudioSource], int | None],
    what: str,
    memory: Path | None,
) -> Mapping[str, int | None]:
    file = memory and memory / f"headers-{digest(str(table.path), what)}.json"
    return count_once(audios, count, table.path, what, file)
