"""Every YAML example in the manual is a config that xvecflow accepts."""

import re

import pytest
import yaml
from projects import ROOT

from xvecflow.config import resolve

PAGES = [ROOT / "README.md", ROOT / "config/README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def examples(page):
    blocks = map(yaml.safe_load, re.findall(r"^```yaml\n(.*?)^```", page.read_text(), re.M | re.S))
    # One with an executor is a Snakemake profile.
    return [block for block in blocks if "executor" not in block]


def each_example(pages):
    cases = [
        pytest.param(config, id=f"{page.relative_to(ROOT)}:{number}")
        for page in pages
        for number, config in enumerate(examples(page), 1)
    ]
    assert cases
    return pytest.mark.parametrize("config", cases)


def check(config, folder):
    config = {"preset": "small"} | config
    return resolve.resolve_config(config, "example", ROOT / "config", folder / "pinned.yaml")


@each_example(page for page in PAGES if page.parent.name == "how-to")
def test_an_example_of_a_task_page_is_a_complete_config(config, tmp_path):
    # Without datasets, the demo's would stand in for them.
    assert "datasets" in config
    check(config, tmp_path)


@each_example(page for page in PAGES if page.parent.name != "how-to")
def test_an_example_of_the_reference_has_valid_keys_and_values(config, tmp_path, monkeypatch):
    # These are fragments, so the datasets, corpora and models that they name need not exist.
    monkeypatch.setattr(resolve, "check_references", lambda *_: None)
    monkeypatch.setattr(resolve, "expand_corpora", lambda values, _: values)
    for model in config.get("models", {}).values():
        if "init" in model:
            model["init"] = "hf://owner/name"
    check(config, tmp_path)
