"""The rows of metrics.tsv, grouped by trial list as the page shows them."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from xvecflow.analysis.system_name import SystemName
from xvecflow.backend.evaluation import Choice, Costs, Evaluation, read_evaluation
from xvecflow.config.conditions import degraded_name
from xvecflow.formats.tsv import read_tsv
from xvecflow.formats.versioned import damaged


class Estimate(NamedTuple):
    value: float
    interval: tuple[float, float] | None


@dataclass(frozen=True)
class Result:
    """One system's figures on one trial list."""

    system: SystemName
    chosen: bool
    eer: Estimate | None
    """In percent."""
    min_dcf: Estimate | None
    evaluation: Evaluation
    costs: Costs | None = None

    @property
    def leading(self) -> bool:
        """Whether the report's headline shows it: it is a model's chosen system, or a fusion."""
        return self.chosen or bool(self.evaluation.members)


@dataclass(frozen=True)
class ListResults:
    """All systems' figures on one trial list."""

    name: str
    synthetic: bool
    optimistic: bool
    """Whether some model's system was picked from several for doing best on this list."""
    results: list[Result]
    """Lowest EER first."""

    @property
    def chosen(self) -> list[Result]:
        return [each for each in self.results if each.chosen]

    @property
    def leading(self) -> list[Result]:
        return [each for each in self.results if each.leading]

    @property
    def fusions(self) -> list[Evaluation]:
        return [each.evaluation for each in self.results if each.evaluation.members]

    @property
    def calibrated_on(self) -> str | None:
        fitted = (each.evaluation.calibration for each in self.results)
        return next((each.fitted_on for each in fitted if each), None)

    @property
    def has_costs(self) -> bool:
        return any(each.costs for each in self.results)

    @property
    def has_rates(self) -> bool:
        return self.results[0].eer is not None

    @property
    def most_unscored(self) -> int:
        """The most unscored trials of any system. Different front ends may skip different audio."""
        return max(each.evaluation.unscored for each in self.results)

    @property
    def highest_eer(self) -> float:
        """The highest EER or bound among the chosen systems and fusions."""
        estimates = [each.eer for each in self.leading if each.eer]
        return max((max((each.value, *(each.interval or ()))) for each in estimates), default=0)


def read_results(
    metrics: Path, evaluations: list[Path], choices: list[Choice]
) -> list[ListResults]:
    """Return the results by list. Lists whose figures are optimistic or missing come last."""
    details = {
        (SystemName(each.model, each.layer, each.backend), each.trials): each
        for each in map(read_evaluation, evaluations)
    }
    by_list: dict[str, list[Result]] = {}
    synthetic = set()
    # The figures come from the table, so that the page and the terminal round them alike.
    for row in read_tsv(metrics):
        system, name = SystemName(row["model"], row["layer"], row["backend"]), row["trials"]
        if (system, name) not in details:
            raise damaged(metrics, f"no evaluation of {'/'.join(system)} on '{name}'")
        eer, min_dcf = read_estimate(row, "eer"), read_estimate(row, "min_dcf")
        costs = (
            Costs(**{key: float(row[key]) for key in Costs.model_fields}) if row["cllr"] else None
        )
        result = Result(system, row["chosen"] == "yes", eer, min_dcf, details[system, name], costs)
        by_list.setdefault(name, []).append(result)
        if row["synthetic"] == "yes":
            synthetic.add(name)
    lists = [
        ListResults(
            name, name in synthetic, _decided(name, results, choices), sorted(results, key=_rank)
        )
        for name, results in by_list.items()
    ]
    return sorted(lists, key=lambda each: (not each.has_rates, each.optimistic))


@dataclass(frozen=True)
class UnderConditions:
    """A trial list's results as it is, and with a degraded test side."""

    clean: ListResults
    by_condition: dict[str, ListResults]
    """The first is `clean`."""

    @property
    def rows(self) -> list[list[Result]]:
        """For each chosen system and fusion, its result in each condition."""
        lists = self.by_condition.values()
        return [
            [each for listed in lists for each in listed.results if each.system == first.system]
            for first in self.clean.leading
        ]


def split_conditions(
    lists: list[ListResults], conditions: Sequence[str]
) -> tuple[list[ListResults], list[UnderConditions]]:
    """Set the degraded lists apart from the others. Each of `conditions` is `list=condition`."""
    others = {each.name: each for each in lists}
    degraded: dict[str, dict[str, ListResults]] = {}
    for name, condition in (each.split("=") for each in conditions):
        own = degraded.setdefault(name, {"clean": others[name]})
        own[condition] = others.pop(degraded_name(name, condition))
    rated = [each for each in others.values() if each.has_rates and each.name in degraded]
    return list(others.values()), [UnderConditions(each, degraded[each.name]) for each in rated]


def read_estimate(row: dict[str, str], column: str) -> Estimate | None:
    if not row[column]:
        return None
    low, high = row[f"{column}_low"], row[f"{column}_high"]
    return Estimate(float(row[column]), (float(low), float(high)) if low else None)


def _rank(result: Result) -> tuple[float, bool]:
    return result.eer.value if result.eer else math.inf, not result.chosen


def _decided(name: str, results: list[Result], choices: list[Choice]) -> bool:
    """Return whether some model's system was chosen from several on the list called `name`."""
    candidates = Counter(each.system.model for each in results)
    return any(each.chosen_on == name and candidates[each.model] > 1 for each in choices)
