"""The rows of the tables in results/analysis/, and their writing and reading.

A field is a column. A system takes three columns, and so does an estimate with its interval.
Rates are in percent.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from xvecflow.analysis import files
from xvecflow.analysis.results import Estimate, read_estimate
from xvecflow.analysis.system_name import SystemName
from xvecflow.formats.tsv import read_tsv, write_tsv
from xvecflow.formats.versioned import damaged

EVERYTHING = "all"
"""The `by` and the `group` of the row that holds all of a list's trials."""
DURATION = "duration"
TARGET, NONTARGET = "target", "nontarget"


@dataclass(frozen=True)
class Row:
    TABLE: ClassVar[str]
    trials: str


@dataclass(frozen=True)
class Note(Row):
    """Something that was left out of a table, and why."""

    TABLE = files.NOTES
    table: str
    note: str


@dataclass(frozen=True)
class SystemRow(Row):
    system: SystemName


@dataclass(frozen=True)
class Group(SystemRow):
    """Errors on a part of a list. They are counted at the threshold of the whole list's EER."""

    TABLE = files.GROUPS
    by: str
    group: str
    speakers: int | None
    targets: int
    nontargets: int
    eer: Estimate | None
    threshold: float
    misses: int
    miss_rate: Estimate | None
    false_alarms: int
    false_alarm_rate: Estimate | None


@dataclass(frozen=True)
class WorstTrial(SystemRow):
    TABLE = files.WORST_TRIALS
    label: str
    score: float
    wrong: bool
    enroll: str
    test: str
    enroll_speaker: str
    test_speaker: str
    enroll_audio: str
    test_audio: str


@dataclass(frozen=True)
class WorstSpeaker(SystemRow):
    TABLE = files.WORST_SPEAKERS
    speaker: str
    misses: int
    targets: int
    false_alarms: int
    nontargets: int
    confused_with: str
    confusions: int
    worst_id: str
    worst_errors: int
    worst_audio: str


@dataclass(frozen=True)
class Difference(SystemRow):
    """How much higher the figures of `other` are. `system` has the lower EER."""

    TABLE = files.DIFFERENCES
    other: SystemName
    eer_difference: Estimate | None
    min_dcf_difference: Estimate | None


@dataclass(frozen=True)
class Identification(SystemRow):
    TABLE = files.IDENTIFICATION
    speakers: int
    probes: int
    same_session: int
    """The number of probes that are not known to be from another session than their enrollment."""
    rank1: Estimate | None
    rank5: Estimate | None
    open_set_1: Estimate | None
    open_set_10: Estimate | None


_R = TypeVar("_R", bound=Row)
_ESTIMATE, _COUNT = Estimate | None, int | None


def in_percent(rate: float, interval: tuple[float, float] | None) -> Estimate:
    """Resampling shows no spread around a rate of 0 or 1, so such a rate gets no interval."""
    if interval is None or rate in (0, 1):
        return Estimate(100 * rate, None)
    return Estimate(100 * rate, (100 * interval[0], 100 * interval[1]))


def write_tables(folder: Path, rows: Iterable[Row]) -> None:
    kinds = (Group, WorstTrial, WorstSpeaker, Difference, Identification, Note)
    by_kind: dict[type[Row], list[Row]] = {kind: [] for kind in kinds}
    for row in rows:
        by_kind[type(row)].append(row)
    for kind, own in by_kind.items():
        header = [column for each in fields(kind) for column in _columns(each.name, each.type)]
        write_tsv(folder / kind.TABLE, header, (list(_cells(row)) for row in own))


def read_rows(folder: Path, kind: type[_R]) -> list[_R]:
    path = folder / kind.TABLE
    try:
        return [
            kind(*(_value(cells, each.name, each.type) for each in fields(kind)))
            for cells in read_tsv(path)
        ]
    except (KeyError, ValueError) as error:
        raise damaged(path, f"{type(error).__name__}: {error}") from None


def _columns(name: str, hint: Any) -> list[str]:
    if hint is SystemName:
        return [part if name == "system" else f"{name}_{part}" for part in SystemName._fields]
    return [name, f"{name}_low", f"{name}_high"] if hint == _ESTIMATE else [name]


def _cells(row: Row) -> Iterator[object]:
    for field in fields(row):
        value = getattr(row, field.name)
        if field.type is SystemName:
            yield from value
        elif field.type == _ESTIMATE:
            # As many decimals as in metrics.tsv.
            style = "z.4f" if "dcf" in field.name else "z.3f"
            figures = [value.value, *(value.interval or ())] if value else []
            yield from [format(each, style) for each in figures] + [""] * (3 - len(figures))
        elif field.type is bool:
            yield "yes" if value else "no"
        else:
            yield "" if value is None else value


def _value(cells: dict[str, str], name: str, hint: Any) -> Any:
    if hint is SystemName:
        return SystemName(*(cells[column] for column in _columns(name, hint)))
    if hint == _ESTIMATE:
        return read_estimate(cells, name)
    if hint == _COUNT:
        return int(cells[name]) if cells[name] else None
    return cells[name] == "yes" if hint is bool else hint(cells[name])
