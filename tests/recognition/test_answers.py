import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from xvecflow.recognition.answers import DecisionRule

LLRS, PRIORS = st.floats(-30, 30), st.floats(0.001, 0.999)


@given(st.lists(LLRS, min_size=1, max_size=6), PRIORS)
def test_identification_follows_bayes_rule(llrs, prior):
    names = [f"s{n}" for n in range(len(llrs))]
    joint = {name: prior / len(llrs) * math.exp(llr) for name, llr in zip(names, llrs, strict=True)}
    joint[None] = 1 - prior
    answer = DecisionRule(prior).identify(names, llrs, llrs)
    found = {each.speaker: each.probability for each in answer.candidates}
    found[None] = answer.probability_of_none
    assert found == pytest.approx({name: p / sum(joint.values()) for name, p in joint.items()})
    assert joint[answer.speaker] == pytest.approx(max(joint.values()))


def test_verification_changes_its_mind_at_the_prior_odds_and_bears_huge_ratios():
    decisions = [DecisionRule(0.01).verify(0, llr).same for llr in (-1e4, 4.59, 4.60, 1e4)]
    assert decisions == [False, False, True, True]


def test_a_threshold_is_on_the_score_and_overrules_the_ratio():
    assert DecisionRule(threshold=1).verify(1, -5).same
    assert DecisionRule(threshold=1).identify(["a", "b"], [0.5, 2], [9, -9]).speaker == "b"


def test_an_answer_cannot_be_mistaken_for_a_yes():
    with pytest.raises(TypeError, match="same"):
        bool(DecisionRule().verify(0, -9))
