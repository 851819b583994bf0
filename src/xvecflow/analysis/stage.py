"""The job that writes results/analysis/. It holds one list and one system's scores at a time."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from pathlib import Path

from xvecflow.analysis.described_list import DescribedList
from xvecflow.analysis.files import GROUPS, AnalysedLists
from xvecflow.analysis.grouping import find_groupings
from xvecflow.analysis.identification import identification_rows
from xvecflow.analysis.mistakes import Mistakes
from xvecflow.analysis.results import Estimate, ListResults, Result, read_results
from xvecflow.analysis.rows import Difference, Note, Row, write_tables
from xvecflow.analysis.system_name import SystemName
from xvecflow.arrays import Float64s
from xvecflow.backend.evaluation_stage import score_columns
from xvecflow.corpus.metadata import read_metadata
from xvecflow.metrics.resampling import Resampled, central_interval

logger = logging.getLogger(__name__)

# Beyond this many scores on a list, only the chosen systems and the fusions are examined.
_MOST_SCORES = 5_000_000


def analyse_errors(
    metrics: Path,
    evaluations: list[Path],
    scores: list[Path],
    backends: list[Path],
    xvectors: list[Path],
    output: Path,
    lists: AnalysedLists,
    metadata: Sequence[Path] = (),
    memory: Path | None = None,
) -> None:
    """Write the tables into the folder `output`, for each of `lists` that has error rates.

    Paths say whose each file is: `scores` end in model/layer/backend/list, `backends` in
    model/layer/backend, and `xvectors` in model/store/shard.
    """
    labels, rows = read_metadata(metadata), list[Row]()
    backend_files = {SystemName(*each.with_suffix("").parts[-3:]): each for each in backends}
    shards: dict[str, list[Path]] = {}
    for path in xvectors:
        shards.setdefault(path.parts[-3], []).append(path)
    for results in read_results(metrics, evaluations, []):
        if not results.has_rates or results.name not in lists.by_name:
            continue
        trials = DescribedList(results.name, lists.by_name[results.name], labels, memory)
        files = {
            SystemName(*each.parts[-4:-1]): each for each in scores if each.stem == trials.name
        }
        examined = [each.system for each in results.results]
        if len(trials.labels) * len(examined) > _MOST_SCORES:
            examined = [each.system for each in results.leading]
        rows += _verification_rows(trials, results, files, examined)
        # A fusion has no back end of its own.
        own = {system: backend_files[system] for system in examined if system in backend_files}
        rows += identification_rows(trials, own, shards)
    for note in (row for row in rows if isinstance(row, Note)):
        logger.info("%s: %s", note.trials, note.note)
    write_tables(output, rows)


def _verification_rows(
    trials: DescribedList,
    results: ListResults,
    files: Mapping[SystemName, Path],
    examined: Sequence[SystemName],
) -> Iterator[Row]:
    groupings, notes = find_groupings(trials)
    yield from trials.notes + notes
    if len(examined) < len(results.results):
        note = "The list is long, so only the chosen systems and the fusions are examined."
        yield Note(trials.name, GROUPS, note)
    measured: list[tuple[Result, Resampled]] = []
    for result in results.results:
        scores = score_columns([files[result.system]], trials.resolved)[:, 0]
        mistakes = Mistakes(trials, result, scores)
        measured.append((result, mistakes.resampled))
        if result.system in examined:
            yield from mistakes.groups(groupings)
            yield from mistakes.worst_trials()
            yield from mistakes.worst_speakers()
    for (one, ours), (other, theirs) in combinations(measured, 2):
        eer = _difference(one.eer, other.eer, 100 * (theirs.eer - ours.eer))
        min_dcf = _difference(one.min_dcf, other.min_dcf, theirs.min_dcf - ours.min_dcf)
        yield Difference(trials.name, one.system, other.system, eer, min_dcf)


def _difference(one: Estimate | None, other: Estimate | None, paired: Float64s) -> Estimate | None:
    return Estimate(other.value - one.value, central_interval(paired)) if one and other else None
