import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from xvecflow.corpus.columns import parse_numbers
from xvecflow.errors import InputError
from xvecflow.formats.dialect import Layout
from xvecflow.formats.lists import read_table

LAYOUT = Layout(
    columns={"name": ("name", "id"), "time": ("time",)},
    is_header=lambda named, _: len(named) == 2,
    score_row=lambda row: len(row) == 2,
)


def read(folder, text):
    (folder / "list").write_text(text, encoding="utf-8")
    return read_table(folder / "list", LAYOUT)


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        ("name,time\n0120,1e5\nNA,2", [2, 3]),
        ("NAME ; Time (s) \n 0120 ; 1e5\n\n;;\nNA;2\n;\n", [2, 5]),
        ("name \t time\n0120   1e5 \n  \nNA\t2\n", [2, 4]),
        ("sep=|\nname|time\n0120|1e5\nNA|2\n", [3, 4]),
        ('"name", "time"\n"0120", "1e5"\n# 5" disks\n"NA","2"\n"",""\n', [2, 4]),
        ("Times, by name\n\nExported,1 May\ntime,id\n1e5,0120\n2,NA\n", [5, 6]),
        ("name,time,,\n0120,1e5,,\nNA,2,,\n", [2, 3]),
        ("name,time\n0120,1e5,\nNA,2,\n", [2, 3]),
        (',name,time,notes\n0,0120,1e5,"two\nlines"\n1,NA,2,\n', [2, 4]),
        ("# time name\n1e5,0120\n2,NA\n", [2, 3]),
        ("name,time\n0120,1e5\nname,time\nNA,2\n", [2, 4]),
        ("```csv\nname,time\n0120,1e5\n#a remark\n#NA,3\nNA,2\n```\n", [3, 6]),
    ],
)
def test_forms_of_one_table(tmp_path, text, lines):
    table = read(tmp_path, text)
    assert table.column("name") == ["0120", "NA"]
    assert table.column("time") == ["1e5", "2"]
    assert list(table.lines) == lines


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name,time\na,1\nb,1,5\nc,2\n", "line 3: .*commas gives 3 fields"),
        ("name,time,notes\na,1,\nb,1,5,\nc,2,\n", "line 3: .*commas gives 4 fields"),
        ("name time\na 1\nb\n", "line 3: .*spaces gives 1 field"),
        ('name,time\na,1\n"b,2\nc,3\n', "line 3: a double quote is not closed"),
        ('name,time\n"a,1\nb,2\n"c",3\n', "line 2: a double quote is not closed"),
        ('name,time\na,1\n"b"c,2\n', "line 3: .*text follows the closing one"),
        ("name,time,Name\na,1,b\n", "line 1: two columns are named"),
        ("a.wav,1\nname,time\nb.wav,2\n", "line 2: .*below line 1"),
        ("a;b,c\nd;e,f\n", "semicolons or by commas"),
    ],
)
def test_refusals_name_the_line(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


def test_a_name_may_start_with_a_hash_sign(tmp_path, caplog):
    assert read(tmp_path, "name,time\n#1.wav,1\nb,2\n").column("name") == ["#1.wav", "b"]
    assert "first line 2, start with '#'" in caplog.text


def test_short_rows_are_filled_with_a_warning(tmp_path, caplog):
    assert read(tmp_path, "name,time\na,1\nb\n").column("time") == ["1", ""]
    assert "first line 3, are shorter" in caplog.text


def test_only_spaces_and_tabs_split_fields(tmp_path):
    assert read(tmp_path, "9\u202fAM 1\na\u3000b 2\n").rows() == [
        ["9\u202fAM", "1"],
        ["a\u3000b", "2"],
    ]


def times(folder, separator, cells):
    table = read(folder, f"name{separator}time\n" + "".join(f'a{separator}"{c}"\n' for c in cells))
    return parse_numbers(table, {"time": table.column("time")})[0]


@pytest.mark.parametrize(
    ("separator", "cells", "expected"),
    [
        (",", ["1.234", "", "1E+01"], [1.234, None, 10]),
        (";", ["1,234", "2"], [1.234, 2]),
        (",", ["1,234", "0,5"], [1.234, 0.5]),
        ("\t", ["0,125", "1.5"], [0.125, 1.5]),
    ],
)
def test_decimal_marks(tmp_path, separator, cells, expected):
    assert times(tmp_path, separator, cells) == expected


@pytest.mark.parametrize(
    ("separator", "cells"),
    [(",", ["2", "1,234"]), (";", ["0.5", "1,234"]), (";", ["0,5", "1.234"])],
)
def test_a_possible_thousands_mark_is_refused(tmp_path, separator, cells):
    with pytest.raises(InputError, match=r"line 3: .*could be 1\.234 or 1234"):
        times(tmp_path, separator, cells)


@pytest.mark.parametrize("cell", ["nan", "inf", "1_0", "1,234.5", "0:30", "#DIV/0!"])
def test_what_is_not_a_number(tmp_path, cell):
    with pytest.raises(InputError, match=f"line 2: time is '{cell}'"):
        times(tmp_path, ";", [cell])


cell = st.from_regex(r"[aé0]([aé0 ,;\t\"'$#\\|]{0,6}[aé0\"])?", fullmatch=True)


@given(
    st.lists(st.lists(cell, min_size=2, max_size=2), min_size=1, max_size=4),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_reads_back_what_the_csv_module_writes(tmp_path_factory, rows, separator, quoting):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, quoting=quoting).writerows([["name", "time"], *rows])
    assert read(tmp_path_factory.getbasetemp(), text.getvalue()).rows() == rows
