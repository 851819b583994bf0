"""What the plan makes of a reference that is a folder, and of the DER's definition."""

from pathlib import Path

import pytest
from projects import QUICK, ROOT, voices

from xvecflow.config.resolve import resolve_config
from xvecflow.formats.rttm import Turn, format_rttm
from xvecflow.workflow.plan import Invocation, Plan


@pytest.fixture(autouse=True)
def _inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    voices(tmp_path / "talks", 2)
    Path("rttm").mkdir()
    annotate("a", "ann")


def annotate(recording, speaker):
    Path(f"rttm/{recording}.rttm").write_text(format_rttm(recording, [Turn(0, 1, speaker)]))


def planned(**settings):
    talks = {"path": "talks", "diarize": {"reference": "rttm"} | settings}
    config = QUICK | {"datasets": {"train": "talks", "talks": talks}, "trials": {}}
    resolved, _ = resolve_config(config, "my.yaml", ROOT / "config", Path("pin"))
    return Plan(resolved, ROOT / "config/networks", Invocation()).diarization.datasets["talks"]


def test_a_folder_has_the_key_of_the_same_lines_in_one_file_and_every_edit_changes_it():
    keys = [planned().key]
    assert planned(reference="rttm/a.rttm").key == keys[0]
    for recording, speaker in (("a", "bob"), ("b", "ann")):
        annotate(recording, speaker)
        keys.append(planned().key)
    for uem, end in (("rttm.uem", 8), ("rttm/a.uem", 9)):
        Path(uem).write_text(f"a 1 0 {end}\n")
        keys.append(planned().key)
    assert len(set(map(str, keys))) == 5


def test_only_another_definition_changes_the_scoring_jobs():
    assert planned(definition="pyannote").scoring_flags() == ["--settings={}"]
    assert planned(definition="md-eval").scoring_flags() == ['--settings={"definition": "md-eval"}']
