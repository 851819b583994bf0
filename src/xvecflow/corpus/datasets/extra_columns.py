"""The columns of a dataset that play no part in listing it, such as a device or a language."""

import os
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from xvecflow.corpus.datasets.lhotse import lhotse_kind
from xvecflow.corpus.datasets.listing import SourceSettings, manifest_files
from xvecflow.corpus.datasets.manifests import manifest_table
from xvecflow.corpus.datasets.table import LAYOUT, list_table
from xvecflow.corpus.metadata import KALDI_PREFIX, Labels
from xvecflow.corpus.names import normalize_accents
from xvecflow.formats.dialect import Layout
from xvecflow.formats.json_records import Record, is_json, read_records
from xvecflow.formats.lists import read_table
from xvecflow.formats.table import Table
from xvecflow.formats.tsv import gc_paused

_KALDIS_OWN = {"utt2spk", "spk2utt", "utt2dur", "utt2num_frames", "spk2num_frames", "utt2uniq"}
_KALDI_MAP = Layout({}, lambda *_: False, score_row=lambda row: int(len(row) == 2), max_fields=2)
_LHOTSE_FIELDS = ("gender", "language")
# The length of each utterance, in the workflow's own tables.
_SECONDS = "seconds"


class ExtraColumns(NamedTuple):
    of_utterances: Labels
    of_speakers: Labels


def files_with_columns(path: Path) -> list[Path]:
    """Return the files of a dataset that may hold extra columns. A folder of audio has none."""
    if os.path.lexists(path / "wav.scp"):
        maps = sorted([*path.glob("utt2*"), *path.glob(f"{KALDI_PREFIX}*")])
        return [each for each in maps if _is_kaldi_label(each)]
    return [each for each in (path, *manifest_files(path)) if os.path.isfile(each)]  # noqa: PTH113


def _is_kaldi_label(path: Path) -> bool:
    # A name with a suffix is a copy, such as utt2spk.bak.
    return path.name not in _KALDIS_OWN and not path.suffix and path.is_file()


@gc_paused()
def read_extra_columns(source: SourceSettings, cache: Path | None = None) -> ExtraColumns:
    """Read them by utterance id, or by speaker. `cache` is as for `list_source`."""
    found, folder = ExtraColumns({}, {}), Path(source.path)
    for path in files_with_columns(folder):
        if os.path.lexists(folder / "wav.scp"):
            kind, _, heading = path.name.partition("2")
            labels = found.of_utterances if kind == "utt" else found.of_speakers
            labels[heading] = _kaldi_map(path, of_speakers=kind != "utt")
        else:
            for name, heading, value in _cells(path, source, cache):
                if value:
                    found.of_utterances.setdefault(heading, {})[name] = normalize_accents(value)
    return found


def _kaldi_map(path: Path, of_speakers: bool) -> dict[str, str]:
    table = read_table(path, _KALDI_MAP)
    pairs = zip(table.column_at(0), table.column_at(1), strict=True)
    return {normalize_accents(key) if of_speakers else key: cell for key, cell in pairs if cell}


def _cells(
    path: Path, source: SourceSettings, cache: Path | None
) -> Iterator[tuple[str, str, str]]:
    """Yield an id, a heading and a value for each extra cell of a table or a manifest."""
    if not is_json(path):
        table = read_table(path, LAYOUT)
        # The listing settles which column holds the ids, so it comes first.
        ids = _ids(table, source, cache) if len(table.header) > len(table.positions) else []
        for at, heading in enumerate(table.header):
            if ids and heading not in ("", _SECONDS) and at not in table.positions.values():
                cells = zip(ids, table.column_at(at), strict=True)
                yield from ((name, heading, cell) for name, cell in cells)
    elif (first := next(records := read_records(path), None)) and lhotse_kind(first):
        for record in chain([first], records):
            yield from _lhotse_cells(record)
    else:
        ids = _ids(manifest_table(path, read_records(path)), source, cache)
        for name, record in zip(ids, read_records(path), strict=True):
            keys = list(record.fields)
            used = {keys[at] for at in LAYOUT.positions(keys).values()} | {"uniq_id"}
            yield from _scalars(name, {key: record.fields[key] for key in keys if key not in used})


def _ids(table: Table, source: SourceSettings, cache: Path | None) -> list[str]:
    rows = list_table(table, source.allow_commands, None, source.data_root, source.time_unit, cache)
    return [each.id for each in rows]


def _lhotse_cells(record: Record) -> Iterator[tuple[str, str, str]]:
    """A cut with a single supervision is listed under its own id, and else under each one's."""
    supervisions = record.within("supervisions")
    named = [(each.text("id"), each) for each in (record, *supervisions)]
    if len(supervisions) == 1:
        named[1] = record.text("id"), supervisions[0]
    for name, each in named:
        yield from _scalars(name, {key: each.fields.get(key) for key in _LHOTSE_FIELDS})
        if isinstance(custom := each.fields.get("custom"), dict):
            yield from _scalars(name, custom)


def _scalars(name: str, fields: dict[str, Any]) -> Iterator[tuple[str, str, str]]:
    for key, value in fields.items():
        if isinstance(value, str | bool):
            yield name, key, value if isinstance(value, str) else str(value).lower()
