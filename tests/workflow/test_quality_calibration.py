"""A calibration with a floor, quality measures and degraded copies, from config to command."""

import json

import numpy as np
import pytest
import soundfile
from projects import QUICK, Project, all_pairs, voices, voxceleb_list
from scipy.signal import butter, sosfilt

from xvecflow import Gallery, System
from xvecflow.audio.loader import AudioLoader
from xvecflow.audio.source import AudioSource
from xvecflow.augment.conditions import Degrader
from xvecflow.backend.evaluation import read_evaluation
from xvecflow.config.conditions import Degradation
from xvecflow.formats.scores import read_scores
from xvecflow.recognition.calibrating import calibrate_system, list_for_calibration
from xvecflow.system.stage import read_calibration

RATE = 16_000


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("quality")
    voices(folder / "train", 12)
    (folder / "list.txt").write_text(voxceleb_list(all_pairs(voices(folder / "dev", 8, first=20))))
    cosine = {"kind": "cosine", "cohort": True}
    config = {
        "datasets": {"train": "train", "dev": "dev"},
        "trials": {"dev": "list.txt"},
        "calibration": {"floor": True, "quality": True, "conditions": ["noise"], "duration": True},
        "backends": {"one": cosine, "two": cosine | {"whiten": True}},
        "fusions": {"both": ["default/tdnn6.affine/two", "default/tdnn6.affine/one"]},
        "train": QUICK["train"] | {"epochs": 12},
        "conditions": {"snr": 15},
    }
    project = Project(folder, QUICK | config)
    project.run("results/metrics.tsv")
    return project


@pytest.fixture
def system(finished):
    return System(finished.results / "systems" / "default")


def load(finished, name):
    return AudioLoader(RATE).load(AudioSource(str(finished.folder / "dev" / name))).samples


def lines(finished, trials):
    choice = json.loads((finished.results / "systems/default/system.json").read_text())
    folder = finished.results / "scores/default" / choice["layer"] / choice["backend"]
    return [line.split() for line in (folder / f"{trials}.llr").read_text().splitlines()]


@pytest.mark.parametrize("trials", ["dev", "dev-noise"])
def test_every_way_to_ask_gives_the_ratios_of_the_workflow(finished, system, trials, tmp_path):
    degrade = Degrader(Degradation(condition="noise", settings={"snr": 15}), RATE)
    best = sorted(lines(finished, trials), key=lambda line: -float(line[2]))[:40:10]
    for number, (enroll, test, llr) in enumerate(best):
        clean, enrolled = load(finished, test), finished.folder / "dev" / enroll
        soundfile.write(
            path := tmp_path / "test.wav",
            clean if trials == "dev" else degrade(test, clean),
            *(RATE, "FLOAT"),
        )
        gallery = Gallery(tmp_path / f"{number}.db", create=True)
        gallery.enroll(system, "ann", enrolled)
        found = [
            system.verify(enrolled, path).llr,
            system.verify(gallery, path, name="ann").llr,
            system.identify(gallery, path).candidates[0].llr,
            system.identify({"ann": enrolled}, path).candidates[0].llr,
            system.score(system.enroll(enrolled), system.enroll(path), llr=True),
        ]
        assert found == pytest.approx([float(llr)] * 5, abs=0.01)


def test_the_fit_saw_the_noisy_copy_and_uses_every_measure(system):
    measures = read_calibration(system.folder).quality.measures
    assert all(each.shift and each.steepening for each in measures if each.name != "bandwidth")
    assert measures[1].bounds[0] < measures[1].clean_least


def test_audio_outside_the_fit_gets_a_warning_that_names_the_measure(finished, system, caplog):
    enroll, test, _ = lines(finished, "dev")[0]
    good, other = (load(finished, enroll), RATE), load(finished, test)
    muffled = sosfilt(butter(12, 1500, fs=RATE, output="sos"), other).astype(np.float32), RATE
    system.verify(good, (other, RATE))
    system.embed(muffled)
    assert "calibrat" not in caplog.text
    system.verify(good, muffled)
    assert "its bandwidth lies outside the range that the system was calibrated on" in caplog.text
    assert "enroll the better" not in caplog.text
    system.verify(muffled, good)
    assert "its bandwidth is below that of the enrolled audio" in caplog.text
    fresh = System(system.folder)
    fresh.score(fresh.enroll(good), fresh.enroll(muffled), llr=True)
    assert "the voice: its bandwidth lies outside the range" in caplog.text


def test_a_fusion_has_the_measures_of_each_member(finished):
    work = finished.results / "work/evaluations"
    fused = read_evaluation(work / "both/all/fusion/dev-noise.json")
    members = [read_evaluation(work / each / "dev.json").calibration for each in fused.members]
    expected = [*members[0].quality.measures, *members[1].quality.measures[3:]]
    assert [m.bounds for m in fused.calibration.quality.measures] == [m.bounds for m in expected]
    assert expected[4].bounds != expected[6].bounds
    llrs = read_scores(finished.results / "scores/both/all/fusion/dev-noise.txt")
    assert llrs.min() >= fused.calibration.floor


def test_calibrating_again_keeps_the_form_and_takes_the_new_range(finished, system, tmp_path):
    listing = list_for_calibration(finished.folder / "dev", False)
    calibrate_system(system, listing, "mine", tmp_path / "new", True, None)
    old, new = read_calibration(system.folder), read_calibration(tmp_path / "new")
    assert new.floor < 0
    assert new.quality.measures[1].bounds[0] > old.quality.measures[1].bounds[0]


def test_the_floor_reruns_no_scoring_and_without_quality_nothing_is_measured(finished):
    def due(**changes):
        settings = finished.config["calibration"] | changes
        project = Project(finished.folder, finished.config | {"calibration": settings})
        return project.would_run("results/metrics.tsv")

    assert set(due(floor=False)) == {
        *("evaluate_scores", "choose_system", "fuse_scores", "write_metrics")
    }
    assert due(conditions=["noise", "short"])["measure_quality"] == 1
    assert "measure_quality" not in due(conditions=["short"], quality=False)


def test_conditions_without_a_tuning_list_get_a_warning(finished):
    untuned = {"trials": {"dev": {"list": "list.txt", "tune_on": False}}}
    said = Project(finished.folder, finished.config | untuned).run("-n")
    assert "calibration.conditions: has no effect" in said
