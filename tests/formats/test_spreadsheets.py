"""Names that a spreadsheet would run as formulas."""

import csv

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from xvecflow.audio.source import AudioSource
from xvecflow.corpus.datasets.listing import list_dataset
from xvecflow.corpus.utterances import COLUMNS, Utterance, read_utterances, write_utterances
from xvecflow.errors import InputError
from xvecflow.formats.tsv import read_tsv, write_tsv

NAMES = ["=1+1", "+4420", "-1", "-x", "@SUM(A1)", '="a"', "\tx", "'=x", "''-x", "'tis", "'", "a=b"]


def cells_of(path):
    with path.open(newline="") as file:
        return list(csv.reader(file, delimiter="\t"))


@settings(max_examples=100)
@given(rows=st.lists(st.tuples(*[st.text("=+-@\t\r\n'\"a1", max_size=4)] * 2), max_size=4))
def test_no_name_is_a_formula_and_each_comes_back(tmp_path_factory, rows):
    path = tmp_path_factory.getbasetemp() / "names.tsv"
    write_tsv(path, ["utterance", "speaker"], iter(rows))
    for cell in (cell for row in cells_of(path) for cell in row):
        assert not cell.startswith(tuple("=+-@\t\r")) or cell.rstrip("1") == "-"
    assert [tuple(row.values()) for row in read_tsv(path)] == rows


def test_only_rows_that_need_it_are_escaped(tmp_path):
    rows = [("=a", -1.5, "-2+3"), ("'tis", "-1e-05", "fine"), ("-7", "-inf", "")]
    write_tsv(tmp_path / "t", ["speaker", "loss", "reason"], rows)
    assert cells_of(tmp_path / "t") == [
        ["speaker", "loss", "reason", "escaped"],
        ["'=a", "-1.5", "'-2+3", "yes"],
        ["'tis", "-1e-05", "fine", ""],
        ["-7", "-inf", "", ""],
    ]
    assert pd.read_csv(tmp_path / "t", sep="\t")["loss"].dtype == float
    assert [path.name for path in tmp_path.iterdir()] == ["t"]


def test_a_table_of_plain_names_and_negative_numbers_is_written_as_it_is(tmp_path):
    write_tsv(tmp_path / "t", ["speaker", "loss"], [("'tis", -0.5), ("a\t=b", "-")])
    assert (tmp_path / "t").read_text() == 'speaker\tloss\n\'tis\t-0.5\n"a\t=b"\t-\n'


@pytest.mark.parametrize("saved_again", [False, True])
def test_our_table_as_a_dataset_gives_the_names_back(tmp_path, saved_again):
    (tmp_path / "a.wav").touch()
    audio, table = AudioSource(str(tmp_path / "a.wav")), tmp_path / "utterances.tsv"
    utterances = [Utterance(name, name, name, audio) for name in NAMES]
    write_utterances(table, utterances)
    assert read_utterances(table) == utterances
    if saved_again:
        frame = pd.read_csv(table, sep="\t", dtype=str, na_filter=False)
        frame.columns = frame.columns.str.title()
        frame[frame.columns[::-1]].to_csv(table, sep=";", index=False, quoting=csv.QUOTE_ALL)
    found = {(each.id, each.speaker, each.session) for each in list_dataset(table).utterances}
    assert found == {(name, name, name) for name in NAMES}


def test_a_table_without_the_mark_keeps_its_apostrophes(tmp_path):
    (tmp_path / "a.wav").touch()
    rows = [COLUMNS, ("'=x", "=y", "'-z", str(tmp_path / "a.wav"), "", "", "", "")]
    table = tmp_path / "utterances.tsv"
    table.write_text("".join("\t".join(row) + "\n" for row in rows))
    for (found,) in (read_utterances(table), list_dataset(table).utterances):
        assert (found.id, found.speaker, found.session) == ("'=x", "=y", "'-z")


def test_zeros_that_join_two_rows_are_damage(tmp_path):
    path = tmp_path / "t"
    write_tsv(path, ["utterance", "speaker"], [(f"u{n:03}", f"s{n:02}") for n in range(100)])
    content = path.read_bytes()
    path.write_bytes(content[:19] + bytes(450) + content[469:])
    with pytest.raises(InputError, match=r"t: is truncated or damaged \(part of it is zeros"):
        list(read_tsv(path))
