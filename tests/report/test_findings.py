"""The sections that show the analysis, and that of time and disk."""

import re

import numpy as np
from analysis.studies import Study, all_trials
from report.test_page import Page

from xvecflow.analysis.usage import Timing, Usage, read_usage, write_timing
from xvecflow.backend.evaluation import read_evaluation
from xvecflow.formats.scores import UNSCORED
from xvecflow.formats.tsv import read_tsv
from xvecflow.report.stage import write_report


def page_of(folder, resolved, scores, metadata=None, **options):
    """`scores` holds those of each model."""
    study = Study(folder, resolved)
    study.analyse(scores, metadata)
    options |= {"trials": [folder / "test.safetensors"], "analysis": folder / "analysis"}
    files = list(folder.glob("scores/*/*/*/test.txt"))
    write_report(*study.results.arguments(), scores=files, **options)
    return Page((folder / "report.html").read_bytes())


def test_a_steady_gap_is_clear_though_the_intervals_overlap(tmp_path):
    resolved, random = all_trials(16, each=6), np.random.default_rng(0)
    ease = random.uniform(0, 4, 16)[resolved.enroll.of_trial // 6]
    best = random.normal(size=len(ease)) + ease * resolved.labels
    scores = {"best": best, "twin": best + 1e-9, "worse": best - 0.5 * resolved.labels}
    page = page_of(tmp_path, resolved, scores)
    high = read_evaluation(tmp_path / "best-plda.json").rates.eer_interval[1]
    assert read_evaluation(tmp_path / "worse-plda.json").rates.eer_interval[0] < high
    assert "share the lowest EER. The gap is within the noise" in page["comparison"]
    assert "It clearly beats 1 of the 2 others." in page["comparison"]
    assert page["comparison"].partition("worse")[2].split()[7] == "yes"
    pairs = page["comparison"].partition("Every pair of the 3 systems.")[2]
    assert "best (six · plda) twin (six · plda) 0.00 0.00 to 0.00 no" in pairs
    assert pairs.partition("twin (six · plda) worse (six · plda)")[2].split()[4] == "yes"


def test_the_groups_and_identification_are_shown_as_the_tables_have_them(tmp_path):
    resolved, random = all_trials(12, prefix="<i>"), np.random.default_rng(0)
    scores = {"a": random.normal(size=len(resolved.labels)) + 2 * resolved.labels}
    rows = [f"<i>{n},<b>{n % 2},x" for n in range(12)]
    page = page_of(tmp_path, resolved, scores, "\n".join(["speaker,<u>,<s>", *rows]))

    def shown(row, column, decimals=2):
        value, low, high = (float(row[column + end]) for end in ("", "_low", "_high"))
        return f"{value:.{decimals}f}", f"{low:.{decimals}f} to {high:.{decimals}f}"

    row = next(r for r in read_tsv(tmp_path / "analysis/groups.tsv") if r["group"] == "<b>1")
    misses = f" ({row['misses']} of 36) ".join(shown(row, "miss_rate"))
    assert f"<b>1 6 {' '.join(shown(row, 'eer'))} {misses}" in page["groups"]
    assert "By <u> <b>0" in page["groups"]
    assert "Not grouped by '<s>': all trials would be in one group." in page["groups"]
    (row,) = read_tsv(tmp_path / "analysis/identification.tsv")
    assert "12 enrolled speakers · 24 probes" in page["identification"]
    assert f"a (six · plda) {' '.join(shown(row, 'rank1', 1))}" in page["identification"]
    assert not {"i", "u", "s"} & {tag for tag, _ in page.elements}


def test_the_worst_trials_and_speakers_are_named_as_text(tmp_path):
    resolved = all_trials(3, each=2, prefix="<b>")
    # The trials run 0-1, 0-2, ... 0-5, 1-2, ...; the targets are 0-1, 2-3 and 4-5.
    scores = np.where(resolved.labels, 1.0, -1.0)
    scores[[0, 1, 2, 3, 5]] = -3, 5, 4, 3, 2
    scores[4] = UNSCORED
    imported = {"imported": ["a"], "sources": ["a=exp/<x>=1"]}
    page = page_of(tmp_path, resolved, {"a": scores, "b": -scores.clip(-9)}, **imported)
    assert "<b>0/0 /audio/<b>0/0 <b>1/0 /audio/<b>1/0 5.000" in page["mistakes"]
    mistakes = re.sub(r" /audio/\S+", "", page["mistakes"])
    assert "accepting scores from 1.000" in mistakes
    assert "Score <b>0/0 <b>1/0 5.000 <b>0/0 <b>1/1 4.000" in mistakes
    assert "Score <b>0/0 <b>0/1 -3.000 <b>1/0" in mistakes
    assert "<b>0 1 of 1 4 of 8 <b>1 (3) 4 in <b>0/0 <b>1 0 of 1 3 of 8 <b>0 (3)" in mistakes
    assert "too few labelled speakers" in page["comparison"]
    assert page["models"].count("imported from exp/<x>=1, not trained here") == 1
    assert page["models"].count("no training history") == 1


def test_usage_counts_the_jobs_and_files_that_it_is_given(tmp_path):
    (folder := tmp_path / "a[1]").mkdir()
    timings = {"1-of-4": (1.5, 0.25), "2-of-4": (2, 0.5), "1-of-1": (99, 9)}
    for name in (*timings, "3-of-4", "4-of-4"):
        (folder / f"{name}.log").write_text("INFO done in 77.0 s, with at most 7.00 GB\n")
    for name, timing in timings.items():
        write_timing(folder / f"{name}.log", Timing(*timing))
    (folder / "4-of-4.timing.json").write_text('{"format": "xvecflow-job-timing", "version": 1}')
    (tmp_path / "kept" / "deep").mkdir(parents=True)
    (tmp_path / "kept" / "deep" / "file").write_bytes(bytes(700))
    stored = [f"features={tmp_path / 'kept'}", f"egs={tmp_path / 'gone'}"]
    usage = read_usage([f"features={folder}/*-of-4.log"], stored)
    assert usage == {"features": Usage(jobs=4, untimed=2, seconds=3.5, peak_gb=0.5, size=700)}


def test_the_page_says_which_jobs_have_no_timing(tmp_path):
    logs = [("features", "old"), ("training", "new"), ("scoring", "old"), ("scoring", "new")]
    for name in ("old", "new"):
        (tmp_path / f"{name}.log").touch()
    write_timing(tmp_path / "new.log", Timing(30, 2))
    resolved = all_trials(3, each=2)
    entries = [f"{heading}={tmp_path / name}.log" for heading, name in logs]
    page = page_of(tmp_path, resolved, {"a": np.where(resolved.labels, 1.0, -1.0)}, logs=entries)
    usage = " ".join(page["usage"].split())
    assert "features 1 not recorded 0.0 kB training 1 30.0 s 2.00 GB" in usage
    assert "scoring 2 at least 30.0 s at least 2.00 GB" in usage
    assert "total 4 at least 60.0 s" in usage
    assert "not known for 2 of the 4 jobs" in usage
