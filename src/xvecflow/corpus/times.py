"""The stretch of a recording that a row names."""

from collections.abc import Sequence

from xvecflow.formats.delimited.numbers import parse_numbers
from xvecflow.formats.delimited.table import Table

Span = tuple[float, float | None]
TO_THE_END = -1


def read_spans(
    table: Table, starts: Sequence[str], ends: Sequence[str], *, as_durations: bool = False
) -> list[Span]:
    """Return each row's start and end in seconds. An end that is empty or -1 becomes None."""
    numbers = parse_numbers(table, {"start": starts, "duration" if as_durations else "end": ends})
    spans: list[Span] = []
    for row, (start, end) in enumerate(zip(*numbers, strict=True)):
        start = start or 0.0
        if start < 0:
            raise table.error(row, f"start is {starts[row]}. Times are in seconds, from 0.")
        if end is None or end == TO_THE_END:
            spans.append((start, None))
            continue
        if as_durations:
            end = round(start + end, 9)
        if end <= start:
            raise table.error(
                row,
                f"the end ({end:g} s) is not after the start ({start:g} s). "
                "Correct the times; an end of -1 means the end of the recording.",
            )
        spans.append((start, end))
    return spans
