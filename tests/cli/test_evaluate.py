"""`xvecflow evaluate`, on the same scores as each toolkit writes them."""

import re
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import roc_curve

from xvecflow.metrics import bootstrap

RANDOM = np.random.default_rng(0)
IDS = [f"id{speaker}/video{n}/00001" for speaker in range(8) for n in range(4)]
TRIALS = [
    (a, b, a[:3] == b[:3], round(RANDOM.normal() + 3 * (a[:3] == b[:3]) - 1.5, 5))
    for n, a in enumerate(IDS)
    for b in IDS[n + 1 :]
]
LABELS, SCORES = (np.array([trial[n] for trial in TRIALS]) for n in (2, 3))
VOXCELEB_KEY, KALDI_KEY = "{bit} {a}.wav {b}.wav", "{a} {b} {word}"


@pytest.fixture(autouse=True)
def few_resamples(monkeypatch):
    monkeypatch.setitem(bootstrap.speaker_intervals.__kwdefaults__, "resamples", 20)


def write(name, form, trials=TRIALS, header=""):
    lines = (
        form.format(a=a, b=b, bit=int(same), word="target" if same else "nontarget", score=score)
        for a, b, same, score in trials
    )
    Path(name).write_text(header + "\n".join(lines) + "\n")
    return name


def min_dcf(prior):
    false_alarm, hit, _ = roc_curve(LABELS, SCORES)
    return np.min(prior * (1 - hit) + (1 - prior) * false_alarm) / prior


def assert_right(said):
    false_alarm, hit, _ = roc_curve(LABELS, SCORES, drop_intermediate=False)
    eer = np.interp(0, false_alarm + hit - 1, false_alarm)
    assert (said["eer"], said["min_dcf"]) == pytest.approx((100 * eer, min_dcf(0.01)))
    assert (said["count"], said["targets"], said["unscored"]) == (496, 48, 0)


@pytest.mark.parametrize(
    ("header", "form", "key"),
    [
        pytest.param("", "{a} {b} {score}", KALDI_KEY, id="Kaldi"),
        pytest.param("", "{score} {word}", None, id="compute-eer"),
        pytest.param("", "{a}.wav {b}.wav {score} {word}", None, id="WeSpeaker"),
        pytest.param("", "{a}.wav {b}.wav {score} {word}", KALDI_KEY, id="WeSpeaker with a key"),
        pytest.param("", "{a} {b} {score} {bit} 21.3 19.8 0.2 0.3", None, id="further columns"),
        pytest.param("", "{a} {b} {bit} {score}", None, id="SpeechBrain"),
        pytest.param("", "{a} {b} {bit} {score}", VOXCELEB_KEY, id="SpeechBrain with a key"),
        pytest.param("", "{a} {b} {word} {score}", KALDI_KEY, id="3D-Speaker"),
        pytest.param("", "{score} {a}.wav {b}.wav", VOXCELEB_KEY, id="VoxSRC"),
        pytest.param("", "{bit} {a}.wav {b}.wav {score}", None, id="a key with scores"),
        pytest.param(
            "modelid\tsegmentid\tside\tLLR\n", "{a}\t{b}\ta\t{score}", KALDI_KEY, id="NIST"
        ),
        pytest.param("Score,utt1,utt2\n", "{score:e},{a},{b}", KALDI_KEY, id="a header"),
    ],
)
def test_each_toolkits_file_gives_the_same_metrics_in_any_order(xvecflow, header, form, key):
    files = [write("scores", form, TRIALS[::-1], header), *([write("key", key)] if key else [])]
    said = xvecflow("evaluate", *files, "--json")
    assert_right(said.json)
    assert not said.err
    assert (said.json["cllr"] is not None) == ("LLR" in header)


def test_bare_scores_follow_the_keys_order_and_may_have_decimal_commas(xvecflow):
    Path("bare").write_text("".join(f"{score}\r\n".replace(".", ",") for score in SCORES))
    assert_right(xvecflow("evaluate", "bare", write("key", KALDI_KEY), "--json").json)
    said = xvecflow("evaluate", write("short", "{score}", TRIALS[1:]), "key", status=1)
    assert "495 scores and no ids, but key has 496 trials" in said.err


def test_ids_that_are_numbers_are_not_taken_for_scores(xvecflow):
    trials = [(10 + IDS.index(a), 10 + IDS.index(b), *rest) for a, b, *rest in TRIALS]
    key = write("key", KALDI_KEY, trials)
    for form in ("{a} {b} {score}", "{score} {a} {b}", "{a} {b} {bit} {score}"):
        assert_right(xvecflow("evaluate", write("s", form, trials), key, "--json").json)
    whole = write("s", "{a} {b} 7", trials)
    assert "could be 'enroll test score' or" in xvecflow("evaluate", whole, key, status=1).err


def test_the_sides_of_a_call_are_different_trials(xvecflow):
    Path("key").write_text("modelid segmentid side targettype\nm x a target\nm x b nontarget\n")
    Path("scores").write_text("m x 2 -0.5\nm x 1 1.5\n")
    assert xvecflow("evaluate", "scores", "key", "--json").json["eer"] == 0


def test_costs_and_thresholds_follow_their_definitions(xvecflow):
    ask = ("evaluate", write("s", "{a} {b} {score} {word}"), "--llr", "--p-target", 0.05)
    said = xvecflow(*ask, "--json").json
    bits = np.log2(1 + np.exp(np.where(LABELS, -SCORES, SCORES)))
    assert said["cllr"] == pytest.approx((bits[LABELS].mean() + bits[~LABELS].mean()) / 2)
    assert said["min_dcf_at"] == {"0.05": pytest.approx(min_dcf(0.05))}
    assert [each["false_accept"] for each in said["thresholds"]] == [10, 1]
    fourth = np.sort(SCORES[~LABELS])[-4]
    miss = 100 * np.mean(SCORES[LABELS] <= fourth)
    expected = {"false_accept": 1, "threshold": fourth, "miss": miss, "rough": True}
    assert said["thresholds"][1] == pytest.approx(expected)
    printed = xvecflow(*ask).out
    assert re.search(rf"EER % +{said['eer']:.3f} +{said['eer_low']:.3f} to", printed)
    assert re.search(rf" 1% +{fourth + 1e-5:.5g} +{miss:.2f}% +rough", printed)


def test_kaldi_finds_the_same_eer(xvecflow, kaldi):
    said = xvecflow("evaluate", write("s", "{score} {word}"), "--json").json
    # Kaldi does not interpolate between the target trials.
    assert said["eer"] == pytest.approx(float(kaldi("compute-eer", "s")), abs=100 / 48)


def test_speakers_come_from_the_ids_or_else_from_utt2spk(xvecflow):
    named = xvecflow("evaluate", write("s", "{a} {b} {score} {word}"), "--json").json
    assert (named["speakers"], named["eer_low"] < named["eer"] < named["eer_high"]) == (8, True)
    write("s", "{a} {b} {score} {word}", [(a[::-1], b[::-1], *rest) for a, b, *rest in TRIALS])
    assert "give the speakers with --utt2spk" in xvecflow("evaluate", "s").out
    Path("utt2spk").write_text("".join(f"{name[::-1]} {name[:3]}\n" for name in IDS))
    assert xvecflow("evaluate", "s", "--utt2spk", "utt2spk", "--json").json == named


def test_no_trial_is_dropped_silently(xvecflow):
    key, form = write("key", KALDI_KEY), "{a} {b} {score}"
    more = write("more", form, [*TRIALS, TRIALS[0], ("x", "y", False, 9.5)])
    said = xvecflow("evaluate", more, key, "--json")
    assert_right(said.json)
    assert "left out 1 trial that key does not have, first on line 498" in said.err
    fewer = write("fewer", form, TRIALS[2:])
    assert "lacks 2 of the 496 trials" in xvecflow("evaluate", fewer, key, status=1).err
    rejected = write("low", form, [(*trial[:3], -99.5) for trial in TRIALS[:2]] + TRIALS[2:])
    allowed, low = (
        xvecflow("evaluate", each, key, "--allow-missing", "--json").json
        for each in (fewer, rejected)
    )
    assert (allowed["unscored"], allowed["eer"]) == (2, low["eer"])


def test_distances_and_labels_in_the_place_of_scores_get_a_warning(xvecflow):
    key = write("key", VOXCELEB_KEY)
    assert "every score is 0 or 1" in xvecflow("evaluate", key, key).err
    write("s", "{score} {word}", [(*trial[:3], -trial[3]) for trial in TRIALS])
    assert "change their sign" in xvecflow("evaluate", "s").err


@pytest.mark.parametrize(
    ("scores", "key", "message"),
    [
        ("", "a b target", "s: has no scores"),
        ("a b 0.5\na c nan\nb c 1.5", "a b target", "line 2: the score 'nan' is not a finite"),
        ("a b 0.5\na c 1,234\nb c 1.5", "a b target", "line 2: the score '1,234' is not"),
        ("a b 0.5\nb c 0.1\na c", "a b target", "line 3: expected 3 fields"),
        ("a b c", "a b target", "add a header that names the columns"),
        ("a b 0.5\na b 0.6", "a b target", "line 2: this trial has another score on line 1"),
        ("a b 0.5 nontarget", "a b target", "opposite label on line 1 of key"),
        ("b a 0.5", "a b target", "Its first is 'b' 'a', and the key's is 'a' 'b'"),
        ("a b 0.5", "a b", "key: has no labels"),
        ("a b 0.5", None, "s: has no labels. Name the trial list"),
        ("a b 0.5", "a b target", "key: has no non-target trials"),
        ("a b target", "a b 0.5", "Name the scores first"),
        ("x y z score\na b c 0.5", "a b target", "Name them 'enroll' and 'test'"),
    ],
)
def test_a_faulty_file_gets_one_line_with_the_cause(xvecflow, scores, key, message):
    Path("s").write_text(scores + "\n")
    Path("key").write_text(f"{key}\n")
    said = xvecflow("evaluate", "s", *(["key"] if key else []), status=1)
    assert message in said.err
    assert (said.out, said.err.count("\n")) == ("", 1)


def test_a_printed_threshold_keeps_its_rate_among_tied_scores(xvecflow):
    coarse = [(*trial[:3], round(trial[3])) for trial in TRIALS]
    said = xvecflow("evaluate", write("scores", "{a} {b} {score}", coarse), write("k", KALDI_KEY))
    rows = re.findall(r"^ *([\d.]+)% +(\S+) +([\d.]+)%", said.out, re.MULTILINE)
    assert rows
    for rate, threshold, misses in rows:
        accepted = SCORES.round() >= float(threshold)
        assert 100 * accepted[~LABELS].mean() <= float(rate)
        assert 100 * (~accepted[LABELS]).mean() == pytest.approx(float(misses), abs=0.01)
