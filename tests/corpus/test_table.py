from pathlib import Path

import pytest

from xvecflow.audio.source import AudioSource
from xvecflow.corpus.datasets.listing import list_dataset
from xvecflow.corpus.utterances import (
    COLUMNS,
    Utterance,
    read_utterances,
    to_row,
    write_utterances,
)
from xvecflow.errors import InputError
from xvecflow.formats.tsv import write_tsv


@pytest.fixture
def read(tmp_path, monkeypatch):
    (tmp_path / "lists" / "s").mkdir(parents=True)
    for name in ("a.wav", "s/b, é.wav"):
        (tmp_path / "lists" / name).touch()
    monkeypatch.chdir(tmp_path)

    def read(text, **options):
        Path("lists/table.csv").write_text(text, encoding="utf-8")
        return list_dataset(Path("lists/table.csv"), **options).utterances

    return read


@pytest.mark.parametrize(
    "text",
    [
        'id,spk,path,start,end,channel\nNA,José,a.wav,0.5,2,2\n0120,José,"s/b, é.wav",,,\n',
        "Export\n\nFile;Start (s);End (s);Side;Speaker ID;Utt\n"
        "./a.wav;0,5;2;b;José;NA\ns\\b, é.wav;0;-1;;Jose\u0301;0120\n",
        "utterance\tspeaker\taudio\toffset\tduration\tchannel\tnotes\n"
        "NA\tJosé\tlists/a.wav\t5E-01\t1.5\t2.0\tok\n0120\tJosé\ts/b, e\u0301.wav\t\t\t\t\n",
    ],
)
def test_forms_of_one_table(read, tmp_path, text):
    assert [(u.id, u.speaker, u.audio) for u in read(text, channel=0)] == [
        ("0120", "José", AudioSource(f"{tmp_path}/lists/s/b, é.wav", channel=0)),
        ("NA", "José", AudioSource(f"{tmp_path}/lists/a.wav", 0.5, 2.0, 1)),
    ]


def test_default_ids_grow_only_where_a_file_repeats(read):
    found = read("path;start;end;channel\na.wav;0;1.5;A\na.wav;1.5;;\ns\\b, é.wav;1;2;1\n")
    assert [(u.id, u.speaker, u.session) for u in found] == [
        ("a.wav@0-1.5@ch1", "", "a.wav"),
        ("a.wav@1.5-end", "", "a.wav"),
        ("s/b, é.wav", "", "s/b, é.wav"),
    ]


def test_a_lone_column_keeps_its_commas_and_a_lone_duration_cuts_nothing(read):
    assert [u.id for u in read("path\ns/b, é.wav\n")] == ["s/b, é.wav"]
    assert read("path,duration\na.wav,3.2\n")[0].audio.end is None


def test_short_rows_between_tabs_are_not_split_at_spaces(read):
    assert read("path\tspeaker\tsession\na.wav\tAnn Lee\n")[0].speaker == "Ann Lee"


def test_a_table_finds_file_names_in_mixed_encodings(tmp_path):
    files = [tmp_path / "José.wav", tmp_path / "Ren\udce9.wav"]
    for file in files:
        file.touch()
    (tmp_path / "table").write_bytes("path\nJosé.wav\n".encode() + b"Ren\xe9.wav\n")
    assert [Path(u.audio.location) for u in list_dataset(tmp_path / "table").utterances] == files


def test_a_missing_file_stays_beside_the_others(read, tmp_path):
    found = read("path\na.wav\ngone.wav\nt/gone.wav\n")
    assert [u.audio.location for u in found] == [f"{tmp_path}/lists/{u.id}" for u in found]
    assert len(found) == 3


def test_a_path_that_fits_two_files_is_refused(read, tmp_path):
    (tmp_path / "a.wav").touch()
    with pytest.raises(InputError, match=r"line 2: 'a\.wav' could be .* beside the table"):
        read("path\na.wav\n")


def test_speakers_that_differ_only_in_case_get_a_warning(read, caplog):
    assert [u.speaker for u in read("path,speaker\na.wav,bob\nb.wav,Bob\n")] == ["bob", "Bob"]
    assert "line 3: 'bob' and 'Bob' are taken as two speakers" in caplog.text


def test_spoken_commands_are_not_shell_commands(read):
    assert not read("path,command\na.wav,lights on\n", allow_commands=True)[0].audio.is_command


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,speaker\n", "lists no audio"),
        ("a.wav,bob\n", "line 1: no header"),
        ("path\nx.wav\ny.wav\n", "line 2: 'x.wav' is not a file, and neither"),
        ("path\na.wav\na.wav\n", "line 3: duplicate id 'a.wav', first on line 2"),
        ("speaker,path\nbob,a.wav\nTotal,\n", "line 3: the path is empty"),
        ("path,start,end\na.wav,2,1\n", "line 2: the end .* is not after"),
        ("path,start\na.wav,-2\n", "line 2: start is -2"),
        ("path,start,end\na.wav,0,5,1,5\n", "line 2: .*5 fields"),
        ("path,start_min,end_min\na.wav,0,5\n", "'start_min' is not in seconds"),
        ("path,start_ms,end\na.wav,0,5\n", "'start_ms' and 'end' may differ in their unit"),
        ("path,channel\na.wav,0\n", "line 2: .*count from 1"),
        ('path,speaker\na.wav,"bob\nb.wav,cy"\n', "line 2: the speaker has a line break"),
        ("id,command\nu,cat a.wav\n", "line 2: .*allow_commands: true"),
    ],
)
def test_refusals(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_a_written_table_reads_back_and_is_a_dataset(tmp_path):
    odd = tmp_path / 'a\\b, "c"\t$é.wav'
    odd.touch()
    utterances = [
        Utterance("#1", "", "", AudioSource(str(odd))),
        Utterance("0120", "NA", "1e5", AudioSource(str(odd), 0.1 + 0.2, 1.234, 0)),
        Utterance('a "b"', "Ann Lee", "", AudioSource("cat 'x y' | sox - -", 1.0, None, 1, True)),
    ]
    write_utterances(tmp_path / "plain.tsv", utterances)
    write_tsv(tmp_path / "more.tsv", [*COLUMNS, "seconds"], [[*to_row(u), 2] for u in utterances])
    for path in (tmp_path / "plain.tsv", tmp_path / "more.tsv"):
        assert read_utterances(path) == utterances
        assert list_dataset(path, allow_commands=True).utterances == utterances


def test_a_damaged_written_table_is_named(tmp_path):
    write_tsv(tmp_path / "cut.tsv", COLUMNS[:2], [["a", "b"]])
    with pytest.raises(InputError, match=r"cut\.tsv.*no column"):
        read_utterances(tmp_path / "cut.tsv")


def test_one_file_name_in_another_encoding_leaves_the_other_ids_as_they_are(tmp_path):
    names = ["Łukasz.wav", "José.wav", "Ren\udce9.wav"]
    for name in names:
        (tmp_path / name).touch()
    rows = "path,speaker\n" + "".join(f"{name},a\n" for name in names)
    (tmp_path / "list.csv").write_text(rows, errors="surrogateescape")
    assert {each.id for each in list_dataset(tmp_path / "list.csv").utterances} == set(names)
