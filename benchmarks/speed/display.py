"""The results as text for a terminal."""

from collections.abc import Mapping, Sequence

from .results import LIMIT_COLUMNS, Row
from .timing import Outcome

_HEADINGS = ("stage", "ours, s", "peer, s", "speedup", "target", "", "peak MB", "start-up, s")
_NOTES = """\
Pairs are ours / the peer's. Memory is that of the largest process, and the spread is the slowest
run less the fastest. Start-up, a run with next to no work, is taken off both sides. Where it is in
brackets it is left in both, since one side's work is too short to be told from it.
A direct share counts the products of plain convolutions, and an executed one only ours."""
# CPU time below this share of the wall clock means that the core or the disk was contended.
_QUIET = 0.85


def format_results(stages: Sequence[Row], limits: Sequence[Row]) -> str:
    table = _aligned([(*_HEADINGS, "speedup with it", "spread, %"), *map(_cells, stages)])
    work = _aligned([(row["stage"], f"{row['work']}; {row['check']}") for row in stages])
    parts = [table, _NOTES, work]
    if limits:
        parts.append(_aligned([LIMIT_COLUMNS, *(tuple(row.values()) for row in limits)]))
    return "\n\n".join(parts)


def contention_warnings(outcomes: Mapping[str, Outcome]) -> list[str]:
    warnings = []
    for stage, outcome in outcomes.items():
        for side, timing in outcome.timings.items():
            share = sum(c.cpu_seconds for c in timing.full) / sum(c.seconds for c in timing.full)
            if share < _QUIET:
                warnings.append(
                    f"Warning: {stage}, {side} was on the CPU for only {share:.0%} of its time."
                )
    return warnings


def _cells(row: Row) -> tuple[str, ...]:
    def pair(column: str, digits: int, factor: int = 1) -> str:
        values = (factor * float(row[f"{side}_{column}"]) for side in ("ours", "peer"))
        return " / ".join(f"{value:.{digits}f}" for value in values)

    first = (row[name] for name in ("stage", "ours", "peer", "speedup", "target", "verdict"))
    startup = (
        pair("startup", 2) if row["startup_subtracted"] == "yes" else f"({pair('startup', 2)})"
    )
    return (
        *first,
        pair("peak_mb", 0),
        startup,
        row["speedup_with_startup"],
        pair("spread", 0, 100),
    )


def _aligned(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
