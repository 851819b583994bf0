"""The default config, and the README's first config on a user's own folder."""

import os

from projects import QUICK, Project, voices

from xvecflow.corpus.trials.lists import read_trials
from xvecflow.formats.scores import read_scores
from xvecflow.metrics.detection import equal_error_rate

# Python loads this as it starts, so a job that is forked leaves no line.
NOTE_COLD_STARTS = """
import os, sys

if "--log" in sys.orig_argv:
    with open(os.environ["COLD_STARTS"], "a") as file:
        print(sys.orig_argv[sys.orig_argv.index("--log") + 1], file=file)
"""


def cold_starts(project, probe, *targets, **variables):
    """Run the workflow. Return its output, and the logs of the jobs that started a new Python."""
    (probe / "logs").touch()
    (probe / "sitecustomize.py").write_text(NOTE_COLD_STARTS)
    path = os.pathsep.join(filter(None, [str(probe), os.getenv("PYTHONPATH")]))
    variables |= {"PYTHONPATH": path, "COLD_STARTS": str(probe / "logs")}
    output = project.run(*targets, cold=True, env=variables)
    return output, {project.folder / log for log in (probe / "logs").read_text().splitlines()}


def run_cold(project, probe):
    """Start every job plainly, as a cluster does: a fork cannot show a missing import."""
    output, started = cold_starts(project, probe, XVECFLOW_JOB_SERVER="off")
    logs = {log for log in project.results.glob("logs/**/*.log") if log.parent.name != "open_gate"}
    assert started == logs
    return output


def test_training_clearly_beats_an_untrained_network(tmp_path, tmp_path_factory):
    project = Project(tmp_path, {"models": {"trained": {}}, "shards": 1})
    output = run_cold(project, tmp_path_factory.mktemp("probe"))
    rows = project.table("metrics.tsv")
    eer = {(row["trials"], row["backend"]): float(row["eer"]) for row in rows}
    assert {row["synthetic"] for row in rows} == {"yes"}
    assert "Synthetic voices" in output.partition("Report: ")[0][-400:]
    assert "synthetic" in (project.results / "report.html").read_text().lower()
    assert float(project.table("diarization.tsv")[0]["der"]) < 30
    assert project.would_run() == {}

    project.config["models"]["untrained"] = {"train": {"epochs": 0}}
    files = {b: f"results/scores/untrained/tdnn6.affine/{b}/test.txt" for b in ("cosine", "plda")}
    project.run(*files.values())
    labels = read_trials(project.results / "trials/test.txt").labels
    for backend, file in files.items():
        untrained = 100 * equal_error_rate(read_scores(tmp_path / file), labels)
        assert 0 < eer["test", backend] < untrained / 2
        assert eer["talks", backend] < 0.7 * eer["talks-undiarized", backend]


def test_a_single_folder_is_split_by_speaker_and_gets_lists_with_every_nontarget(
    tmp_path, tmp_path_factory
):
    ids = voices(tmp_path / "corpus", 10)
    project = Project(tmp_path, QUICK | {"datasets": {"all": "corpus"}, "backends": {"plda": {}}})
    _, not_forked = cold_starts(project, tmp_path_factory.mktemp("probe"), "results/metrics.tsv")
    assert not_forked == set()
    parts = [project.table(f"data/{part}/utterances.tsv") for part in ("train", "dev", "test")]
    assert sorted(row["utterance"] for rows in parts for row in rows) == ids
    assert sum(len({row["speaker"] for row in rows}) for rows in parts) == 10
    rows = project.table("metrics.tsv")
    assert [row["trials"] for row in rows] == ["dev", "test"]
    for row, part in zip(rows, parts[1:], strict=True):
        others = sum(a["speaker"] < b["speaker"] for a in part for b in part)
        assert int(row["count"]) - int(row["targets"]) == others
    for line in (project.results / "trials/test.txt").read_text().splitlines():
        label, enroll, test = (cell.split("/") for cell in line.split())
        assert (enroll[0] == test[0]) == (label == ["1"])
        assert enroll[:2] != test[:2]
