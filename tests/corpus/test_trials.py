import pytest

from xvecflow.corpus.datasets.listing import list_dataset
from xvecflow.corpus.trials.ids import IdResolver
from xvecflow.corpus.trials.lists import read_trials
from xvecflow.errors import InputError


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "trials").write_text(text, encoding="utf-8")
        return read_trials(tmp_path / "trials")

    return read


@pytest.mark.parametrize(
    "text",
    [
        "1 0120 NA\n0 0120 1e5\n",
        "0120 NA target\n0120 1e5 nontarget\n",
        "0120\tNA TGT\n0120 1e5\tImp\n",
        "0120, NA, True\n0120, 1e5, FALSE\n",
        "1.0;0120;NA;;\n0.0;0120;1e5;;\n;;;;\n",
        "1E+00\t0120\tNA\n0E+00\t0120\t1e5\n",
        '"1" "0120" "NA"\n"0" "0120" "1e5"\n',
        "Test,Notes,Label,Enroll\nNA,,1,0120\n1e5,hard,0,0120\n",
        "modelid\tsegmentid\tside\ttargettype\n0120\tNA\ta\ttarget\n0120\t1e5\ta\tnontarget\n",
        "My trials\nenroll test target\n0120 NA 1\n0120 1e5 0\n",
        "label,utt1,utt2\n1,0120,NA\n0,0120,1e5\n",
        "Trials of the pilot study\n\n1 0120 NA\n0 0120 1e5\n",
        "# enroll test\n0120 NA target\n0120 1e5 nontarget\n",
        "# by hand\n1 0120 NA\n#1 0120 gone\n0 0120 1e5\n",
    ],
)
def test_forms_of_one_list(read, text):
    trials = read(text)
    assert (trials.enroll, trials.test) == (["0120", "0120"], ["NA", "1e5"])
    assert trials.labels == [True, False]


@pytest.mark.parametrize(
    ("text", "enroll", "test", "labels"),
    [
        ("a b\n", "a", "b", None),
        ("a.wav, b.wav\n", "a.wav", "b.wav", None),
        ("my a.wav,b.wav\n", "my a.wav", "b.wav", None),
        ("a,1.wav b.wav\n", "a,1.wav", "b.wav", None),
        ("file1,file2\na.wav,b.wav\n", "a.wav", "b.wav", None),
        ("test,enroll,label\nb,a,\n", "a", "b", None),
        ("1 a,b.wav c;d.wav\n", "a,b.wav", "c;d.wav", [True]),
        ("1\tJosé's $(a), b.wav\tc d.wav\n", "José's $(a), b.wav", "c d.wav", [True]),
        ('0 "a b.wav" c\\d.wav\n', "a b.wav", "c\\d.wav", [False]),
        ("utt1 utt2 target\n", "utt1", "utt2", [True]),
        ("1 0 nontarget\n", "1", "0", [False]),
    ],
)
def test_ids_stay_as_written(read, text, enroll, test, labels):
    trials = read(text)
    assert (trials.enroll, trials.test, trials.labels) == ([enroll], [test], labels)


def test_repeats_keep_their_place_and_line(read):
    assert list(read("# note\n1 a b\n\n1 a b\n0 b a\n").lines) == [2, 4, 5]


def test_a_title_without_a_header_is_reported(read, caplog):
    assert list(read("Pilot study\n1 a.wav b.wav\n").lines) == [2]
    assert "line 1: skipped as a title: Pilot study" in caplog.text


@pytest.mark.parametrize("gap", ["", "\n"])
@pytest.mark.parametrize(
    "first",
    ["1 u1", "u1 u2", "2 u1 u2", "1 u1 u2 u3", "1,u1,u2", "maybe x.wav y.wav", "#N/A u1 u2"],
)
def test_a_broken_first_trial_is_not_a_title(read, first, gap):
    with pytest.raises(InputError, match="line 1: "):
        read(f"{first}\n{gap}1 u3 u4\n0 u3 u5\n0 u4 u5\n")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n# nothing\n", "has no trials"),
        ("enroll,test\n", "has no trials"),
        ("a b target\na c tagret\n", "line 2: 'tagret' is not a label"),
        ("a b 0.7\na c 0.1\n", "line 1: neither 'a' nor '0.7' is a label"),
        ("enroll,test,label\na,b,1\na,c,\n", "line 3: '' is not a label"),
        ("1,a,b\n0,,b\n", "line 2: the enroll id is empty"),
        ("1 a b\n0 a c\n0 a b\n", "line 3: .*opposite label on line 1"),
        ("1 0 1\n0 1 1\n", "line 1: .*first column or the last"),
        ("1 a b\n0 my a b\n", "line 2: .*4 fields.*quotes"),
        ("m s A target\n", "line 1: .*a header"),
        ("enroll,test,match\na,b,1\na,c,0\n", "'match' may hold the labels"),
    ],
)
def test_refusals(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_real_lists_read_as_a_plain_split_does(speech):
    paths = sorted(speech.glob("trials/*.txt"))
    assert paths
    for path in paths:
        rows = [line.split() for line in path.read_text().splitlines()]
        if rows[0][0] in ("0", "1"):
            expected = [(enroll, test, label == "1") for label, enroll, test in rows]
        else:
            expected = [(enroll, test, label == "target") for enroll, test, label in rows]
        trials = read_trials(path)
        assert list(zip(trials.enroll, trials.test, trials.labels, strict=True)) == expected


def test_real_labels_agree_with_the_folder(speech):
    utterances = list_dataset(speech / "dev").utterances
    resolver = IdResolver([u.id for u in utterances], "dev")
    trials = read_trials(speech / "trials" / "dev.txt")
    for *ids, label in zip(trials.enroll, trials.test, trials.labels, strict=True):
        one, other = (utterances[resolver.resolve(name, trials.path, 1)] for name in ids)
        assert (one.speaker == other.speaker) == label
        assert one.session != other.session
