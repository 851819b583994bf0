import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from xvecflow.errors import InputError
from xvecflow.formats.scores import UNSCORED, read_scores, write_scores
from xvecflow.formats.table import Column


def test_lines_keep_their_order_and_encode_spaces(tmp_path):
    write_scores(tmp_path / "s", ["b c", "0120"], ["NA", "\udce9"], np.array([0.5, UNSCORED]))
    assert (tmp_path / "s").read_bytes() == b"b%20c NA 0.5\n0120 \xe9 -1e+30\n"
    assert list(read_scores(tmp_path / "s")) == [0.5, UNSCORED]


@given(
    st.lists(
        st.tuples(
            st.sampled_from(["a", "b c", "é\n", "\x1c"]),
            st.floats(allow_nan=False, allow_infinity=False),
        )
    )
)
def test_scores_come_back_exactly(tmp_path_factory, trials):
    path = tmp_path_factory.getbasetemp() / "exact-scores"
    names, scores = [name for name, _ in trials], [score for _, score in trials]
    write_scores(path, names, names[::-1], scores)
    assert list(read_scores(path)) == scores


def test_scores_are_written_as_python_prints_them(tmp_path):
    random = np.random.default_rng(0)
    powers = np.concatenate([10.0 ** np.arange(-6, 18), 2.0 ** np.arange(-20, 20), [0, 1e30]])
    scores = np.concatenate(
        [
            random.normal(size=20_000) * 10 ** random.uniform(-6, 18, 20_000),
            random.integers(0x7FF << 52, size=20_000).view(np.float64),
            random.normal(size=20_000).astype(np.float32),
            *(powers, -powers, np.nextafter(powers, 0), np.nextafter(powers, np.inf)),
        ]
    ).tolist()
    write_scores(tmp_path / "s", ["a"] * len(scores), ["b"] * len(scores), scores)
    assert (tmp_path / "s").read_text().splitlines() == [f"a b {score!r}" for score in scores]


def test_a_list_longer_than_one_write(tmp_path):
    names = list(map(str, range(70000)))
    write_scores(tmp_path / "s", names, names, np.arange(70000))
    assert (tmp_path / "s").read_text().splitlines() == [f"{n} {n} {n}.0" for n in names]


@pytest.mark.parametrize("last", ["a b 0.12", "a b\n", "a b c\n", "a b nan\n", "a b 1 2\n"])
def test_a_damaged_line_is_named(tmp_path, last):
    (tmp_path / "s").write_text("a b 1\n" + last)
    with pytest.raises(InputError, match=r"s: is truncated or damaged \(line 2 "):
        read_scores(tmp_path / "s")


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match="absent: cannot be read"):
        read_scores(tmp_path / "absent")


@pytest.mark.parametrize("scores", [[np.nan], [-np.inf], [1, 2]])
def test_bad_scores_are_not_written(tmp_path, scores):
    with pytest.raises(ValueError, match=r"finite|Every trial"):
        write_scores(tmp_path / "s", ["a"], ["b"], scores)
    assert not list(tmp_path.iterdir())


def test_long_and_repeated_names(tmp_path):
    names, codes = ["a", "b c", "x" * 1000], np.arange(10000) % 3
    write_scores(tmp_path / "s", Column(names, codes), Column(names[:2], codes % 2), codes / 8)
    keys = ["a", "b%20c", names[2]]
    expected = [f"{keys[code]} {keys[code % 2]} {code / 8}" for code in codes.tolist()]
    assert (tmp_path / "s").read_text().splitlines() == expected
    assert np.array_equal(read_scores(tmp_path / "s"), codes / 8)


def test_a_damaged_line_is_named_far_into_a_file(tmp_path):
    (tmp_path / "s").write_text(f"{'a' * 60} b 1\n" * 20000 + "a b\nc a b 1\n")
    with pytest.raises(InputError, match=r"\(line 20001 "):
        read_scores(tmp_path / "s")
