from collections import Counter
from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from xvecflow.audio.source import AudioSource
from xvecflow.corpus.trials.maker import make_conversation_trials, make_trials
from xvecflow.corpus.utterances import Utterance
from xvecflow.errors import InputError


def corpus(*speakers):
    """Each speaker is a string with a session letter for each utterance; '-' is unknown."""
    return [
        Utterance(f"{speaker}/{session}/{n}", str(speaker), session.strip("-"), AudioSource(""))
        for speaker, sessions in enumerate(speakers)
        for n, session in enumerate(sessions)
    ]


@given(
    st.text("ab-", min_size=2, max_size=9),
    st.lists(st.text("ab-", min_size=1, max_size=4), min_size=1, max_size=4),
    st.integers(2, 120),
)
def test_against_listing_every_pair(first, others, most):
    utterances = corpus(first, *others)
    several = {u.speaker for u in utterances if len(set([first, *others][int(u.speaker)])) > 1}
    allowed = {}
    for a, b in combinations(utterances, 2):
        if a.speaker != b.speaker or a.session != b.session or a.speaker not in several:
            allowed[frozenset((a.id, b.id))] = a.speaker == b.speaker
    count = min(most // 2, *Counter(allowed.values()).values())

    made = make_trials(utterances, "d", most=most)
    pairs = [frozenset(pair) for pair in zip(made.enroll, made.test, strict=True)]
    assert [allowed[pair] for pair in pairs] == made.labels
    assert len(set(pairs)) == len(pairs)
    assert Counter(made.labels) == {True: count, False: count}
    assert make_trials(utterances[::-1], "d", most=most) == made


def test_a_talkative_speaker_gets_no_more_trials():
    made = make_trials(corpus("ab" * 20000, *["ab" * 10] * 9), "d", most=1000)
    for kind in (True, False):
        trials = zip(made.enroll, made.test, made.labels, strict=True)
        turns = Counter(name[0] for *ids, label in trials for name in ids if label == kind)
        assert len(turns) == 10
        assert all(95 <= count <= 105 for count in turns.values())


def test_a_list_that_needs_every_nontarget_pair():
    made = make_trials(corpus("-" * 150, *"-" * 20), "d")
    assert len(set(zip(made.enroll, made.test, strict=True))) == 2 * (150 * 20 + 190)


def test_the_seed_changes_the_draw():
    utterances = corpus("aabb", "aabb", "aabb")
    assert make_trials(utterances, "d", seed=1) != make_trials(utterances, "d")


def test_notes():
    assert make_trials(corpus("ab", "ab"), "d").notes == []
    assert "sessions of 'd' are unknown" in make_trials(corpus("--", "--"), "d").notes[0]
    loose = Utterance("x", "", "", AudioSource(""))
    shared, unlabelled = make_trials([*corpus("ab", "aa"), loose], "d").notes
    assert shared.startswith("1 of the 2 target trials")
    assert unlabelled.startswith("1 utterances of 'd' have no speaker")


@pytest.mark.parametrize(
    ("speakers", "cause"),
    [([], "no speaker labels"), (["ab"], "only one speaker"), (["a", "b"], "no speaker has two")],
)
def test_impossible(speakers, cause):
    with pytest.raises(InputError, match=f"'d': .*{cause}"):
        make_trials(corpus(*speakers), "d")


def test_an_unbalanced_list_of_a_small_dataset_has_every_pair():
    utterances = corpus(*["abcdef"] * 20)
    made = make_trials(utterances, "d", balanced=False)
    assert Counter(made.labels) == {True: 300, False: 6840}
    pairs = set(map(frozenset, zip(made.enroll, made.test, strict=True)))
    assert pairs == {frozenset((a.id, b.id)) for a, b in combinations(utterances, 2)}


def test_nontargets_only_fill_the_room_that_the_targets_leave():
    utterances = corpus(*["abcdef"] * 20)
    made = make_trials(utterances, "d", most=1000, balanced=False)
    assert Counter(made.labels) == {True: 300, False: 700}
    full = make_trials(utterances, "d", most=400, balanced=False)
    assert full == make_trials(utterances, "d", most=400)


def test_an_unbalanced_list_of_conversations_has_every_pair():
    talks = {"x": {"0", "1"}, "y": {"2"}, "z": {"2", "stranger"}}
    made = make_conversation_trials(corpus(*["ab"] * 5), talks, "d", balanced=False)
    trials = set(zip(made.enroll, made.test, made.labels, strict=True))
    assert len(trials) == 10 * 3
    assert all(label == (enroll[0] in talks[test]) for enroll, test, label in trials)
