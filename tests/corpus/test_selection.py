from types import SimpleNamespace

from xvecflow.corpus.selection import Selection, members

HOLDERS = [
    SimpleNamespace(source="x", utterances=["1", "2"], speakers=["a", "b"], seconds=[1, 9]),
    SimpleNamespace(source="x", utterances=["3"], speakers=["a"], seconds=[5]),
    SimpleNamespace(source="y", utterances=["4", "5"], speakers=["c", "c"], seconds=[5, 2]),
]
X, Y = Selection(source="x"), Selection(source="y")


def ids(selection):
    return "".join(sorted(utterance for _, utterance in members(selection, HOLDERS)))


def test_a_union_holds_each_utterance_once_in_any_order():
    assert Selection.union([X, Y, X]) == Selection.union([Y, X])
    assert ids(Selection.union([X, Selection(source="x", longest=1)])) == "123"


def test_the_longest_are_taken_after_speakers_are_excluded():
    assert ids(Selection(parts=(X, Y), longest=2)) == "23"
    assert ids(Selection(parts=(X, Y), longest=2, exclude_speakers=("b",))) == "34"
    assert ids(Selection(parts=(Selection(source="x", longest=1), Y))) == "245"
