import shutil

import numpy as np
import pytest
import soundfile
from projects import QUICK, Project, all_pairs, voices, voxceleb_list

from xvecflow import System
from xvecflow.audio.loader import AudioLoader
from xvecflow.audio.source import AudioSource
from xvecflow.augment.conditions import Degrader
from xvecflow.config.conditions import Degradation


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("conditions")
    voices(folder / "train", 4)
    (folder / "list.txt").write_text(voxceleb_list(all_pairs(voices(folder / "dev", 3, first=10))))
    (folder / "noises").mkdir()
    hiss = np.random.default_rng(0).uniform(-0.5, 0.5, 8000)
    soundfile.write(folder / "noises" / "hiss.wav", hiss, 16_000)
    config = {
        "datasets": {"train": "train", "dev": "dev"},
        "trials": {"dev": {"list": "list.txt", "conditions": ["noise", "short"]}},
        "conditions": {"noise": "noises", "seconds": 0.75},
        "backends": {"cosine": {}},
    }
    project = Project(folder, QUICK | config)
    project.run()
    return project


def changed(project, **settings):
    return Project(project.folder, project.config | settings)


def test_each_condition_has_rows_and_a_place_in_the_report(finished):
    rows = finished.table("metrics.tsv")
    assert [row["trials"] for row in rows] == ["dev", "dev-noise", "dev-short"]
    assert {(row["count"], row["calibrated_on"]) for row in rows} == {("66", "dev")}
    page = (finished.results / "report.html").read_text()
    assert page.count("calibrated on the same trials, so optimistic") == 2
    section = page.partition('id="conditions"')[2]
    for row in rows:
        assert f">{float(row['eer']):.2f}<" in section.partition("</section>")[0]


@pytest.mark.parametrize("condition", ["noise", "short"])
def test_a_score_is_that_of_a_clean_enrollment_and_a_degraded_file(finished, tmp_path, condition):
    (scores,) = finished.results.glob(f"scores/*/*/*/dev-{condition}.txt")
    enroll, test, score = scores.read_text().splitlines()[7].split()
    clean = AudioLoader(16_000).load(AudioSource(str(finished.folder / "dev" / test))).samples
    settings = {"noise": str(finished.folder / "noises"), "seconds": 0.75}
    asked = Degradation(condition=condition, settings=settings)
    soundfile.write(tmp_path / "noisy.wav", Degrader(asked, 16_000)(test, clean), 16_000, "FLOAT")
    system = System(finished.results / "systems" / "default", min_speech=0)
    answer = system.verify(system.enroll(finished.folder / "dev" / enroll), tmp_path / "noisy.wav")
    assert answer.score == pytest.approx(float(score), abs=1e-3)


def test_a_setting_reruns_only_its_own_condition(finished):
    louder = changed(finished, conditions=finished.config["conditions"] | {"snr": 0})
    once = ["compute_features", "extract_xvectors", "score_trials", "evaluate_scores"]
    tables = ["write_metrics", "analyse_errors", "write_report"]
    assert louder.would_run() == dict.fromkeys(once + tables, 1)


def test_moving_the_sounds_reruns_nothing(finished):
    shutil.copytree(finished.folder / "noises", finished.folder / "moved")
    moved = changed(finished, conditions=finished.config["conditions"] | {"noise": "moved"})
    assert moved.would_run() == {}


def test_a_sound_that_is_trained_on_is_refused_under_any_name(finished):
    (finished.folder / "heard").mkdir()
    shutil.copy(finished.folder / "noises" / "hiss.wav", finished.folder / "heard" / "other.wav")
    project = changed(finished, augment={"noise": "heard", "copies": 1, "kinds": ["noise"]})
    assert "hiss.wav is also in augment.noise" in project.run("-n", succeeds=False)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"conditions": ["noise"]}, "Name the conditions on a trial list"),
        ({"conditions": {"noise": "absent"}}, "Correct `conditions.noise`"),
        ({"trials": {"dev": {"conditions": ["nosie"]}}}, "noise"),
        (
            {"trials": {"dev": {"conditions": "short"}, "dev-short": {"test": "dev"}}},
            "Rename that list",
        ),
    ],
)
def test_mistakes_are_named_by_a_dry_run(finished, settings, message):
    assert message in changed(finished, **settings).run("-n", succeeds=False)
