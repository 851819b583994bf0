from pathlib import Path

import kaldi_native_io
import numpy as np
import pytest

from xvecflow.errors import InputError
from xvecflow.formats.kaldi_io import write_vectors
from xvecflow.formats.keys import decode_key

NAMES = ["b/1.wav", "a b", "a%20b", "née\xa0X", "0120", "tab\there", "pipe|", "x:12", "[0:1]"]
ITEMS = list(zip(NAMES, np.random.default_rng(0).normal(size=(9, 5)).astype("f4"), strict=True))


def read(specifier):
    with kaldi_native_io.SequentialFloatVectorReader(specifier) as reader:
        return [(decode_key(key), np.array(vector).tolist()) for key, vector in reader]


@pytest.mark.parametrize("table", ["ark", "scp"])
def test_ids_and_values_come_back_from_another_directory(tmp_path, monkeypatch, table):
    monkeypatch.chdir(tmp_path)
    write_vectors(Path("out/x.ark"), Path("out/x.scp"), iter(ITEMS))
    monkeypatch.chdir("out")
    assert read(f"{table}:x.{table}") == [(name, vector.tolist()) for name, vector in ITEMS]


@pytest.mark.parametrize("table", ["ark", "scp"])
@pytest.mark.parametrize("folder", ["plain", "my data, née [2]: a;b"])
def test_kaldi_copies_the_archive_byte_for_byte(kaldi, tmp_path, table, folder):
    ark = tmp_path / folder / "x.ark"
    every_byte = bytes(range(256)).decode("utf-8", "surrogateescape")
    write_vectors(ark, ark.with_suffix(".scp"), [*ITEMS, (every_byte, np.ones(5))])
    kaldi("copy-vector", f"{table}:{ark.with_suffix('.' + table)}", f"ark:{tmp_path / 'copy'}")
    assert (tmp_path / "copy").read_bytes() == ark.read_bytes()


def test_a_failure_leaves_the_earlier_files(tmp_path):
    def failing():
        yield ITEMS[1]
        raise RuntimeError

    write_vectors(tmp_path / "x.ark", tmp_path / "x.scp", ITEMS)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(RuntimeError):
        write_vectors(tmp_path / "x.ark", tmp_path / "x.scp", failing())
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_folder_that_an_scp_cannot_name_is_refused(tmp_path):
    with pytest.raises(InputError, match="line break"):
        write_vectors(tmp_path / "a\nb" / "x.ark", tmp_path / "x.scp", ITEMS)
