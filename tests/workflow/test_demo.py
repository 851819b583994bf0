"""The default config, and the README's first config on a user's own folder."""

import pytest
from projects import QUICK, Project, voices


@pytest.mark.xdist_group("demo")
def test_training_clearly_beats_an_untrained_network(tmp_path):
    models = {"trained": {}, "untrained": {"train": {"epochs": 0}}}
    project = Project(tmp_path, {"models": models, "shards": 1})
    output = project.run()
    rows = [row for row in project.table("metrics.tsv") if row["trials"] == "test"]
    eer = {(row["model"], row["backend"]): float(row["eer"]) for row in rows}
    for backend in ("cosine", "plda"):
        assert 0 < eer["trained", backend] < eer["untrained", backend] / 2
    assert {row["synthetic"] for row in rows} == {"yes"}
    assert "Synthetic voices" in output[-400:]
    assert "synthetic" in (project.results / "report.html").read_text().lower()
    assert project.would_run() == {}


def test_a_single_folder_is_split_by_speaker_and_gets_balanced_lists(tmp_path):
    ids = voices(tmp_path / "corpus", 10)
    project = Project(tmp_path, QUICK | {"datasets": {"all": "corpus"}, "backends": {"plda": {}}})
    project.run("results/metrics.tsv")
    parts = [project.table(f"data/{part}/utterances.tsv") for part in ("train", "dev", "test")]
    assert sorted(row["utterance"] for rows in parts for row in rows) == ids
    assert sum(len({row["speaker"] for row in rows}) for rows in parts) == 10
    rows = project.table("metrics.tsv")
    assert [row["trials"] for row in rows] == ["dev", "test"]
    assert all(int(row["count"]) == 2 * int(row["targets"]) for row in rows)
    for line in (project.results / "trials/test.txt").read_text().splitlines():
        label, enroll, test = (cell.split("/") for cell in line.split())
        assert (enroll[0] == test[0]) == (label == ["1"])
        assert enroll[:2] != test[:2]
