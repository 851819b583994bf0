"""The scripts, and what stands for their code in cache keys."""

import ast
import inspect
import re
import runpy
import shutil
import subprocess
import sys
from unittest.mock import Mock

import pytest
from projects import ROOT

from xvecflow.analysis.usage import Timing, read_timing, write_timing
from xvecflow.workflow.plan.revisions import PACKAGE, stage_revisions
from xvecflow.workflow.stages import STAGES, log_pattern


@pytest.mark.parametrize("script", sorted((ROOT / "scripts").glob("*.py")), ids=lambda p: p.stem)
def test_every_script_explains_itself_and_each_argument_of_its_function(
    script, monkeypatch, capsys
):
    monkeypatch.setattr(sys, "argv", [script.name, "--help"])
    with pytest.raises(SystemExit, match="0"):
        runpy.run_path(str(script))
    _, description, options = capsys.readouterr().out.split("\n\n")
    assert description.split() == ast.get_docstring(ast.parse(script.read_text())).split()
    assert "--log" in options

    called = Mock()
    monkeypatch.setattr("xvecflow.workflow.jobs.step.run", called)
    runpy.run_path(str(script))
    (job, _), helps = called.call_args
    assert set(helps) == set(inspect.signature(job).parameters)
    # argparse breaks lines at spaces and after hyphens.
    printed = "".join(options.split())
    assert all(line and "".join(line.split()) in printed for line in helps.values())


def test_following_code_sees_what_a_stage_imports_but_no_comments(tmp_path):
    package = shutil.copytree(PACKAGE, tmp_path / "xvecflow")
    before = stage_revisions(True, ROOT / "scripts", package)
    assert before.keys() == stage_revisions(False, ROOT / "scripts").keys()

    def stages_changed_by(text, module="training/losses.py"):
        with (package / module).open("a") as file:
            file.write(text)
        after = stage_revisions(True, ROOT / "scripts", package)
        return [stage for stage, now in after.items() if now != before[stage]]

    assert stages_changed_by("# a comment\n") == []
    assert stages_changed_by("_LEAST_SQUARED_SINE = 1e-6\n") == ["train_network"]
    before = stage_revisions(True, ROOT / "scripts", package)
    # Files that only a registry names.
    changed = stages_changed_by("NEW = 1\n", "backend/new_kind.py")
    assert ("train_backend" in changed, "train_network" in changed) == (True, False)
    assert "train_network" in stages_changed_by("NEW = 1\n", "models/modules/redimnet.py")


def test_each_stage_has_one_rule_script_and_entry_that_agree():
    text = "".join(path.read_text() for path in (ROOT / "rules").glob("*.smk"))
    scripts = {path.stem for path in (ROOT / "scripts").glob("*.py")}
    assert {stage.script or name for name, stage in STAGES.items()} == scripts
    run_by_rules = set()
    for body in re.findall(r"^rule \w+:\n((?:    .*\n)+)", text, re.M):
        for name in re.findall(r'XVECFLOW_STEP" (\w+)', body):
            run_by_rules.add(name)
            assert f'log:\n        "{log_pattern(name)}",' in body
            assert re.findall(r'needs\("(\w+)"', body) == [name] * bool(STAGES[name].need)
            assert ("localrule: True" in body) != bool(STAGES[name].need), name
            assert (f'network_env("{name}")' in body) == bool(STAGES[name].device_settings)
    assert run_by_rules == scripts


@pytest.mark.parametrize(("job", "status"), [("time.sleep(0.2)", 0), ("1 / 0", 1)])
def test_a_job_records_its_timing_only_if_it_succeeds(tmp_path, job, status):
    log, earlier = tmp_path / "job.log", Timing(999, 99)
    write_timing(log, earlier)
    code = f"import time; from xvecflow.workflow.jobs.step import run; run(lambda: {job})"
    assert subprocess.run([sys.executable, "-c", code, "--log", log]).returncode == status
    timing = read_timing(log)
    if status:
        assert timing is None
    else:
        assert 0.2 <= timing.seconds < earlier.seconds
        assert 0.005 < timing.peak_gb < earlier.peak_gb


def test_the_rule_graph_in_the_docs_has_every_rule():
    text = "".join(path.read_text() for path in (ROOT / "rules").glob("*.smk"))
    blocks = re.findall(r"^rule (\w+):\n((?:    .*\n)+)", text, re.M)
    graph = (ROOT / "docs/architecture.md").read_text().split("```mermaid\n")[1].split("```")[0]
    drawn = set(re.findall(r"\w+", graph)) - {"flowchart", "TB"}
    assert drawn == {rule for rule, body in blocks if "shell:" in body}


@pytest.mark.parametrize("allocate", ["numpy.empty(1 << 50)", "torch.empty(1 << 50)"])
def test_running_out_of_memory_is_a_short_error(allocate):
    code = (
        f"import numpy, torch; from xvecflow.workflow.jobs.step import run; run(lambda: {allocate})"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 1)
    assert "train.batch_size" in done.stderr
