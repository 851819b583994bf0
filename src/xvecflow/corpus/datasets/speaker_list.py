"""A list of speakers, one a line."""

from pathlib import Path

from xvecflow.corpus import columns
from xvecflow.corpus.names import composed
from xvecflow.corpus.recipes.voxceleb_meta import SITW_OVERLAP, voxceleb1_ids
from xvecflow.formats.dialect import Cells, Layout
from xvecflow.formats.lists import read_table


def _score_row(row: Cells) -> int:
    # Any separator that splits a line wins, so that its columns are refused, not read as a name.
    return 0 if row[-1].endswith((",", ";")) else min(len(row), 2)


_LAYOUT = Layout(
    columns={"speaker": columns.SPEAKER},
    is_header=lambda named, _: True,
    score_row=_score_row,
    max_fields=1,
)


def read_speakers(path: Path) -> list[str]:
    """Return the names in order, each once. A name may hold spaces; the list may be empty."""
    table = read_table(path, _LAYOUT)
    if table.header:
        names = table.column("speaker")
    else:
        if (wrong := table.widths != 1).any():
            expected = "one speaker a line, or a header that names 'speaker'"
            raise table.wrong_fields(int(wrong.argmax()), expected)
        names = table.column_at(0).names
    names = list(dict.fromkeys(composed(name) for name in names if name))
    return voxceleb1_ids(names, path) if path.name == SITW_OVERLAP else names
