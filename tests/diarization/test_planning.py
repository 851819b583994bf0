"""What is foretold of diarization's disk, and asked of a cluster for it."""

from pathlib import Path
from types import SimpleNamespace

import pytest
from diarization.segmenters import loudness_onnx
from projects import ROOT

from xvecflow.config.resolve import resolve_config
from xvecflow.workflow.plan import Invocation, Plan
from xvecflow.workflow.resources.forecast import disk_items
from xvecflow.workflow.resources.requests import Placement, requests
from xvecflow.workflow.resources.sizes import Sizes

SIDES = {"enroll": "people", "test": "talks"}


def plan_of(turn_seconds, test=None, **diarization):
    """Ten conversations of 2 voices who take 15 turns each."""
    voices = {"speakers": 2, "first_speaker": 90}
    talks = voices | {"conversations": 10, "utterances": 15, "seconds": turn_seconds}
    config = {
        "preset": "demo",
        "datasets": {
            "train": {"synthetic": {}},
            "people": {"synthetic": voices},
            "talks": {"synthetic": talks, "diarize": True},
        },
        "trials": {"dev": SIDES | {"diarize": "test"}} | ({"test": test} if test else {}),
        "diarization": {"tune_on": "talks", **diarization},
    }
    resolved, _ = resolve_config(config, "my.yaml", ROOT / "config", Path("pin"), on_cluster=True)
    return Plan(resolved, ROOT / "config/networks", Invocation(on_cluster=True))


def request(plan, rule, resource, **options):
    (store,) = plan.diarization.stores("default")
    names = {"model": "default", "backend": "plda", "trials": "dev", "dataset": "talks"}
    wildcards = SimpleNamespace(store=store.name, source=store.source.key, shards="2", **names)
    return requests(plan, Placement(plan.config.cluster, True), rule)[resource](
        wildcards, **options
    )


def test_long_recordings_get_memory_for_their_scores_and_disk_for_their_windows(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    short, four_hours = plan_of(1), plan_of(480)
    for rule in ("diarize_shard", "write_rttm", "tune_rttm"):
        few, many = (request(plan, rule, "mem_mb", attempt=1) for plan in (short, four_hours))
        assert 4 * 19_200**2 / 1e6 < many - few < 5000
    for rule in ("list_recordings", "score_diarized", "tune_stop"):
        assert 15 <= request(four_hours, rule, "runtime", attempt=1) < 30
    assert [request(short, rule, "gpu") for rule in ("diarize_shard", "write_rttm")] == [1, 0]
    (item,) = (x for x in disk_items(four_hours, Sizes(four_hours)) if x.stage == "diarization")
    assert item.size == pytest.approx(10 * 19_200 * 64 * 4, rel=0.2)


def test_segmenting_asks_for_time_and_disk_by_the_length_of_the_audio(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("model.onnx").write_bytes(loudness_onnx())
    short, long = (plan_of(seconds, segmentation="model.onnx") for seconds in (1, 480))
    few, many = (request(plan, "segment_shard", "runtime", attempt=1) for plan in (short, long))
    assert many - few == pytest.approx(40 * 60 / 2 / 10, rel=0.2)
    assert request(short, "segment_shard", "gpu") == 0
    *_, item = (x for x in disk_items(long, Sizes(long)) if x.stage == "diarization")
    assert item.size == pytest.approx(40 * 720 * 3 * 589, rel=0.2)


@pytest.mark.parametrize(
    ("way", "warnings"),
    [
        ({"diarize": "test"}, 0),
        ({}, 1),
        ({"diarize": "enroll"}, 1),
        ({"diarize": "test", "stop": "threshold"}, 1),
    ],
)
def test_calibrating_on_scores_of_another_kind_warns(tmp_path, monkeypatch, way, warnings):
    monkeypatch.chdir(tmp_path)
    assert len(plan_of(1, SIDES | way).diarization.warnings) == warnings


@pytest.mark.parametrize(
    ("change", "reruns"),
    [
        ({"window": 2}, [True, True]),
        ({"share_frames": False}, [True, True]),
        ({"max_speakers": 3}, [True, False]),
        ({"max_pause": 0}, [False, True]),
    ],
)
def test_a_setting_is_in_the_keys_of_the_jobs_that_use_it(tmp_path, monkeypatch, change, reruns):
    def keys(diarization):
        (store,) = diarization.stores("default")
        return diarization.shard_flags("default", store), diarization.system_flags("default")

    monkeypatch.chdir(tmp_path)
    before, after = (keys(plan_of(1, **each).diarization) for each in ({}, change))
    assert [a != b for a, b in zip(before, after, strict=True)] == reruns
