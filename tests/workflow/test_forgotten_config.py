"""The demo, which runs when no config names any data, stays out of a user's own results."""

import json
import os
from pathlib import Path

import pytest
import yaml
from projects import QUICK, ROOT, forked_snakemake, voices

from xvecflow.config.yaml_files import read_configs
from xvecflow.workflow import paths
from xvecflow.workflow.plan import Invocation
from xvecflow.workflow.run import Run

DEMO = ROOT / "config/demo.yaml"
DEMO_NAMES = yaml.safe_load(DEMO.read_text())["datasets"]
CONFIGS = {
    "my own.yaml": QUICK | {"datasets": {"train": "voices", "dev": "voices"}},
    "other.yaml": QUICK | {"datasets": {"train": "voices", "test": "voices"}},
    "like-demo.yaml": QUICK | {"datasets": dict.fromkeys(DEMO_NAMES, "voices")},
    "settings.yaml": {"train": {"epochs": 2}},
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("xvecflow.workflow.run.RunWarnings.listen", lambda self: None)
    voices(tmp_path / "voices", 2)
    for name, config in CONFIGS.items():
        Path(name).write_text(yaml.safe_dump(config))


def start(*given):
    """Begin a run as Snakemake does, with config files and --config's KEY=VALUE."""
    files = [Path(each) for each in given if "=" not in str(each)]
    written = read_configs(files, [each for each in given if "=" in str(each)])
    Run(written, files, ROOT, Invocation()).start(locally=True, due=[])


def as_release_0_1(*configs):
    """That release recorded no configs, but Snakemake's log of its run names them."""
    record = json.loads(paths.IN_USE.read_text())
    del record["configs"], record["crc32"]
    paths.IN_USE.write_text(json.dumps(record))
    log = Path(".snakemake/log/2026-01-02T030405.678901.snakemake.log")
    log.parent.mkdir(parents=True)
    log.write_text(f"  Config file(s): {list(map(Path, configs))}\n\nExecute 1 jobs...\n")


@pytest.mark.parametrize("is_old", [False, True])
@pytest.mark.parametrize(
    ("first", "then", "advice"),
    [
        (["my own.yaml"], [], "--configfile 'my own.yaml'\n"),
        (["my own.yaml", "settings.yaml"], ["settings.yaml"], "'my own.yaml' settings.yaml\n"),
        (["my own.yaml"], ["train={epochs: 2}"], "--configfile 'my own.yaml'\n"),
        (["like-demo.yaml"], ["settings.yaml"], "--configfile like-demo.yaml\n"),
        (["settings.yaml"], [], "--configfile settings.yaml\n"),
        (["datasets={train: voices, dev: voices}", "preset=demo"], [], "--configfile YOUR.yaml\n"),
    ],
)
def test_the_demo_is_refused_after_another_config(first, then, advice, is_old):
    start(*first)
    if is_old:
        as_release_0_1(*(each for each in first if "=" not in each))
    before = paths.IN_USE.read_bytes(), paths.PIN.read_bytes()
    with pytest.raises(SystemExit, match="so the demo would run") as refusal:
        start(*then)
    assert advice in str(refusal.value)
    assert (paths.IN_USE.read_bytes(), paths.PIN.read_bytes()) == before


def test_the_demo_is_repeated_and_a_config_is_changed_on_purpose():
    start()
    as_release_0_1()
    for given in [
        *([], [], ["train={epochs: 2}"], [], ["settings.yaml"], ["settings.yaml"]),
        *(
            ["my own.yaml"],
            ["other.yaml"],
            ["datasets={train: voices, dev: voices}", "preset=demo"],
        ),
        *([DEMO], []),
    ]:
        start(*given)
        recorded = json.loads(paths.IN_USE.read_text())["configs"]
        assert recorded == [str(each) for each in given if "=" not in str(each)]


def test_results_are_recognised_without_their_record():
    Path("results/data/train").mkdir(parents=True)
    with pytest.raises(SystemExit, match=r"came from another config \(datasets: train\)"):
        start()


@pytest.mark.parametrize(
    ("option", "is_refused"), [("-n", True), ("--delete-all-output", True), ("--unlock", False)]
)
def test_snakemake_is_stopped_unless_it_only_unlocks(tmp_path, option, is_refused):
    start("my own.yaml")
    before = paths.IN_USE.read_bytes()
    arguments = ["-s", ROOT / "Snakefile", "--cores", "1", option]
    status, output = forked_snakemake(arguments, tmp_path, dict(os.environ))
    assert (status != 0) == ("No --configfile was given" in output) == is_refused, output
    assert "Traceback" not in output
    assert paths.IN_USE.read_bytes() == before
