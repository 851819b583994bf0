"""What the page says about each dataset."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from xvecflow.corpus.datasets.summary import DatasetSummary, read_summary
from xvecflow.formats.tsv import read_tsv

MOST_REASONS = 10
EXAMPLES_PER_REASON = 3


@dataclass(frozen=True)
class DatasetSection:
    summary: DatasetSummary
    folder: Path
    reasons: list[tuple[str, int]]
    """The commonest kinds of reason for skipping, with their counts."""
    examples: list[dict[str, str]]
    """Rows of skipped.tsv: a few of each kind, so that a common fault hides no rare one."""


def describe_dataset(path: Path) -> DatasetSection:
    summary = read_summary(path)
    reasons = Counter(summary.reasons).most_common(MOST_REASONS)
    by_kind: dict[str, list[dict[str, str]]] = {kind: [] for kind, _ in reasons}
    for row in read_tsv(path.with_name("skipped.tsv")):
        rows = by_kind.get(row["reason"].partition(":")[0])
        if rows is not None and len(rows) < EXAMPLES_PER_REASON:
            rows.append(row)
    examples = [row for rows in by_kind.values() for row in rows]
    return DatasetSection(summary, path.parent, reasons, examples)
