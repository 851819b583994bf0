"""What is foretold of diarization's disk, and asked of a cluster for it."""

from pathlib import Path
from types import SimpleNamespace

import pytest
from projects import ROOT

from xvecflow.config.resolve import resolve_config
from xvecflow.workflow.disk import disk_items
from xvecflow.workflow.placement import Placement
from xvecflow.workflow.plan import Plan
from xvecflow.workflow.requests import requests
from xvecflow.workflow.sizes import Sizes
from xvecflow.workflow.surveyor import Invocation


def plan_of(turn_seconds):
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
        "trials": {"dev": {"enroll": "people", "test": "talks", "diarize": "test"}},
        "diarization": {"tune_on": "talks"},
    }
    resolved, _ = resolve_config(config, "my.yaml", ROOT / "config", Path("pin"), on_cluster=True)
    return Plan(resolved, ROOT / "config/networks", Invocation(on_cluster=True))


def request(plan, rule, resource, **options):
    (store,) = plan.diarization.stores("default")
    names = {"model": "default", "backend": "plda", "trials": "dev", "dataset": "talks"}
    wildcards = SimpleNamespace(store=store.name, shards="2", **names)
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
