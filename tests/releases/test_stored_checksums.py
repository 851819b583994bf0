"""The first files with checksums, which every later release must go on opening and checking.

exercise.py made the folder, and this file, run with PYTHONPATH=tests, added the system and table.
"""

import shutil
from pathlib import Path

import pytest

from xvecflow import InputError, System
from xvecflow.backend.backend import Backend
from xvecflow.egs.folder import EgsFolder, PackedArchive
from xvecflow.features.store import Shard
from xvecflow.formats.tsv import read_tsv, write_tsv
from xvecflow.system.importing import import_system

FOLDER = Path(__file__).parent / "checksums-1"
ROWS = [("=1+1", "'tis", "-1.5"), ("'-x", "@a", "2"), ("plain", "'", "")]

# For each file: the place of a byte whose change only a checksum can show, and what reads it.
READERS = {
    "clean-0-of-1.feats": (100, lambda path: Shard(path).values(0)),
    "packed/archive-000001": (-1, lambda path: PackedArchive(path).check()),
    "egs/archive-000001.safetensors": (-8, lambda p: EgsFolder(p.parent).examples(p.stem)),
    "egs/summary.json": (-6, lambda path: EgsFolder(path.parent).summary()),
    "backend.safetensors": (-8, Backend.load),
    "system/weights.safetensors": (-4, lambda path: System(path.parent)),
    "system/network.xconfig": (-2, lambda path: System(path.parent)),
}


@pytest.mark.parametrize("name", READERS)
def test_a_stored_file_opens_until_a_bit_of_it_changes(tmp_path, caplog, name):
    path, (at, read) = shutil.copytree(FOLDER, tmp_path / "copy") / name, READERS[name]
    read(path)
    assert "changed" not in caplog.text
    content = bytearray(path.read_bytes())
    content[at] ^= 1
    path.write_bytes(content)
    with pytest.raises(InputError, match=f"{path.name}: .*damaged"):
        read(path)


def test_a_stored_table_gives_its_names_back():
    assert [tuple(row.values()) for row in read_tsv(FOLDER / "escaped.tsv")] == ROWS


if __name__ == "__main__":
    import_system(FOLDER / "model", FOLDER / "system")
    write_tsv(FOLDER / "escaped.tsv", ("utterance", "speaker", "score"), ROWS)
