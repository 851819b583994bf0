"""A list of speakers, one a line."""

from pathlib import Path

from xvecflow.corpus import columns
from xvecflow.corpus.names import composed
from xvecflow.corpus.recipes.voxceleb_meta import SITW_OVERLAP, voxceleb1_ids
from xvecflow.formats.delimited.reader import read_table
from xvecflow.formats.delimited.table import Cells, Layout


def _grade(row: Cells) -> int:
    # Any separator that splits a line wins, so that its columns are refused, not read as a name.
    return 0 if row[-1].endswith((",", ";")) else min(len(row), 2)


_LAYOUT = Layout(
    columns={"speaker": columns.SPEAKER},
    is_header=lambda named, _: True,
    grade=_grade,
    most_fields=1,
)


def read_speakers(path: Path) -> list[str]:
    """Return the names in order, each once. A name may hold spaces; the list may be empty."""
    table = read_table(path, _LAYOUT)
    if table.header:
        names = table.column("speaker")
    else:
        for index, row in enumerate(table.rows):
            if len(row) != 1:
                raise table.misfit(index, "one speaker a line, or a header that names 'speaker'")
        names = [row[0] for row in table.rows]
    names = list(dict.fromkeys(composed(name) for name in names if name))
    return voxceleb1_ids(names, path) if path.name == SITW_OVERLAP else names
