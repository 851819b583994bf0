from types import SimpleNamespace

import numpy as np

from xvecflow.corpus.selection import Selection, selected_rows

HOLDERS = [
    SimpleNamespace(
        source="x", utterances=["1", "2"], speakers=["a", "b"], seconds=np.array([1, 9])
    ),
    SimpleNamespace(source="x", utterances=["3"], speakers=["a"], seconds=np.array([5])),
    SimpleNamespace(
        source="y", utterances=["4", "5"], speakers=["c", "c"], seconds=np.array([5, 2])
    ),
]
X, Y = Selection(source="x"), Selection(source="y")


def ids(selection):
    names = [name for holder in HOLDERS for name in holder.utterances]
    return "".join(np.array(names)[np.concatenate(selected_rows(selection, HOLDERS))])


def test_a_union_holds_each_utterance_once_in_any_order():
    assert Selection.union([X, Y, X]) == Selection.union([Y, X])
    assert ids(Selection.union([X, Selection(source="x", longest=1)])) == "123"


def test_the_longest_are_taken_after_speakers_are_excluded():
    assert ids(Selection(parts=(X, Y), longest=2)) == "23"
    assert ids(Selection(parts=(X, Y), longest=2, exclude_speakers=("b",))) == "34"
    assert ids(Selection(parts=(Selection(source="x", longest=1), Y))) == "245"
