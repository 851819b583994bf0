"""What the page reads from the scores themselves."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from xvecflow.analysis.comparison import Comparison, Scores, compare
from xvecflow.analysis.mistakes import Mistakes, find_mistakes
from xvecflow.analysis.results import ListResults, Result
from xvecflow.backend.tuning import score_columns
from xvecflow.corpus.trials.resolved import ResolvedTrials


@dataclass(frozen=True)
class Findings:
    trials: ListResults
    comparison: Comparison | None
    mistakes: Mistakes | None


def read_findings(
    lists: list[ListResults], trials: Sequence[Path], scores: Sequence[Path]
) -> list[Findings]:
    """`trials` are named for their lists, and `scores` end in model/layer/backend/list."""
    resolved = {path.stem: path for path in trials}
    files = {(*path.parts[-4:-1], path.stem): path for path in scores}
    return [
        _findings(each, ResolvedTrials.load(resolved[each.name]), files)
        for each in lists
        if each.has_rates and each.name in resolved
    ]


def _findings(
    trials: ListResults, resolved: ResolvedTrials, files: dict[tuple[str, ...], Path]
) -> Findings:
    @cache
    def read(path: Path) -> Scores:
        return score_columns([path], resolved)[:, 0]

    def scores(result: Result) -> Scores:
        return read(files[*result.system, trials.name])

    best = trials.leading[0]
    return Findings(
        trials, compare(trials, resolved, scores), find_mistakes(best, resolved, scores(best))
    )
