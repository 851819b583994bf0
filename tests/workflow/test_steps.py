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

from xvecflow.workflow.plan.revisions import PACKAGE, REVISIONS, stage_revisions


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
    before = stage_revisions(True, package)
    assert before.keys() == REVISIONS.keys()

    def stages_changed_by(text):
        with (package / "training" / "losses.py").open("a") as file:
            file.write(text)
        return [
            stage for stage, now in stage_revisions(True, package).items() if now != before[stage]
        ]

    assert stages_changed_by("# a comment\n") == []
    assert stages_changed_by("_LEAST_SQUARED_SINE = 1e-6\n") == ["train"]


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
