"""How the Slurm profile follows jobs, and which versions are installed."""

import os
import re
import tomllib
from types import SimpleNamespace

import pytest
import yaml
from packaging.specifiers import SpecifierSet
from projects import ROOT

from xvecflow.workflow.slurm_status import use_squeue_without_accounting

CONDA_NAMES = {"matplotlib": "matplotlib-base", "soundfile": "pysoundfile", "soxr": "soxr-python"}


def test_the_profile_leaves_status_queries_to_the_plugin():
    profile = yaml.safe_load((ROOT / "profiles/slurm/config.yaml").read_text())
    assert not [key for key in profile if "status" in key]


@pytest.mark.parametrize(
    ("storage", "age", "expected", "warned"),
    [
        ("accounting_storage/slurmdbd", 30, ("sacct", 40), False),
        ("accounting_storage/none", 300, ("squeue", 40), False),
        ("(null)", 60, ("squeue", 20), True),
    ],
)
def test_squeue_is_asked_only_without_accounting(
    tmp_path, monkeypatch, caplog, storage, age, expected, warned
):
    shown = f"AccountingStorageType   = {storage}\nMinJobAge               = {age} sec"
    (tmp_path / "scontrol").write_text(f"#!/bin/sh\necho '{shown}'\n")
    (tmp_path / "scontrol").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    settings = SimpleNamespace(status_command="sacct", init_seconds_before_status_checks=40)
    use_squeue_without_accounting(settings)
    assert tuple(vars(settings).values()) == expected
    assert ("wait for ever" in caplog.text) == warned


def ranges(requirements):
    return dict(re.match(r"([\w-]+) *(\S*)", each).groups() for each in requirements)


def declared_ranges():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    return ranges([*project["dependencies"], *extras["onnx"], *extras["transformers"]])


@pytest.mark.parametrize(
    ("package", "version"),
    [
        pytest.param("typer", "0.15.0", id="help fails with click 8.2"),
        pytest.param("typer", "0.17.0", id="help fails without rich's markup"),
        pytest.param("pydantic", "2.11.2", id="the schema fails"),
        pytest.param("onnxscript", "0.5.7", id="torch cannot export"),
        pytest.param("onnx", "1.17.0", id="its parser refuses an omitted input"),
    ],
)
def test_a_version_that_is_known_to_fail_is_not_allowed(package, version):
    assert version not in SpecifierSet(declared_ranges()[package])


@pytest.mark.parametrize("kind", ["cpu", "gpu"])
def test_an_environment_holds_the_dependencies_of_the_jobs(kind):
    declared = declared_ranges()
    # Only the commands import these.
    del declared["snakemake"], declared["typer"], declared["onnxscript"]
    *conda, pip = yaml.safe_load((ROOT / f"envs/{kind}.yaml").read_text())["dependencies"]
    held, names = ranges([*conda, *pip["pip"]]), CONDA_NAMES | {"torch": f"pytorch-{kind}"}
    assert {name: held.get(names.get(name, name)) for name in declared} == declared
