"""The tables of results/analysis/, against pandas and scikit-learn."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from analysis.studies import Study, all_trials
from sklearn.metrics import roc_curve, top_k_accuracy_score
from sklearn.metrics.pairwise import cosine_similarity

from xvecflow.corpus.datasets.listing import SourceSettings
from xvecflow.corpus.trials.resolved import ResolvedTrials, Side
from xvecflow.formats.scores import UNSCORED

pytestmark = pytest.mark.filterwarnings("error")


def eer(labels, scores, weights=None):
    false_alarm, hit, _ = roc_curve(labels, scores, sample_weight=weights)
    return 100 * np.interp(1, false_alarm + hit, false_alarm)


def noisy(resolved, gap=2.0, seed=1):
    return np.random.default_rng(seed).normal(size=len(resolved.labels)) + gap * resolved.labels


def people(heading, values):
    return f"speaker,{heading}\n" + "".join(f"s{n},{value}\n" for n, value in enumerate(values))


def with_table(study, **columns):
    """Make the study's dataset a table that has these further columns."""
    (study.folder / "one.wav").touch()
    cells = {"id": study.names, "path": "one.wav", "speaker": study.speakers, **columns}
    pd.DataFrame(cells).to_csv(study.folder / "data.csv", index=False)
    study.with_columns = [SourceSettings(path=str(study.folder / "data.csv"))]
    return study


def sizes(study, by):
    return {
        r["group"]: (int(r["targets"]), int(r["nontargets"])) for r in study.table("groups", by=by)
    }


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Fourteen speakers, of whom the odd ones are harder, on two devices."""
    study = Study(tmp_path_factory.mktemp("study"), all_trials(14))
    one, other = study.resolved.enroll.of_trial, study.resolved.test.of_trial
    frame = pd.DataFrame({"one": one, "other": other, "label": study.resolved.labels})
    frame["score"] = noisy(study.resolved, gap=3.0 - 2 * (one // 4 % 2))
    frame["rival"] = frame.score + noisy(study.resolved, gap=-0.5, seed=2)
    study.frame = frame
    with_table(study, device=["mic", "phone"] * 28)
    return study.analyse({"a": frame.score, "b": frame.rival}, people("sex", "FM" * 7))


def test_each_group_has_the_counts_and_rates_of_its_trials(study):
    frame, rows = study.frame, study.table("groups", model="a")
    shorter = np.minimum(study.seconds[frame.one], study.seconds[frame.other])
    expected = {
        "all": np.full(len(frame), "all"),
        "duration": pd.cut(
            shorter, [2, 3, 5, 10], right=False, labels=["2 to 3 s", "3 to 5 s", "5 to 10 s"]
        ),
        "session": np.where(
            frame.one // 2 == frame.other // 2, "same session", "different sessions"
        ),
        "sex": np.array(["F", "(different)", "M"])[frame.one // 4 % 2 + frame.other // 4 % 2],
        "device": np.array(["mic", "mic + phone", "phone"])[frame.one % 2 + frame.other % 2],
    }
    parts = {
        (by, name): part
        for by, names in expected.items()
        for name, part in frame.groupby(names, observed=True)
    }
    assert {(row["by"], row["group"]) for row in rows} == parts.keys()
    for row in rows:
        part = parts[row["by"], row["group"]]
        accepted = part.score >= float(row["threshold"])
        assert int(row["speakers"]) == len({*(part.one // 4), *(part.other // 4)})
        for kind, wrong, columns in [
            (part.label, ~accepted, ("targets", "misses", "miss_rate")),
            (~part.label, accepted, ("nontargets", "false_alarms", "false_alarm_rate")),
        ]:
            rate = f"{100 * wrong[kind].mean():.3f}" if kind.any() else ""
            assert [row[each] for each in columns] == [
                str(kind.sum()),
                str(wrong[kind].sum()),
                rate,
            ]
        if part.label.nunique() == 2:
            assert float(row["eer"]) == pytest.approx(eer(part.label, part.score), abs=1e-3)
        else:
            assert row["eer"] == ""
    assert float(rows[0]["miss_rate"]) == pytest.approx(float(rows[0]["false_alarm_rate"]), abs=1)


def weights_of_resamples(frame):
    random = np.random.default_rng(0)
    for _ in range(1000):
        draws = np.bincount(random.integers(14, size=14), minlength=14)
        one, other = draws[frame.one.to_numpy() // 4], draws[frame.other.to_numpy() // 4]
        yield np.where(frame.label, one, one * other)


def plain_eers(frame, column):
    """Each resample's EER, from running sums of the weights."""
    order = np.argsort(-frame[column].to_numpy())
    labels = frame.label.to_numpy()[order]
    for weights in weights_of_resamples(frame):
        hits, alarms = (np.append(0, np.cumsum(weights[order] * k)) for k in (labels, ~labels))
        if hits[-1] and alarms[-1]:
            yield 100 * np.interp(1, hits / hits[-1] + alarms / alarms[-1], alarms / alarms[-1])


def bounds(row, column):
    return pytest.approx([float(row[f"{column}_{end}"]) for end in ("low", "high")], abs=1e-3)


def test_a_groups_interval_comes_from_resampling_speakers(study):
    (row,) = study.table("groups", model="a", group="M")
    men = study.frame[(study.frame.one // 4 % 2 == 1) & (study.frame.other // 4 % 2 == 1)]
    assert np.percentile(list(plain_eers(men, "score")), [2.5, 97.5]) == bounds(row, "eer")
    missed = men.score[men.label] < float(row["threshold"])
    drawn = (each[men.label] for each in weights_of_resamples(men))
    rates = [100 * np.average(missed, weights=each) for each in drawn if each.any()]
    assert np.percentile(rates, [2.5, 97.5]) == bounds(row, "miss_rate")


def test_a_difference_is_measured_on_the_same_resamples(study):
    (row,) = study.table("differences")
    assert (row["model"], row["other_model"]) == ("a", "b")
    gap = eer(study.frame.label, study.frame.rival) - eer(study.frame.label, study.frame.score)
    assert float(row["eer_difference"]) == pytest.approx(gap, abs=2e-3)
    gaps = np.subtract(*(list(plain_eers(study.frame, each)) for each in ("rival", "score")))
    assert np.percentile(gaps, [2.5, 97.5]) == bounds(row, "eer_difference")


def test_the_worst_trials_are_the_extreme_scores_with_their_audio(study):
    frame, threshold = study.frame, float(study.table("groups", model="a")[0]["threshold"])
    for label, worst in [
        ("nontarget", frame[~frame.label].nlargest(50, "score")),
        ("target", frame[frame.label].nsmallest(50, "score")),
    ]:
        rows = study.table("worst_trials", model="a", label=label)
        assert [float(row["score"]) for row in rows] == worst.score.tolist()
        assert [row["enroll"] for row in rows] == [study.names[n] for n in worst.one]
        assert [row["test_audio"] for row in rows] == [
            f"/audio/{study.names[n]}" for n in worst.other
        ]
        assert [r["wrong"] == "yes" for r in rows] == list(
            (worst.score >= threshold) != worst.label
        )


def test_the_worst_speakers_are_those_in_most_errors(study):
    frame, threshold = study.frame, float(study.table("groups", model="a")[0]["threshold"])
    wrong = frame[(frame.score >= threshold) != frame.label]
    both_ways = pd.concat([wrong, wrong.rename(columns={"one": "other", "other": "one"})])
    rows = study.table("worst_speakers", model="a")
    totals = [int(row["misses"]) + int(row["false_alarms"]) for row in rows]
    assert (len(rows), totals) == (14, sorted(totals, reverse=True))
    for row in rows:
        own = both_ways[both_ways.one // 4 == int(row["speaker"][1:])]
        assert (int(row["misses"]), int(row["false_alarms"])) == (
            own.label.sum() / 2,
            (~own.label).sum(),
        )
        rivals, files = (own.other[~own.label] // 4).value_counts(), own.one.value_counts()
        assert rivals[int(row["confused_with"][1:])] == rivals.max() == int(row["confusions"])
        assert files[study.names.index(row["worst_id"])] == files.max() == int(row["worst_errors"])


def test_speakers_are_enrolled_on_one_session_and_identified_on_the_other(study):
    (row,) = study.table("identification", model="a")
    by_session, truth = study.vectors.reshape(14, 2, 2, -1), np.arange(28) // 2
    scores = cosine_similarity(np.vstack(by_session[:, 1]), by_session[:, 0].mean(axis=1))
    assert (row["speakers"], row["probes"], row["same_session"]) == ("14", "28", "0")
    for rank in (1, 5):
        expected = 100 * top_k_accuracy_score(truth, scores, k=rank)
        assert float(row[f"rank{rank}"]) == pytest.approx(expected, abs=1e-3)
    strangers = sorted(np.delete(own, who).max() for own, who in zip(scores, truth, strict=True))
    # A tenth of 28 lets in two.
    named = (scores.argmax(axis=1) == truth) & (scores.max(axis=1) > strangers[-3])
    assert float(row["open_set_10"]) == pytest.approx(100 * named.mean(), abs=1e-3)
    assert float(row["rank1_low"]) < float(row["rank1"]) < float(row["rank1_high"])
    assert row["open_set_1"] == ""


@pytest.mark.parametrize(("each", "probes"), [(2, 4), (3, 4), (5, 8)])
def test_with_no_sessions_nobody_is_probed_with_their_enrollment(tmp_path, each, probes):
    study = Study(tmp_path, all_trials(4, each))
    study.sessions = [""] * len(study.names)
    (row,) = study.analyse({"a": noisy(study.resolved)}).table("identification")
    assert (int(row["probes"]), int(row["same_session"])) == (probes, probes)
    assert row["rank5"] == row["rank1_low"] == ""


@pytest.mark.parametrize(("with_one_session", "probes"), [(2, ("4", "0")), (3, ("5", "3"))])
def test_a_session_is_shared_only_if_most_speakers_have_no_other(
    tmp_path, with_one_session, probes
):
    study = Study(tmp_path, all_trials(4))
    study.sessions[: 4 * with_one_session] = ["0"] * 4 * with_one_session
    (row,) = study.analyse({"a": noisy(study.resolved)}).table("identification")
    assert (row["speakers"], row["probes"], row["same_session"]) == ("4", *probes)


def test_a_large_gallery_is_sampled_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr("xvecflow.analysis.identification._MOST_SPEAKERS", 3)
    monkeypatch.setattr("xvecflow.analysis.identification._MOST_PROBES", 5)
    study = Study(tmp_path, all_trials(4))
    study.vectors = np.eye(8, dtype=np.float32)[:4].repeat(4, axis=0)
    (row,) = study.analyse({"a": noisy(study.resolved)}).table("identification")
    assert (row["speakers"], row["probes"], row["rank1"]) == ("3", "5", "100.000")
    assert "3 of the 4 speakers, with 5 of the 8 probes" in study.table("notes")[0]["note"]


def test_numbers_go_into_quartiles_and_useless_columns_are_noted(tmp_path):
    study = Study(tmp_path, all_trials(13, each=2))
    with_table(study, sentence=study.names, Sex=[""] * 25 + ["m"], duration_=1, all=["a", "b"] * 13)
    ages = [*(f'"{age},5"' for age in range(1, 13)), "NA"]
    rows = [f"{age},{'Mm'[n < 2] if n else ''},Name {n},x" for n, age in enumerate(ages)]
    study.analyse({"a": noisy(study.resolved)}, people("age,sex,full name,set", rows))
    quartile = (3, 12)
    assert sizes(study, "age") == {
        **dict.fromkeys(["1.5 to 3.5", "4.5 to 6.5", "7.5 to 9.5", "10.5 to 12.5"], quartile),
        **{"NA": (1, 0), "(different)": (0, 312 - 4 * 12)},
    }
    assert sizes(study, "sex") == {"M": (12, 264), "(unknown)": (1, 48)}
    assert "a + b" in sizes(study, "all (column)")
    assert [row["note"] for row in study.table("notes")] == [
        "Not grouped by 'full name', 'sentence': nearly every value is different.",
        "Not grouped by 'set': all trials would be in one group.",
    ]


def test_only_the_largest_groups_stand_alone(tmp_path, monkeypatch):
    monkeypatch.setattr("xvecflow.analysis.grouping._MOST_GROUPS", 1)
    study = Study(tmp_path, all_trials(4, each=2))
    study.analyse({"a": noisy(study.resolved)}, people("language", ["de", "fr", "fr", "it"]))
    assert sizes(study, "language") == {"fr": (2, 4), "(other)": (2, 0), "(different)": (0, 20)}


def test_skipped_audio_is_a_group_of_misses_but_never_a_worst_trial(tmp_path):
    study = Study(tmp_path, all_trials(6))
    study.skipped = ["s0/0"]
    scores = np.where(study.resolved.enroll.of_trial == 0, UNSCORED, noisy(study.resolved, gap=20))
    study.analyse({"a": scores, "nothing": np.full(len(scores), UNSCORED)})
    (row,) = study.table("groups", model="a", group="(skipped)")
    assert (row["targets"], row["misses"], row["false_alarms"]) == ("3", "3", "0")
    assert not study.table("worst_trials", enroll="s0/0")
    assert study.table("worst_speakers", model="a", speaker="s0")[0]["misses"] == "3"
    assert study.table("groups", model="nothing")[0]["miss_rate"] == "100.000"
    assert study.table("identification", model="a")[0]["probes"] == "12"


def test_a_rate_of_zero_has_no_interval(tmp_path):
    study = Study(tmp_path, all_trials(6))
    study.analyse({"a": noisy(study.resolved, gap=20)})
    row = study.table("groups", group="5 to 10 s")[0]
    assert [row[f"miss_rate{end}"] for end in ("", "_low", "_high")] == ["0.000", "", ""]
    assert not study.table("worst_speakers")


def test_models_against_unlabelled_tests_are_grouped_by_the_enrolled_side(tmp_path):
    study = with_table(Study(tmp_path, all_trials(6)), device=["mic"] * 13 + ["phone"] * 11)
    names, (model, test) = study.names, np.divmod(np.arange(6 * 24), 24)
    speakers = [f"s{n}" for n in range(6)]
    models = Side(speakers, [names[4 * n : 4 * n + 2] for n in range(6)], speakers, model)
    tests = replace(study.resolved.test, speakers=[""] * 24, of_trial=test)
    study.resolved = ResolvedTrials(models, tests, model == test // 4)
    study.analyse({"a": noisy(study.resolved)}, people("sex", "FFMMMM"))
    assert sizes(study, "sex") == {"F": (8, 40), "M": (16, 80)}
    assert sizes(study, "device")["phone + (several)"] == (3, 8)
    assert study.table("groups")[0]["miss_rate_low"]
    assert study.table("worst_trials")[0]["enroll_audio"].count(" | /audio/") == 1
    assert {row["confused_with"] for row in study.table("worst_speakers")} == {""}
    assert "labelled tests" in study.table("notes", table="identification.tsv")[0]["note"]


def test_a_list_with_no_speakers_has_rates_but_no_intervals(tmp_path):
    study = Study(tmp_path, all_trials(6))
    sides = (replace(s, speakers=[""] * 24) for s in (study.resolved.enroll, study.resolved.test))
    study.resolved = ResolvedTrials(*sides, study.resolved.labels)
    study.diarized = True
    study.analyse({"a": noisy(study.resolved), "b": noisy(study.resolved, gap=1)})
    assert {(row["speakers"], row["miss_rate_low"]) for row in study.table("groups")} == {("", "")}
    (row,) = study.table("differences")
    assert (float(row["eer_difference"]) > 0, row["eer_difference_low"]) == (True, "")
    assert "diarized" in study.table("notes")[-1]["note"]


def test_on_a_long_list_every_pair_is_compared_but_only_chosen_systems_examined(
    tmp_path, monkeypatch
):
    monkeypatch.setattr("xvecflow.analysis.stage._MOST_SCORES", 100)
    study = Study(tmp_path, all_trials(4))
    others = {name: noisy(study.resolved, gap) for name, gap in (("best", 9), ("worst", 0))}
    study.analyse({"a": noisy(study.resolved)}, others=others)
    pairs = [(row["backend"], row["other_backend"]) for row in study.table("differences")]
    assert pairs == [("best", "plda"), ("best", "worst"), ("plda", "worst")]
    for table in ("groups", "worst_trials", "identification"):
        assert {row["backend"] for row in study.table(table)} == {"plda"}
    assert "only the chosen systems" in study.table("notes")[0]["note"]


def test_a_datasets_unreadable_columns_are_noted_and_cost_nothing_else(tmp_path):
    study = with_table(Study(tmp_path, all_trials(4)), device="mic")
    (tmp_path / "data.csv").write_text('path,device\none.wav,"open\n')
    study.analyse({"a": noisy(study.resolved)})
    assert "data.csv, line 2: a double quote" in study.table("notes")[0]["note"]
    assert sizes(study, "all") == {"all": (24, 96)}
