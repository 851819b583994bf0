"""VoxCeleb's tables of speakers. Despite their names, copies differ in separator and columns."""

import re
from pathlib import Path

from xvecflow.errors import InputError, did_you_mean
from xvecflow.formats.text import read_text

VOXCELEB1_META = "vox1_meta.csv"
VOXCELEB2_META = "vox2_meta.csv"
SITW_OVERLAP = "voxceleb1_sitw_overlap.txt"

_ID = re.compile(r"id\d{5}")


def voxceleb2_test_speakers(meta: Path) -> frozenset[str]:
    test = frozenset(speaker for speaker, cells in _rows(meta).items() if "test" in cells)
    if not test:
        raise InputError(f"{meta}: puts no speaker in the set 'test'. Fetch the file again.")
    return test


def voxceleb1_ids(names: list[str], origin: Path) -> list[str]:
    """Turn the celebrities' names, which the list `origin` uses, into their folders' names."""
    if not names:
        raise InputError(f"{origin}: is empty. Fetch it again from openslr.org/49.")
    if all(map(_ID.fullmatch, names)):
        return names
    meta = origin.with_name(VOXCELEB1_META)
    if not meta.exists():
        raise InputError(
            f"{origin}: gives names, and VoxCeleb1's folders are ids. "
            f"Put {VOXCELEB1_META}, from openslr.org/49, beside it."
        )
    ids = {name: speaker for speaker, cells in _rows(meta).items() for name in cells[:2]}
    for name in names:
        if name not in ids:
            hint = did_you_mean(name, ids) or " Write their id instead."
            raise InputError(f"{origin}: '{name}' is not in {meta}.{hint}")
    return [ids[name] for name in names]


def _rows(meta: Path) -> dict[str, list[str]]:
    rows = {}
    for line in read_text(meta).splitlines():
        cells = [cell.strip(' "') for cell in line.split("\t" if "\t" in line else ",")]
        if speaker := next(filter(_ID.fullmatch, cells), None):
            rows[speaker] = cells
    return rows
