import errno

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from xvecflow.errors import InputError
from xvecflow.formats.arrays import read_arrays, write_arrays
from xvecflow.formats.atomic import atomic_path
from xvecflow.formats.digests import digest
from xvecflow.formats.tsv import read_tsv, write_tsv
from xvecflow.formats.versioned import Format, read_json, write_json


def test_a_full_disk_names_the_file_and_keeps_the_old_one(tmp_path):
    def fill_the_disk():
        with atomic_path(tmp_path / "out") as scratch:
            scratch.write_text("half")
            raise OSError(errno.ENOSPC, "No space left on device")

    (tmp_path / "out").write_text("old")
    with pytest.raises(InputError, match="out: cannot be written: No space left"):
        fill_the_disk()
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("out", "old")]


def test_a_missing_input_is_not_blamed_on_the_output(tmp_path):
    with pytest.raises(FileNotFoundError), atomic_path(tmp_path / "out"):
        (tmp_path / "input").read_text()


def test_a_later_format_asks_for_an_upgrade(tmp_path):
    write_json(tmp_path / "a", Format("thing", 2), {})
    with pytest.raises(InputError, match="Upgrade xvecflow"):
        read_json(tmp_path / "a", Format("thing", 1))
    with pytest.raises(InputError, match="not an xvecflow other file"):
        read_json(tmp_path / "a", Format("other", 2))


def test_transposed_arrays_and_scalars_keep_their_shape(tmp_path):
    arrays = {"transposed": np.arange(6.0).reshape(2, 3).T, "scalar": np.array(7)}
    write_arrays(tmp_path / "a", Format("thing", 1), arrays)
    read, _ = read_arrays(tmp_path / "a", Format("thing", 1))
    assert read["transposed"].tolist() == [[0, 3], [1, 4], [2, 5]]
    assert read["scalar"].shape == ()


@given(rows=st.lists(st.tuples(*[st.text('a0 \t\n\r",\\é')] * 2), max_size=4))
def test_any_text_survives_a_table(tmp_path_factory, rows):
    path = tmp_path_factory.getbasetemp() / "table.tsv"
    write_tsv(path, ["a", "b"], rows)
    assert [(row["a"], row["b"]) for row in read_tsv(path)] == rows


def test_digests_never_change():
    # printf '[{"a": 1, "b": [2.5, "x"]}, null]' | sha256sum
    assert digest({"b": (2.5, "x"), "a": 1}, None) == "e171974d25e911da"
