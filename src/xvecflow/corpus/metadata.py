"""Tables of facts about speakers, such as their sex or language, which `metadata` names."""

from collections.abc import Iterable
from pathlib import Path

from xvecflow.corpus import columns
from xvecflow.corpus.names import normalize_accents, speaker_names
from xvecflow.errors import InputError
from xvecflow.formats.dialect import Layout, normalize_name
from xvecflow.formats.lists import read_table
from xvecflow.formats.table import Table

Labels = dict[str, dict[str, str]]
"""For each column's heading: the value of each speaker, or each utterance, that has one."""

KALDI_PREFIX = "spk2"

_SPEAKER = (
    *columns.SPEAKER,
    *("talker", "person", "reader", "subject", "subjectid", "voxceleb1id", "voxceleb2id"),
    *("id", "name"),
)
_LAYOUT = Layout(
    columns={"speaker": _SPEAKER},
    is_header=lambda _, cells: len(cells) > 1,
    score_row=lambda row: int(len(row) == 2),
)


def read_metadata(paths: Iterable[Path]) -> Labels:
    """Join the tables. A speaker may be in several rows, if those do not contradict each other."""
    labels: Labels = {}
    origins: dict[tuple[str, str], tuple[Table, int]] = {}
    for path in paths:
        table = read_table(path, _LAYOUT)
        position, headings = _columns(table)
        speakers = speaker_names(table, table.column_at(position)[:])
        if "" in speakers:
            raise table.error(speakers.index(""), "the speaker is empty. Fill it in.")
        for at, written in headings.items():
            heading = known_heading(written, labels)
            values = labels.setdefault(heading, {})
            for row, (speaker, cell) in enumerate(zip(speakers, table.column_at(at), strict=True)):
                if not (value := normalize_accents(cell)):
                    continue
                other, first = origins.setdefault((heading, speaker), (table, row))
                if values.setdefault(speaker, value).casefold() != value.casefold():
                    where = "" if other is table else f" of {other.path}"
                    raise table.error(
                        row,
                        f"the {heading} of '{speaker}' is '{value:.60}' here, and "
                        f"'{values[speaker]:.60}' on line {other.lines[first]}{where}. Keep one. "
                        "What varies by recording belongs in the dataset's own table.",
                    )
    return labels


def known_heading(heading: str, known: Iterable[str]) -> str:
    """Return the known heading that differs only in case or punctuation, or else this one."""
    wanted = normalize_name(heading)
    return next((each for each in known if normalize_name(each) == wanted), heading)


def _columns(table: Table) -> tuple[int, dict[int, str]]:
    """Return the position of the speakers, and the heading at each other position."""
    if not len(table):
        raise InputError(f"{table.path}: lists no speaker. Add a row for each.")
    if not table.header:
        if not table.path.name.startswith(KALDI_PREFIX):
            raise table.error(
                0,
                "no header names a column of speakers and another column. Start the table with a "
                "line such as 'speaker,sex,language'.",
            )
        if (wrong := table.widths != 2).any():
            raise table.wrong_fields(int(wrong.argmax()), "a speaker and one value")
        return 0, {1: table.path.stem.removeprefix(KALDI_PREFIX)}
    position, headings = table.positions["speaker"], {}
    for at, heading in enumerate(table.header):
        if at == position or not any(table.column_at(at).names):
            continue
        if heading:
            headings[at] = heading
        # pandas writes its index as a first column with no heading.
        elif at:
            raise InputError(f"{table.path}: column {at + 1} has no heading. Give it one.")
    if not headings:
        raise InputError(f"{table.path}: has speakers, but nothing about them. Fill in a column.")
    return position, headings
