"""The columns of users' lists: their accepted names, and how times in them are parsed."""

import math
import re
from collections.abc import Mapping, Sequence

from xvecflow.formats.table import Table

# Accepted header names, best first, in lower case and without spaces or underscores.
UTTERANCE = ("utterance", "utteranceid", "utt", "uttid", "segmentid", "segment", "id", "key")
SPEAKER = ("speaker", "speakerid", "spk", "spkid", "spkr", "speakername", "speakers", "clientid")
PATH = (
    *("path", "filepath", "audiopath", "wavpath", "audiofilepath"),
    *("file", "audiofile", "wavfile", "wav", "audio", "filename", "wavfilename"),
)
SESSION = ("session", "sessionid", "recordingid", "recording", "chapter", "chapterid", "videoid")
START = ("start", "starttime", "starts", "startsec", "startseconds", "begin", "onset", "offset")
END = ("end", "endtime", "ends", "endsec", "endseconds", "stop", "stoptime")
CHANNEL = ("channel", "chan", "side")
# In trial and enrollment lists 'side' comes first, since 'channel' may mean 'phone' or 'mic'.
SIDE = ("side", "channel", "chan")
MODEL = ("model", "modelid", "enroll", "enrol", "enrollid", "enrolid", "enrollment", "enrolment")


OpenSpan = tuple[float, float | None]
"""A start and an end in seconds. An end of None is the end of the recording."""
TO_THE_END = -1

_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")


def read_spans(
    table: Table,
    starts: Sequence[str],
    ends: Sequence[str],
    *,
    as_durations: bool = False,
    unit: str = "s",
) -> list[OpenSpan]:
    """Return each row's start and end, as written. An end that is empty or -1 becomes None."""
    numbers = parse_numbers(table, {"start": starts, "duration" if as_durations else "end": ends})
    spans: list[OpenSpan] = []
    for row, (start, end) in enumerate(zip(*numbers, strict=True)):
        start = start or 0.0
        if start < 0:
            raise table.error(row, f"start is {starts[row]}. Times count from 0.")
        if end is None or end == TO_THE_END:
            spans.append((start, None))
            continue
        if as_durations:
            end = round(start + end, 9)
        if end <= start:
            raise table.error(
                row,
                f"the end ({end:g} {unit}) is not after the start ({start:g} {unit}). "
                "Correct the times; an end of -1 means the end of the recording.",
            )
        spans.append((start, end))
    return spans


def parse_numbers(table: Table, columns: Mapping[str, Sequence[str]]) -> list[list[float | None]]:
    """Parse columns of numbers with decimal points or commas. An empty cell becomes None."""
    if any("," in "".join(cells) for cells in columns.values()):
        _refuse_thousands(table, columns)
    return [
        [_number(table, row, name, cell) if cell else None for row, cell in enumerate(cells)]
        for name, cells in columns.items()
    ]


def _number(table: Table, row: int, name: str, cell: str) -> float:
    try:
        number = float(cell.replace(",", "."))
    except ValueError:
        number = math.nan
    if not math.isfinite(number) or "_" in cell:
        raise table.error(
            row, f"{name} is '{cell}', which is not a plain number. Write it like 1234.5."
        )
    return number


def _refuse_thousands(table: Table, columns: Mapping[str, Sequence[str]]) -> None:
    """Refuse a number like 1,234 unless the rest of the file shows which the decimal mark is."""
    cells = [(row, name, cell) for name in columns for row, cell in enumerate(columns[name])]
    marks = {
        mark for _, _, cell in cells for mark in ".," if mark in cell and not _THOUSANDS.match(cell)
    }
    if not marks:
        marks = {"," if table.separator == ";" else "."}
    for row, name, cell in cells:
        if _THOUSANDS.fullmatch(cell) and marks != {cell[-4]}:
            whole, rest = cell[:-4], cell[-3:]
            raise table.error(
                row,
                f"{name} '{cell}' could be {whole}.{rest} or {whole}{rest}. "
                "Use decimal points throughout, and no mark between thousands.",
            )
