"""The forecast and a cluster's requests cover copies, ratios and fusions."""

from pathlib import Path
from types import SimpleNamespace

import pytest
from projects import QUICK, ROOT

from xvecflow.config.resolve import resolve_config
from xvecflow.workflow.plan import Invocation, Plan
from xvecflow.workflow.resources.forecast import disk_items
from xvecflow.workflow.resources.needs import Needs
from xvecflow.workflow.resources.requests import Placement
from xvecflow.workflow.resources.sizes import Sizes

DATASETS = {
    "train": {"synthetic": {"speakers": 50}},
    "long": {"from": "train", "longest": 40},
    "dev": {"synthetic": {"speakers": 30, "first_speaker": 500}},
}


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def plan(plda, **config):
    augment, backends = {"copies": 2, "speeds": [0.9]}, {"plda": plda, "cosine": {}}
    written = QUICK | {"datasets": DATASETS, "augment": augment, "backends": backends} | config
    resolved, _ = resolve_config(written, "my.yaml", ROOT / "config", Path("pin"))
    return Plan(resolved, ROOT / "config/networks", Invocation())


def disk(planned, stage):
    return sum(item.size for item in disk_items(planned, Sizes(planned)) if item.stage == stage)


def needs(planned):
    return Needs(planned, Placement(planned.config.cluster, on_cluster=True))


def test_copies_cost_disk_and_time_by_their_number():
    def cost(**plda):
        planned = plan(plda)
        (store,) = planned.models["default"].copies
        job = needs(planned).extract_xvectors(
            SimpleNamespace(model="default", store=store, shards="1")
        )
        return disk(planned, "xvectors") - disk(
            plan(plda | {"copies": "none", "copies_per_utterance": None}), "xvectors"
        ), job.minutes

    size, minutes = cost(copies="corrupted", copies_per_utterance=1)
    utterances = plan({}).datasets["train"].sources[0].facts.utterances
    assert cost(copies="corrupted") == pytest.approx((2 * size, 2 * minutes))
    assert cost(copies="all") == pytest.approx((5 * size, (2 + 3 / 0.9) * minutes))
    assert cost(copies="corrupted", data="long")[0] == pytest.approx(2 * 40 / utterances * size)


def test_ratios_fusions_and_cohorts_are_counted():
    fusion = {"both": ["default", "default/tdnn6.affine/plda"]}
    bare, calibrated = plan({}, trials={"dev": {"tune_on": False}}), plan({})
    full = plan({"cohort": True}, fusions=fusion)
    assert disk(bare, "scores") < disk(calibrated, "scores") < disk(full, "scores")
    job = SimpleNamespace(model="default", backend="plda", trials="dev", fusion="both")
    assert needs(full).fuse_scores(job) > needs(full).evaluate_scores(job)
    for rule in ("train_backend", "score_trials"):
        assert getattr(needs(full), rule)(job) > getattr(needs(calibrated), rule)(job)
