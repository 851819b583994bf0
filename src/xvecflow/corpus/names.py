"""Normalising and checking the ids and speaker names in a list."""

import bisect
import logging
import unicodedata
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from xvecflow.errors import did_you_mean

if TYPE_CHECKING:  # Listing a folder does not import numpy.
    from xvecflow.formats.table import Table

logger = logging.getLogger(__name__)

_NEIGHBOURS = 100
_LONGEST_COMPARED = 500


def normalize_accents(name: str) -> str:
    """Return the name in Unicode NFC, since macOS stores accents apart from their letters."""
    return unicodedata.normalize("NFC", name)


def speaker_names(table: "Table", cells: Sequence[str]) -> list[str]:
    """Normalise a column of speaker names, and warn of likely typos such as 'bob' and 'Bob'."""
    names = {cell: normalize_accents(cell) for cell in dict.fromkeys(cells)}
    spellings: dict[str, str] = {}
    for cell, name in names.items():
        first = spellings.setdefault(unicodedata.normalize("NFKC", name).lower().rstrip("."), name)
        if first != name:
            logger.warning(
                "%s, line %d: '%s' and '%s' are taken as two speakers.",
                *(table.path, table.lines[cells.index(cell)], first, name),
            )
            break
    return [names[cell] for cell in cells]


def refuse_duplicates(table: "Table", ids: Sequence[str], fix: str) -> None:
    if len(set(ids)) == len(ids):
        return
    rows: dict[str, int] = {}
    for row, name in enumerate(ids):
        if (first := rows.setdefault(name, row)) != row:
            raise table.error(
                row, f"duplicate id '{name}', first on line {table.lines[first]}. {fix}"
            )


def nearest_id(written: str, ids: Iterable[str]) -> str:
    """Like `did_you_mean`, for a million ids: compare only those that start or end most alike."""
    originals = {name.lower(): name for name in ids}
    word = written.lower()[:_LONGEST_COMPARED]
    if word in originals:
        return f" Did you mean '{originals[word]}'?"
    candidates = _around(word, sorted(originals))
    endings = sorted(name[::-1] for name in originals if name[-1:] == word[-1:])
    candidates += [name[::-1] for name in _around(word[::-1], endings)]
    return did_you_mean(written[:_LONGEST_COMPARED], {originals[name] for name in candidates})


def _around(word: str, ordered: list[str]) -> list[str]:
    place = bisect.bisect(ordered, word)
    return ordered[max(0, place - _NEIGHBOURS) : place + _NEIGHBOURS]
