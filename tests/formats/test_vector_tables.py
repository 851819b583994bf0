import kaldi_native_io
import numpy as np
import pytest

from xvecflow.errors import InputError
from xvecflow.formats.kaldi_io import write_vectors
from xvecflow.formats.vector_tables import read_vectors

VECTORS = np.random.default_rng(0).normal(size=(700, 5)).astype(np.float32)


@pytest.mark.parametrize("writer", ["FloatVectorWriter", "DoubleVectorWriter"])
@pytest.mark.parametrize("form", ["b", "t"])
@pytest.mark.parametrize("name", ["x.ark", "x.scp"])
def test_kaldis_own_tables_are_read(tmp_path, writer, form, name):
    ids = [f"utt{n}" * (1 + n % 90) for n in range(len(VECTORS))]
    specifier = f"ark,scp,{form}:{tmp_path}/x.ark,{tmp_path}/x.scp"
    with getattr(kaldi_native_io, writer)(specifier) as table:
        for key, vector in zip(ids, VECTORS.astype(writer[0].lower()), strict=True):
            table[key] = vector
    found = dict(read_vectors(tmp_path / name))
    assert list(found) == ids
    np.testing.assert_allclose(list(found.values()), VECTORS, atol=1e-5)


def test_an_ark_that_is_cut_anywhere_inside_an_entry_is_refused(tmp_path):
    write_vectors(ark := tmp_path / "x.ark", tmp_path / "x.scp", [("a b é", VECTORS[0])])
    assert [key for key, _ in read_vectors(ark)] == ["a b é"]
    whole = ark.read_bytes()
    for size in range(1, len(whole)):
        ark.write_bytes(whole[:size])
        with pytest.raises(InputError, match=r"x\.ark"):
            list(read_vectors(ark))


@pytest.mark.parametrize(
    ("line", "message"), [("a touch ran |", "line 1: is not like"), ("a no.ark:2", "is missing")]
)
def test_an_scp_names_only_arks(tmp_path, line, message):
    (tmp_path / "x.scp").write_text(line)
    with pytest.raises(InputError, match=message):
        list(read_vectors(tmp_path / "x.scp"))


def test_a_matrix_needs_an_id_for_each_row_and_is_never_unpickled(tmp_path):
    np.save(path := tmp_path / "x.npy", VECTORS[:2])
    with pytest.raises(InputError, match=r"x\.ids: is missing"):
        list(read_vectors(path))
    (tmp_path / "x.ids").write_text("a\n")
    with pytest.raises(InputError, match="for each of the 1 ids"):
        list(read_vectors(path))
    (tmp_path / "x.ids").write_text("a%20b\r\nc\r\n")
    assert {k: v.tolist() for k, v in read_vectors(path)} == {
        "a b": VECTORS[0].tolist(),
        "c": VECTORS[1].tolist(),
    }
    np.save(path, np.array([{}, {}]))
    with pytest.raises(InputError, match="not a NumPy matrix"):
        list(read_vectors(path))
