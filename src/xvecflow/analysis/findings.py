"""What the report shows of the tables in results/analysis/."""

from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from xvecflow.analysis import files
from xvecflow.analysis.results import Estimate, ListResults, Result
from xvecflow.analysis.rows import (
    NONTARGET,
    TARGET,
    Difference,
    Group,
    Identification,
    Note,
    Row,
    SystemRow,
    WorstSpeaker,
    WorstTrial,
    read_rows,
)

SHOWN = 5
_MOST_PAIRED = 8

_R = TypeVar("_R", bound=Row)
_S = TypeVar("_S", bound=SystemRow)


@dataclass(frozen=True)
class Pair:
    better: Result
    result: Result
    gap: Estimate
    """How far the EER of `result` lies above that of `better`, in percentage points."""

    @property
    def is_beaten(self) -> bool:
        return self.gap.interval is not None and self.gap.interval[0] > 0


@dataclass(frozen=True)
class Comparison:
    winner: Result
    rivals: list[Pair]
    """The winner with each other system, lowest EER first."""
    pairs: list[Pair]
    """Every pair of the first few systems."""
    paired: int
    """How many systems those are."""


@dataclass(frozen=True)
class Findings:
    """The comparison of systems on one trial list, and the errors of the best of them."""

    trials: ListResults
    comparison: Comparison | None
    best: Result
    whole: Group
    groups: dict[str, list[Group]]
    """By what the trials were divided."""
    nontargets: list[WorstTrial]
    targets: list[WorstTrial]
    speakers: list[WorstSpeaker]
    identified: list[tuple[Result, Identification]]
    """For each model's chosen system."""
    notes: list[Note]

    @property
    def group_notes(self) -> list[str]:
        return [each.note for each in self.notes if each.table == files.GROUPS]

    @property
    def identification_notes(self) -> list[str]:
        return [each.note for each in self.notes if each.table == files.IDENTIFICATION]

    @property
    def highest_eer(self) -> float:
        """The highest EER or bound among the groups."""
        estimates = [each.eer for own in self.groups.values() for each in own if each.eer]
        return max((max((each.value, *(each.interval or ()))) for each in estimates), default=0)


def read_findings(lists: list[ListResults], folder: Path) -> list[Findings]:
    kinds = (Group, WorstTrial, WorstSpeaker, Difference, Identification, Note)
    rows = [row for kind in kinds for row in read_rows(folder, kind)]
    return [
        _findings(each, [row for row in rows if row.trials == each.name])
        for each in lists
        if each.has_rates
    ]


def _findings(trials: ListResults, rows: list[Row]) -> Findings:
    best = trials.leading[0]

    def every(kind: type[_R]) -> list[_R]:
        return [row for row in rows if isinstance(row, kind)]

    def of_best(kind: type[_S]) -> list[_S]:
        return [row for row in every(kind) if row.system == best.system]

    whole, *parts = of_best(Group)
    groups: dict[str, list[Group]] = {}
    for part in parts:
        groups.setdefault(part.by, []).append(part)
    identified = {row.system: row for row in every(Identification)}
    return Findings(
        trials=trials,
        comparison=_compare(trials, every(Difference)),
        best=best,
        whole=whole,
        groups=groups,
        nontargets=[row for row in of_best(WorstTrial) if row.label == NONTARGET][:SHOWN],
        targets=[row for row in of_best(WorstTrial) if row.label == TARGET][:SHOWN],
        speakers=of_best(WorstSpeaker)[:SHOWN],
        identified=[(r, identified[r.system]) for r in trials.chosen if r.system in identified],
        notes=every(Note),
    )


def _compare(trials: ListResults, differences: list[Difference]) -> Comparison | None:
    """Compare the models' systems and the fusions, or else the systems of the only model."""
    compared = trials.leading if len(trials.leading) > 1 else trials.results
    if len(compared) < 2:
        return None
    results = {each.system: each for each in trials.results}
    pairs = [
        Pair(results[row.system], results[row.other], row.eer_difference)
        for row in differences
        if row.eer_difference
    ]

    def among(chosen: list[Result]) -> list[Pair]:
        systems = {each.system for each in chosen}
        return [each for each in pairs if {each.better.system, each.result.system} <= systems]

    rivals = [each for each in among(compared) if each.better is compared[0]]
    paired = trials.results if len(trials.results) <= _MOST_PAIRED else compared[:_MOST_PAIRED]
    return Comparison(compared[0], rivals, among(paired), len(paired))
