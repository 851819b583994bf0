"""Which lists a calibration's settings reach, and what is said when they reach none."""

from pathlib import Path

import pytest
from projects import ROOT

from xvecflow import InputError
from xvecflow.analysis.tables import METRICS_COLUMNS
from xvecflow.config.resolve import resolve_config
from xvecflow.workflow.plan import Invocation, Plan
from xvecflow.workflow.summary import closing_lines

VOICES = {"speakers": 3, "first_speaker": 90}
DATASETS = {
    "train": {"synthetic": {}},
    "people": {"synthetic": VOICES},
    "talks": {"synthetic": VOICES | {"conversations": 2}, "diarize": True},
}
PLAIN = {"enroll": "people", "test": "people"}
DIARIZED = {"enroll": "people", "test": "talks", "diarize": "test"}


@pytest.fixture
def plan(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def make(trials, **calibration):
        given = {
            "preset": "demo",
            "datasets": DATASETS,
            "trials": trials,
            "calibration": calibration,
        }
        config, _ = resolve_config(given, "my.yaml", ROOT / "config", Path("pin"))
        return Plan(config, ROOT / "config/networks", Invocation())

    return make


def test_quality_on_a_diarized_tuning_list_measures_nothing_and_says_so(plan):
    planned = plan({"dev": DIARIZED, "test": PLAIN}, quality=True)
    assert not planned.measurements
    assert any(each.startswith("calibration.quality: has no effect") for each in planned.warnings)
    tuning = plan({"dev": PLAIN, "test": DIARIZED}, quality=True, conditions="short").tuning
    assert (tuning.measured, tuning.warnings) == ({"dev", "dev-short"}, [])


def test_a_clash_of_names_is_blamed_on_the_key_that_asked_for_the_copy(plan):
    with pytest.raises(InputError, match=r"^calibration\.conditions: .* 'dev-short'"):
        plan({"dev": PLAIN, "dev-short": PLAIN}, conditions="short")
    with pytest.raises(InputError, match=r"^trials\.dev\.conditions: .* 'dev-short'"):
        plan({"dev": PLAIN | {"conditions": "short"}, "dev-short": PLAIN})


def test_the_copies_in_the_fit_are_called_optimistic_too(plan, tmp_path):
    planned = plan({"dev": PLAIN, "test": PLAIN | {"conditions": "short"}}, conditions="short")
    blank = dict.fromkeys(METRICS_COLUMNS, "") | {"unscored": "0", "calibrated_on": "dev"}
    rows = [METRICS_COLUMNS, *((blank | {"trials": name}).values() for name in planned.trials)]
    (metrics := tmp_path / "metrics.tsv").write_text("".join("\t".join(r) + "\n" for r in rows))
    lines = closing_lines(metrics, [], tmp_path, [], planned.tuning.fitted_on)
    assert any("was fitted on dev, dev-short, so" in line for line in lines)
