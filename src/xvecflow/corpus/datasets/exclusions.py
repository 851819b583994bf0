"""A dataset's `exclude`: a list of utterances to leave out, or the table of `xvecflow audit`."""

import logging
import os
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path, PurePath

from xvecflow.corpus import columns
from xvecflow.corpus.channels import split_side_id
from xvecflow.corpus.names import normalize_accents
from xvecflow.corpus.trials.ids import IdResolver
from xvecflow.corpus.utterances import Listing, Utterance
from xvecflow.errors import InputError
from xvecflow.formats.dialect import Cells, Layout
from xvecflow.formats.lists import read_table
from xvecflow.formats.table import Table

logger = logging.getLogger(__name__)

EXCLUDED = "excluded: named in the dataset's 'exclude'"
"""The reason that `skipped.tsv` gives."""


def score_single_name(row: Cells) -> int:
    # Prefer any separator that splits a line, so that extra columns are an error, not a name.
    return 0 if row[-1].endswith((",", ";")) else min(len(row), 2)


_LAYOUT = Layout(
    columns={
        "utterance": columns.UTTERANCE,
        "speaker": columns.SPEAKER,
        "path": columns.PATH,
        "dataset": ("dataset",),
        "other_dataset": ("otherdataset",),
    },
    is_header=lambda named, _: bool(named.keys() & {"utterance", "speaker", "path"}),
    score_row=score_single_name,
    max_fields=1,
)


def read_exclusions(path: Path) -> Table:
    table = read_table(path, _LAYOUT)
    if not table.header:
        if (wrong := table.widths != 1).any():
            expected = "one utterance a line, or a header that names 'utterance' or 'speaker'"
            raise table.wrong_fields(int(wrong.argmax()), expected)
        table.positions = {"utterance": 0}
    return table


def utterances_to_exclude(path: Path, dataset: str, listing: Listing) -> set[str]:
    """Return the ids that a file names in the listing of the dataset at the path `dataset`.

    A row stands for its utterance. One with none stands for all of its speaker's or, if it has no
    speaker either, for all that are read from its path.
    """
    table, utterances = read_exclusions(path), listing.utterances
    ids = [each.id for each in utterances] + [name for name, _, _ in listing.left_out]
    resolver = IdResolver(ids, dataset)
    by_speaker: dict[str, list[str]] = {}
    by_path: dict[str, list[str]] = {}
    for each in utterances:
        by_speaker.setdefault(each.speaker, []).append(each.id)
        by_path.setdefault(each.audio.location, []).append(each.id)

    def ids_of(written: str, line: int) -> list[str]:
        if (position := resolver.find(written, path, line)) is not None:
            return [ids[position]]
        # With `channel: each`, the sides of a recording are listed only later.
        whole, side = split_side_id(written)
        is_side = side is not None and resolver.find(whole, path, line) is not None
        return [written] * is_side

    names, speakers, files = map(table.column, ("utterance", "speaker", "path"))
    if "utterance" not in table.positions and "path" in table.positions:
        # As in a dataset's table, a row is then a file, whatever else it says of that file.
        speakers = ["" if file else speaker for speaker, file in zip(speakers, files, strict=True)]
    excluded: set[str] = set()
    unknown = []
    for row in _rows_for(dataset, table, utterances):
        name, speaker, file, line = names[row], speakers[row], files[row], table.lines[row]
        if name:
            found = ids_of(name, line)
        elif speaker:
            found = by_speaker.get(normalize_accents(speaker), [])
        elif file:
            found = by_path.get(str(Path(file).absolute())) or ids_of(file, line)
        else:
            raise table.error(row, "names no utterance or speaker. Add one, or remove the row.")
        excluded.update(found)
        unknown += [] if found else [(line, name or speaker or file)]
    if unknown:
        logger.warning(
            "%s, line %d: '%s' is not in %s, whose ids look like '%s', so it excludes nothing.%s",
            *(path, *unknown[0], dataset, ids[0]),
            f" The same goes for {len(unknown) - 1} more." * (len(unknown) > 1),
        )
    return excluded


def _rows_for(dataset: str, table: Table, utterances: Sequence[Utterance]) -> list[int]:
    """Return the rows that concern a dataset. Two datasets may use the same ids and names."""
    cells = table.column("dataset")
    named = {*cells, *table.column("other_dataset")} - {""}
    here = os.path.realpath(dataset)
    own = {name for name in named if os.path.realpath(name) == here}
    if named and not own:
        # The same audio may have been audited through another list, such as utterances.tsv.
        audio = {each.audio.location for each in utterances}
        own = {
            name for name, file in zip(cells, table.column("path"), strict=True) if file in audio
        }
    if named and not own:
        # Or the corpus has moved since.
        gone = [name for name in named if not os.path.lexists(name)]
        shared = {name: _common_ending(name, dataset) for name in gone}
        own = {name for name in gone if shared[name] == max(1, *shared.values())}
    rows = [row for row, cell in enumerate(cells) if not cell or cell in own]
    if cells and not rows and not own:
        logger.warning(
            "%s excludes nothing from %s, since its rows are for %s. To apply them here, empty "
            "their column 'dataset'.",
            *(table.path, dataset, " and ".join(sorted(set(cells)))),
        )
    return rows


def _common_ending(first: str, second: str) -> int:
    pairs = zip(PurePath(first).parts[::-1], PurePath(second).parts[::-1], strict=False)
    return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))


def without(listing: Listing, excluded: set[str], origin: Path) -> Listing:
    """Move the excluded utterances, and the sides of excluded recordings, to `left_out`."""
    kept, left_out = [], []
    for each in listing.utterances:
        if each.id in excluded or split_side_id(each.id)[0] in excluded:
            left_out.append((each.id, each.audio.location, EXCLUDED))
        else:
            kept.append(each)
    if left_out and not kept:
        raise InputError(f"{origin}: excludes every utterance of its dataset. Check the file.")
    return Listing(kept, sorted([*listing.left_out, *left_out]), listing.multichannel)
