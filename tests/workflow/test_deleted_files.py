"""A run that ends well leaves every result in place and up to date, whatever was deleted."""

import os
import shutil
from contextlib import contextmanager
from string import Formatter

import numpy as np
import pytest
import soundfile
from diarization.segmenters import loudness_onnx
from projects import QUICK, Project, jobs_in, voices

from xvecflow.workflow import paths
from xvecflow.workflow.stages import STAGES

# The rule that makes each result again. A path stands for the first file that matches it.
RESULTS = {
    "data/*/utterances.tsv": "summarise_data",
    "data/*/skipped.tsv": "summarise_data",
    "trials/dev.txt": "make_trials",
    "trials/talks.txt": "make_conversation_trials",
    "models/*/weights.safetensors": "publish_model",
    "models/*/history.tsv": "publish_model",
    "models/*/checksums.sha256": "publish_model",
    "xvectors/*/*/*/xvector.ark": "write_xvectors",
    "xvectors/*/*/*/extract.config": "write_xvectors",
    "scores/default/*/*/dev.txt": "score_trials",
    "scores/default/*/*/talks.txt": "score_diarized",
    "scores/default/*/*/dev.llr": "evaluate_scores",
    "scores/*/all/fusion/dev.txt": "fuse_scores",
    "systems/*": "choose_system",
    "systems/*/system.json": "choose_system",
    "systems/*/segmentation.onnx": "choose_system",
    "diarization/*/talks/both.rttm": "write_rttm",
    "diarization/*/talks/recordings.tsv": "write_rttm",
    "diarization.tsv": "write_der_table",
    "metrics.tsv": "write_metrics",
    "analysis/groups.tsv": "analyse_errors",
    "report.html": "write_report",
}
KEPT_FOR_USERS = {each.partition("/")[0] for each in RESULTS}
INTERMEDIATES = {
    pattern
    for stage in STAGES.values()
    for pattern in stage.outputs
    if pattern.split("/")[1] not in KEPT_FOR_USERS
}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("deleted")
    voices(folder / "train", 4)
    voices(folder / "noise", 1, 900)
    people = voices(folder / "dev", 4, 100)
    speakers = [each.split("/")[0] for each in (people[0], people[-1])]
    spoken = [np.resize(soundfile.read(folder / "dev" / people[n])[0], 48000) for n in (0, -1)]
    (folder / "talks").mkdir()
    soundfile.write(folder / "talks/both.wav", np.concatenate(spoken), 16000)
    line = "SPEAKER both 1 {} 3 <NA> <NA> {} <NA> <NA>\n".format
    (folder / "talks/reference.rttm").write_text(line(0, speakers[0]) + line(3, speakers[1]))
    (folder / "model.onnx").write_bytes(loudness_onnx())
    talks = {"enroll": "dev", "test": "talks", "diarize": "test"}
    config = {
        "datasets": {
            "train": "train",
            "dev": "dev",
            "talks": {"path": "talks", "diarize": True, "speech": "talks/reference.rttm"},
        },
        "trials": {"dev": {}, "talks": talks | {"tune_on": "talks", "stop": "threshold"}},
        "augment": {"noise": "noise", "speeds": []},
        "egs": {"min_frames": 40, "max_frames": 40, "packed": True},
        "backends": {"cosine": {}, "plda": {}},
        "fusions": {"both": ["default/tdnn6.affine/cosine", "default/tdnn6.affine/plda"]},
        "diarization": {"segmentation": "model.onnx", "tune_on": "talks"},
    }
    project = Project(folder, QUICK | config)
    project.run()
    return project


def matching(project, pattern):
    wild = "".join(text + "*" * bool(field) for text, field, *_ in Formatter().parse(pattern))
    return sorted(project.folder.glob(wild))


@contextmanager
def without(files, attic):
    """Take files away, and put them back with their times and those of their folders."""
    times = {file.parent: file.parent.stat().st_mtime_ns for file in files}
    for number, file in enumerate(files):
        file.rename(attic / str(number))
    try:
        yield
    finally:
        for number, file in enumerate(files):
            (attic / str(number)).rename(file)
        for folder, time in times.items():
            os.utime(folder, ns=(time, time))


def test_the_table_has_every_stage_that_makes_a_result():
    makers = {
        stage.script or name
        for name, stage in STAGES.items()
        if any(pattern.split("/")[1] in KEPT_FOR_USERS for pattern in stage.outputs)
    }
    assert makers == set(RESULTS.values())


@pytest.mark.parametrize("result", RESULTS)
def test_a_deleted_result_is_made_again_without_training(finished, tmp_path, result):
    with without([matching(finished, f"results/{result}")[0]], tmp_path):
        due = finished.would_run()
    assert RESULTS[result] in due
    assert due.keys().isdisjoint(["compute_features", "train_network"])


def test_deleting_every_intermediate_but_the_training_reruns_nothing(finished, tmp_path):
    patterns = INTERMEDIATES - {paths.folder_of(paths.TRAINED)}
    files = {file for pattern in patterns for file in matching(finished, pattern)}
    assert {file.relative_to(finished.results).parts[0] for file in files} >= {"features", "egs"}
    # A pattern of egs also matches the folder of the packed ones.
    with without([file for file in files if files.isdisjoint(file.parents)], tmp_path):
        assert finished.would_run() == {}


def test_a_deleted_training_is_repeated_with_all_that_follows(finished, tmp_path):
    with without(matching(finished, paths.folder_of(paths.TRAINED)), tmp_path):
        assert {"train_network", "choose_system", "write_report"} <= finished.would_run().keys()


def test_a_named_target_completes_only_its_own_results(finished, tmp_path):
    gone = ("results/models/*/history.tsv", "results/systems/*/system.json")
    with without([matching(finished, each)[0] for each in gone], tmp_path):
        assert finished.would_run("train") == {"publish_model": 1, "train": 1}


def test_the_outputs_of_failed_jobs_are_made_again(finished, tmp_path):
    """Snakemake deletes such an output and its record, which is all that showed a change."""
    records = finished.folder / ".snakemake"
    shutil.copytree(records, tmp_path / "records")
    made_by = {
        "check_data": paths.CHECKED,
        "extract_xvectors": paths.XVECTOR_SHARD,
        "train_backend": paths.BACKEND,
        "tune_rttm": paths.RTTM_THRESHOLD,
    }
    files = {rule: matching(finished, pattern)[0] for rule, pattern in made_by.items()}
    try:
        finished.run(
            "--cleanup-metadata", *(f.relative_to(finished.folder) for f in files.values())
        )
        for rule, file in files.items():
            with without([file], tmp_path):
                assert {rule, "write_report"} <= finished.would_run().keys()
    finally:
        shutil.rmtree(records)
        (tmp_path / "records").rename(records)


def test_damage_is_named_and_deleting_what_is_named_restores_every_result(finished):
    def listing():
        files = (file for each in KEPT_FOR_USERS for file in finished.results.glob(f"{each}/**/*"))
        return {file.relative_to(finished.results) for file in files}

    before, made = listing(), (finished.results / "trials/dev.txt").read_text()
    (trained,) = finished.results.glob("trained/*/model/weights.safetensors")
    trained_at = trained.stat().st_mtime_ns
    shards = matching(finished, "results/features/*float32*/*.feats")
    for shard in shards:
        os.truncate(shard, 5000)
    assert ".feats: is truncated or damaged" in finished.run("-k", succeeds=False)
    assert not (finished.results / "trials/dev.txt").exists()
    for shard in shards:
        shard.unlink()
    assert "make_trials" in jobs_in(finished.run())
    assert (listing(), (finished.results / "trials/dev.txt").read_text()) == (before, made)
    assert trained.stat().st_mtime_ns == trained_at
    assert finished.would_run() == {}
