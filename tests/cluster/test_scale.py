"""Planning the reference job, from a table that stands for its audio."""

import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from projects import QUICK, ROOT, Project, voices

from xvecflow.config.resolve import resolve_config
from xvecflow.errors import InputError
from xvecflow.workflow.plan import Invocation, Plan, datasets, sources
from xvecflow.workflow.resources.forecast import check_disk_space, disk_items, forecast
from xvecflow.workflow.resources.requests import Placement, cluster_warnings, requests
from xvecflow.workflow.resources.sizes import Sizes
from xvecflow.workflow.run import Run

# A thousandth of the reference job's utterances, each a thousand times as long.
REFERENCE = {
    "preset": "kaldi",
    "network": "etdnn",
    "datasets": {"train": "train.csv"},
    "trials": {},
    "features": {"num_mel_bins": 23},
    "augment": {"copies": 4},
    "egs": {"archives": 800, "examples_per_archive": 200_000},
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.wav").touch()
    write_table(1400)
    return tmp_path


def write_table(rows):
    lines = "".join(f"u{row},a.wav,s{row % 700},0,7500\n" for row in range(rows))
    Path("train.csv").write_text("id,path,speaker,start,end\n" + lines)


def plan(changes=None, **invocation):
    invoked = Invocation(**invocation)
    written = REFERENCE | (changes or {})
    config, _ = resolve_config(written, "my.yaml", ROOT / "config", Path("pin"), invoked.on_cluster)
    return Plan(config, ROOT / "config/networks", invoked)


def asked(planned, rule, attempt=1):
    wildcards = SimpleNamespace(
        model="default",
        shards=next(iter(planned.stores.values())).source.shards,
        training=next(iter(planned.trainings)),
        store=next(iter(planned.stores)),
        augmented=next(iter(planned.augmented)),
    )
    placement = Placement(planned.config.cluster, planned.invocation.on_cluster)
    values = {
        name: value(wildcards, attempt) if name in ("mem_mb", "runtime") else value(wildcards)
        for name, value in requests(planned, placement, rule).items()
    }
    return {name: value for name, value in values.items() if value is not None}


def with_free_space(monkeypatch, free):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=free))


def test_the_disk_follows_the_arithmetic():
    planned = plan({"egs": REFERENCE["egs"] | {"packed": True}})
    size = {item.stage: item.size for item in disk_items(planned, Sizes(planned))}
    assert size["features"] + size["augment"] == pytest.approx(7e6 * 750 * 23, rel=1e-3)
    assert size["egs"] == pytest.approx(800 * 200_000 * 16, rel=1e-3)
    assert size["packed egs"] == 800 * 200_000 * (300 + 8) * 23


@pytest.mark.parametrize(
    ("free", "stage", "fix"),
    [
        (500e9, "packed egs", "It would fit with egs: {packed: false}."),
        (80e9, "augment", "It would fit with egs: {packed: false} and augment: {copies: 2}."),
        (9e9, "features", "Use less data"),
    ],
)
def test_a_run_that_cannot_fit_is_refused_with_the_settings_that_would(
    monkeypatch, free, stage, fix
):
    with_free_space(monkeypatch, free)
    with pytest.raises(InputError, match=f"The '{stage}' stage will not fit") as raised:
        check_disk_space(plan({"egs": REFERENCE["egs"] | {"packed": True}}))
    assert fix in str(raised.value)


def test_the_suggestion_fits_and_only_jobs_that_are_due_count(monkeypatch):
    with_free_space(monkeypatch, 80e9)
    check_disk_space(plan({"augment": {"copies": 2}}))
    planned = plan()
    check_disk_space(planned, next(iter(planned.stores.values())).shards)
    with pytest.raises(InputError, match="will not fit"):
        check_disk_space(planned)


def test_the_workflow_refuses_before_any_job_unless_told_not_to(folder):
    egs = {"archives": 100_000, "examples_per_archive": 50_000_000}
    project = Project(folder, REFERENCE | {"egs": egs, "augment": {"copies": 0}})
    assert "will not fit" in project.run("--until", "make_egs", succeeds=False)
    assert not (folder / "results").exists()
    project.config["check_disk"] = False
    assert "is unusable" in project.run(
        "--until", "make_egs", "check_data", "--keep-going", succeeds=False
    )


def test_requests_follow_the_data_and_grow_on_retry():
    large = plan(on_cluster=True)
    first, second = (asked(large, "augment", attempt) for attempt in (1, 2))
    assert second["mem_mb"] > first["mem_mb"]
    assert first["slurm_partition"] == "cpu"
    assert first["gpu"] == 0
    assert asked(large, "train_network")["runtime"] == 48 * 60
    write_table(14)
    small = plan(on_cluster=True)
    for rule in ("compute_features", "augment", "extract_xvectors"):
        assert asked(small, rule)["runtime"] < asked(large, rule)["runtime"]
        assert asked(small, rule, 2)["runtime"] > asked(small, rule)["runtime"]


def test_training_on_a_gpu_asks_for_memory_to_cache_its_features():
    def gigabytes(changes, limit=1000):
        planned = plan(changes | {"cluster": {"max_memory_gb": limit}}, on_cluster=True)
        return asked(planned, "train_network")["mem_mb"] / 1000

    packed = {"egs": REFERENCE["egs"] | {"packed": True}}
    assert gigabytes(packed) < 5
    assert gigabytes({}) - gigabytes(packed) == pytest.approx(7e6 * 750 * 23 / 1e9, rel=0.01)
    assert gigabytes({"train": {"ranks": 4}}) < gigabytes({}) + 15
    assert gigabytes({}, limit=64) == 64
    assert gigabytes({"train": {"device": "cpu"}}) < 10


@pytest.mark.parametrize(
    ("train", "placed"),
    [
        ({}, {"slurm_partition": "a100", "gpu": 1, "nodes": 1}),
        ({"device": "cpu"}, {"slurm_partition": "cpu", "gpu": 0, "nodes": 1}),
        ({"ranks": 4}, {"slurm_partition": "a100", "gpu": 4, "nodes": 1}),
        (
            {"ranks": 12},
            {
                "slurm_partition": "a100",
                "gpu": 0,
                "gres": "gpu:6",
                "nodes": 2,
                "mpi": "srun",
                "tasks": 2,
                "tasks_per_gpu": 0,
            },
        ),
    ],
)
def test_training_is_placed_by_device_and_ranks(train, placed):
    planned = plan({"train": train, "cluster": {"gpu_partition": "a100"}}, on_cluster=True)
    training = asked(planned, "train_network")
    del training["mem_mb"], training["runtime"]
    assert training == placed
    assert asked(planned, "extract_xvectors").get("gpu") == (0 if "device" in train else 1)


def test_the_slurm_profile_means_a_gpu_even_on_a_head_node_without_one(folder):
    project = Project(folder, {"datasets": REFERENCE["datasets"], "trials": {}})
    output = project.run("-n", "--profile", ROOT / "profiles/slurm", cores=None)
    assert "fbank80" in output
    assert re.search(
        r"rule train_network:\n(    .*\n)*    resources: .*slurm_partition=gpu", output
    )


@pytest.mark.parametrize(
    ("changes", "invocation", "looks"),
    [
        ({}, {}, True),
        ({}, {"cluster_job": True}, False),
        ({"watch_audio": False}, {}, False),
        ({}, {"dry_run": True}, False),
    ],
)
def test_audio_is_looked_at_once_a_run_and_not_in_large_dry_runs(
    monkeypatch, changes, invocation, looks
):
    monkeypatch.setattr(sources, "QUICK_UTTERANCES", 1000)
    first = plan().trainings.keys()
    listings, list_source = [], datasets.list_source
    monkeypatch.setattr(
        datasets, "list_source", lambda s, cache: listings.append(s) or list_source(s)
    )
    Path("a.wav").write_text("other audio")
    assert (plan(changes, **invocation).trainings.keys() != first) == looks
    assert len(listings) == looks


def test_an_edited_table_is_read_even_when_audio_is_not_watched():
    first = plan({"watch_audio": False}).trainings.keys()
    write_table(1399)
    assert plan({"watch_audio": False}).trainings.keys() != first


def test_a_first_dry_run_does_not_read_a_huge_table_and_leaves_no_trace(monkeypatch, caplog):
    monkeypatch.setattr(sources, "QUICK_LIST_BYTES", 1000)
    assert plan(dry_run=True).datasets["train"].speakers is None
    assert "only a real run checks it" in caplog.text
    assert len(plan().datasets["train"].speakers) == 700


def test_a_first_dry_run_does_not_walk_all_of_a_huge_folder(monkeypatch):
    for speaker in range(9):
        Path(f"big/{speaker}").mkdir(parents=True)
        Path(f"big/{speaker}/a.wav").touch()
    monkeypatch.setattr(sources, "QUICK_UTTERANCES", 3)
    (source,) = plan({"datasets": {"train": "big"}}, dry_run=True).audio.sources.values()
    assert (source.facts.utterances, source.facts.speakers) == (4, None)


def test_a_look_during_a_run_leaves_its_jobs_alone():
    head = plan(on_cluster=True)
    head.audio.scanner.save_for_cluster_jobs()
    write_table(1399)
    assert plan(forecast=True).trainings.keys() != head.trainings.keys()
    assert plan(cluster_job=True).trainings.keys() == head.trainings.keys()


def test_a_download_is_sized_by_its_stated_hours():
    download = {"url": "https://example.org/a.tgz", "checksum": "md5:" + "0" * 32}
    unsized = plan({"datasets": {"train": {"download": download}}}, on_cluster=True)
    assert "set 'hours'" in " ".join(cluster_warnings(unsized.config, unsized.invocation, True))
    sized = plan({"datasets": {"train": {"download": download | {"hours": 900}}}}, on_cluster=True)
    assert Sizes(sized).of_store(next(iter(sized.stores.values()))).seconds == 900 * 3600
    assert asked(sized, "augment")["runtime"] > asked(unsized, "augment")["runtime"]
    assert sized.trainings.keys() == unsized.trainings.keys()


@pytest.mark.parametrize(("device", "warned"), [("auto", True), ("cpu", False)])
def test_asking_for_gpus_that_torch_cannot_use_is_warned_of(monkeypatch, device, warned):
    monkeypatch.setattr("xvecflow.workflow.resources.requests.torch_is_cpu_only", lambda: True)
    planned = plan({"train": {"device": device}}, on_cluster=True)
    assert bool(list(cluster_warnings(planned.config, planned.invocation, False))) == warned


def test_the_account_is_a_setting_and_an_unmarked_cluster_is_refused(monkeypatch):
    assert (
        asked(plan({"cluster": {"account": "x"}}, on_cluster=True), "augment")["slurm_account"]
        == "x"
    )
    monkeypatch.setattr("xvecflow.workflow.run.RunWarnings.listen", lambda self: None)
    with pytest.raises(SystemExit, match="on_cluster=1"):
        Run(REFERENCE, [], ROOT, Invocation()).start(locally=False, due=[])
    assert not Path("results/pinned.yaml").exists()


def test_placement_that_a_shared_training_overrules_is_named():
    planned = plan({"models": {"a": {}, "b": {"train": {"ranks": 4}}, "c": {}}})
    (warning,) = planned.preparation.warnings
    assert "a and b are the same training" in warning


def test_a_derived_dataset_is_sized_without_what_it_leaves_out():
    Path("out.txt").write_text("".join(f"s{number}\n" for number in range(525)))
    datasets = {
        "all": "train.csv",
        "train": {"from": ["all"], "exclude_speakers": "out.txt"},
        "long": {"from": ["train"], "longest": 100},
    }
    lines = "\n".join(forecast(plan({"datasets": datasets})))
    assert "train: 729.17 hours, 175 speakers, about 350 utterances" in lines
    assert "175 speakers, about 100 utterances" in lines
    assert "175 speakers, 1,750 utterances" in lines


def test_plan_foretells_a_run_of_the_workflow_as_a_module(folder):
    voices(folder / "train", 10)
    voices(folder / "test", 4, 100)
    (folder / "Snakefile").write_text(
        (ROOT / "docs/cluster.md")
        .read_text()
        .split("```python\n")[1]
        .split("```")[0]
        .replace("/path/to/xvecflow", str(ROOT))
    )
    config = QUICK | {"datasets": {"train": "train", "test": "test"}, "backends": {"cosine": {}}}
    config["egs"] = {"packed": True}
    project = Project(folder, config, folder / "Snakefile")
    project.command()
    xvecflow = Path(sys.executable).with_name("xvecflow")
    printed = subprocess.check_output([xvecflow, "plan", "--configfile", "my.yaml"], text=True)
    assert "dataset train: 0.02 hours, 10 speakers, 40 utterances" in printed
    assert not project.results.exists()

    project.config = {"xvecflow": config, "a_key_of_the_host": 1}
    assert "Report: " in project.run()
    assert "archives" in subprocess.check_output([xvecflow, "egs"], text=True)
    assert (folder / "table.tsv").read_text() == (project.results / "metrics.tsv").read_text()
    assert (project.results / "pinned.yaml").exists()
    config["egs"] = {"packed": False}
    assert not project.would_run("mine")
    used = sum(path.stat().st_size for path in project.results.rglob("*") if path.is_file())
    assert float(re.search(r"total +([\d.]+) MB", printed)[1]) == pytest.approx(
        used / 1e6, rel=0.15
    )
