import numpy as np
from analysis.studies import all_trials
from report.test_findings import page_of
from report.test_page import Page, Results

from xvecflow.backend.evaluation import write_evaluation
from xvecflow.backend.evaluation_stage import measure
from xvecflow.formats.scores import write_scores
from xvecflow.report.stage import write_report


def test_thresholds_are_set_on_dev_and_judged_on_every_list(tmp_path):
    results, resolved, trials, files = Results(tmp_path), all_trials(4), [], []
    results.model("m")
    # Dev's 96 non-targets score 1 to 96, and its 24 targets 81 to 104.
    dev = np.empty(120)
    dev[~resolved.labels], dev[resolved.labels] = np.arange(1, 97), np.arange(81, 105)
    for name, scores in (("dev", dev), ("test", dev + 3)):
        trials.append(tmp_path / f"{name}.safetensors")
        resolved.save(trials[-1])
        files.append(tmp_path / "m/six/plda" / f"{name}.txt")
        sides = resolved.enroll.name_per_trial(), resolved.test.name_per_trial()
        write_scores(files[-1], *sides, scores)
        results.evaluations.append(tmp_path / f"{name}.json")
        evaluation = measure(("m", "six", "plda"), name, resolved, scores, None)
        write_evaluation(results.evaluations[-1], evaluation)
    write_report(*results.arguments(), trials=trials, scores=files)
    text = Page((tmp_path / "report.html").read_bytes())["thresholds"]
    assert (
        "10% rough 88.001 dev 8.333 8 of 96 33.3 8 of 24 test 11.458 11 of 96 20.8 5 of 24" in text
    )
    assert " 1%" not in text


def test_there_are_none_without_a_dev_list(tmp_path):
    resolved = all_trials(4)
    page = page_of(tmp_path, resolved, {"m": np.arange(120.0)})
    assert b"thresholds" not in page.content
