"""Each change against the exact jobs that it reruns. docs/reruns.md holds the same table."""

import copy
import re
import shutil
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest
from projects import QUICK, ROOT, Project, all_pairs, jobs_in, voices, voxceleb_list

ANALYSIS = Counter(analyse_errors=1, write_report=1)
REPORT = ANALYSIS + Counter(write_metrics=1)
EVALUATION = REPORT + Counter(evaluate_scores=2, choose_system=1)
SCORING = EVALUATION + Counter(score_trials=2)
BACKENDS = SCORING + Counter(train_backend=1)
EXTRACTION = BACKENDS + Counter(extract_xvectors=3, write_xvectors=3)
LAYER = EXTRACTION + Counter(extract_config=1)
RESTORING = LAYER + Counter(publish_model=1)
TRAINING = RESTORING + Counter(open_gate=1, train_network=1)
EGS = TRAINING + Counter(make_egs=1)
AUGMENTATION = EGS + Counter(augment=1)
CHECKS = Counter(check_data=1)
FEATURES = AUGMENTATION + CHECKS + Counter(compute_features=3, summarise_data=3)
ONE_LIST = REPORT + Counter(resolve_trials=1, score_trials=1, evaluate_scores=1)
NEW_AUDIO = CHECKS + Counter(list_audio=1, compute_features=1, summarise_data=1)
TEST_AUDIO = NEW_AUDIO + ONE_LIST + Counter(extract_xvectors=1, write_xvectors=1)

TEST_FILE = "test/voice200/session0/voice200-0-0.wav"
TRAIN_FILE = "train/voice000/session0/voice000-0-0.wav"


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reruns")
    inputs = folder / "in"
    voices(inputs / "train", 8)
    voices(inputs / "noise", 1, 900)
    for name, first in (("dev", 100), ("test", 200), ("extra", 300)):
        pairs = all_pairs(voices(inputs / name, 3, first))
        (inputs / f"{name}.txt").write_text(voxceleb_list(pairs))
    shutil.copy(ROOT / "config/networks/tiny.xconfig", inputs / "net.xconfig")
    people = [f"voice{first + n}" for first in (100, 200, 300) for n in range(3)]
    rows = "".join(f"{name}\t{'FM'[n % 2]}\n" for n, name in enumerate(people))
    (inputs / "people.tsv").write_text(f"speaker\tsex\n{rows}")
    config = QUICK | {
        "metadata": "in/people.tsv",
        "datasets": {name: f"in/{name}" for name in ("train", "dev", "test")},
        "trials": {name: f"in/{name}.txt" for name in ("dev", "test")},
        "augment": {"noise": "in/noise"},
        "models": {"m": {"network": "in/net.xconfig"}},
        "backends": {"plda": {}},
    }
    project = Project(folder, config)
    project.run()
    shutil.copytree(inputs, folder / "pristine")
    return project


@pytest.fixture
def project(finished):
    """The finished project, whose inputs and config a test may change."""
    yield replace(finished, config=copy.deepcopy(finished.config))
    if (finished.folder / "in/records").exists():
        shutil.rmtree(finished.folder / ".snakemake")
        (finished.folder / "in/records").rename(finished.folder / ".snakemake")
    shutil.rmtree(finished.folder / "in")
    shutil.copytree(finished.folder / "pristine", finished.folder / "in")


def setting(key, value):
    def change(project):
        *sections, last = key.split(".")
        section = project.config
        for name in sections:
            section = section.setdefault(name, {})
        section[last] = value

    return change


def edit(name, change):
    def apply(project):
        path = project.folder / "in" / name
        path.write_bytes(change(path.read_bytes()))

    return apply


def touch_everything(project):
    for path in (project.folder / "in").rglob("*"):
        path.touch()


def add_audio(dataset_file):
    def apply(project):
        path = project.folder / "in" / dataset_file
        shutil.copy(path, path.with_name("added.wav"))

    return apply


def move_train(project):
    (project.folder / "in/train").rename(project.folder / "in/moved")
    project.config["datasets"]["train"] = "in/moved"


def add_evaluation_set(project):
    project.config["datasets"]["extra"] = "in/extra"
    project.config["trials"]["extra"] = "in/extra.txt"


def revise(stage):
    def apply(project):
        project.snakefile = project.folder / "in" / "Snakefile"
        project.snakefile.write_text(
            "from xvecflow.workflow.stages import STAGES\n"
            f"STAGES[{stage!r}] = STAGES[{stage!r}]._replace(revision=99)\n"
            f"include: {str(ROOT / 'Snakefile')!r}\n"
        )

    return apply


def change_a_sample(content):
    return content[:-1] + bytes([content[-1] ^ 1])


CHANGES = {
    "nothing": (lambda project: None, {}),
    "every file touched": (touch_everything, {}),
    "a comment in the network": (edit("net.xconfig", lambda text: b"# mine\n" + text), {}),
    "a list saved with commas": (edit("test.txt", lambda text: text.replace(b" ", b",")), {}),
    "metadata saved with commas": (edit("people.tsv", lambda text: text.replace(b"\t", b",")), {}),
    "the metadata": (edit("people.tsv", lambda text: text.replace(b"F", b"M", 1)), ANALYSIS),
    "a default spelt out": (setting("egs.seed", 0), {}),
    "the device": (setting("train.device", "auto"), {}),
    "the checkpoint interval": (setting("train.checkpoint_minutes", 1), {}),
    "no watching of audio": (setting("watch_audio", False), {}),
    "scratch, ranks and partitions": (
        lambda project: project.config.update(
            train=project.config["train"] | {"scratch": "$TMPDIR", "ranks": 2},
            cluster={"cpu_partition": "short"},
        ),
        {},
    ),
    "the records lost": (
        lambda project: (project.folder / ".snakemake").rename(project.folder / "in/records"),
        RESTORING + CHECKS + Counter(summarise_data=3, resolve_trials=2),
    ),
    "a trial list": (edit("test.txt", lambda text: text.partition(b"\n")[2]), ONE_LIST),
    "the dev list": (
        edit("dev.txt", lambda text: text.partition(b"\n")[2]),
        EVALUATION + Counter(resolve_trials=1, score_trials=1),
    ),
    "a back end": (setting("backends.plda.lda_dim", 4), BACKENDS),
    "a new back end": (setting("backends.cosine", {}), BACKENDS),
    "the layer": (setting("models.m.extract", "tdnn6.batchnorm"), LAYER),
    "the precision of extraction": (setting("extract_precision", "int8"), EXTRACTION),
    "a training setting": (setting("train.lr", 0.001), TRAINING),
    "the epochs": (setting("train.epochs", 2), TRAINING),
    "the network": (edit("net.xconfig", lambda text: text.replace(b"=64", b"=60")), TRAINING),
    "an egs setting": (setting("egs.examples_per_archive", 20), EGS),
    "an augmentation setting": (setting("augment.copies", 2), AUGMENTATION),
    "a noise file": (
        edit("noise/voice900/session0/voice900-0-0.wav", change_a_sample),
        AUGMENTATION + Counter(list_clips=1),
    ),
    "a feature setting": (setting("features.num_mel_bins", 24), FEATURES),
    "a second model": (setting("models.other", {"train": {"loss": "softmax"}}), TRAINING),
    "a second model that differs only in its layer": (
        setting("models.other", {"network": "in/net.xconfig", "extract": "stats"}),
        RESTORING,
    ),
    "a new evaluation set": (add_evaluation_set, TEST_AUDIO),
    "evaluation audio added": (add_audio(TEST_FILE), TEST_AUDIO),
    "evaluation audio replaced": (edit(TEST_FILE, change_a_sample), TEST_AUDIO),
    "training audio replaced": (edit(TRAIN_FILE, change_a_sample), AUGMENTATION + NEW_AUDIO),
    "the corpus moved": (move_train, CHECKS + REPORT + Counter(summarise_data=1)),
    "the revision of features": (revise("compute_features"), FEATURES),
    "the revision of egs": (revise("make_egs"), EGS),
    "the revision of training": (revise("train_network"), TRAINING),
    "the revision of extraction": (revise("extract_xvectors"), EXTRACTION),
    "the revision of scoring": (revise("score_trials"), SCORING),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_reruns_exactly_what_depends_on_it(project, name):
    change, expected = CHANGES[name]
    change(project)
    assert project.would_run() == dict(expected)


@pytest.mark.parametrize("first", ["a trial list", "the corpus moved", "evaluation audio added"])
@pytest.mark.parametrize("second", ["a back end", "the revision of extraction", "the epochs"])
def test_one_change_does_not_hide_another(project, first, second):
    for name in (first, second):
        CHANGES[name][0](project)
    jobs = Counter(project.would_run())
    assert jobs >= CHANGES[first][1] | CHANGES[second][1]
    assert jobs <= CHANGES[first][1] + CHANGES[second][1]


def test_new_work_reads_a_moved_corpus_where_it_now_is(project):
    move_train(project)
    project.config["augment"]["copies"] = 3
    assert "compute_features" not in jobs_in(project.run("features"))
    assert "/in/moved/" in project.table("data/train/utterances.tsv")[0]["path"]
    (project.folder / "in/moved").rename(project.folder / "in/train")
    project.config["datasets"]["train"], project.config["augment"]["copies"] = "in/train", 1
    assert jobs_in(project.run()) == dict(CHANGES["the corpus moved"][1])


def test_other_cores_and_a_reinstalled_upgrade_rerun_nothing(project, tmp_path):
    for part in ("src", "rules", "scripts", "config", "envs", "profiles"):
        shutil.copytree(ROOT / part, tmp_path / part, copy_function=shutil.copy)
    project.snakefile = shutil.copy(ROOT / "Snakefile", tmp_path)
    # A release with a new setting, other defaults and other code.
    for name, old, new in [
        ("src/xvecflow/config/egs.py", "    seed: int", "    novelty: int = 3\n    seed: int"),
        ("config/presets/demo.yaml", "lr: 0.005", "lr: 0.004"),
        ("scripts/make_egs.py", "run(", "_ = run("),
    ]:
        text = (tmp_path / name).read_text()
        assert old in text
        (tmp_path / name).write_text(text.replace(old, new))
    upgraded = {"PYTHONPATH": str(tmp_path / "src")}
    assert project.would_run(cores=5, env=upgraded) == {}
    project.config["egs"] = {"novelty": 4}
    assert project.would_run(env=upgraded) == dict(EGS)


def test_adding_diarization_neither_trains_nor_extracts_again(project):
    project.config["trials"]["test"] = {"list": "in/test.txt", "diarize": ["test"]}
    project.config["datasets"]["train"] = {"path": "in/train", "diarize": True}
    jobs = Counter(locate_speech=1, diarize_shard=2, score_diarized=1, evaluate_scores=1)
    jobs += Counter(list_recordings=1, write_rttm=1, write_der_table=1)
    assert project.would_run() == dict(REPORT + jobs)


@pytest.mark.parametrize(
    ("target", "last"),
    [
        ("features", "augment"),
        ("egs", "make_egs"),
        ("train", "publish_model"),
        ("xvectors", "write_xvectors"),
        ("scores", "score_trials"),
    ],
)
def test_a_named_target_stops_at_its_stage(project, target, last):
    stages = ["augment", "make_egs", "publish_model", "write_xvectors", "score_trials"]
    project.config["augment"]["copies"] = 2
    jobs = project.would_run(target)
    assert last in jobs
    assert jobs.keys().isdisjoint([*stages[stages.index(last) + 1 :], "write_report"])


def test_deleted_results_are_made_again_and_deleted_features_are_not(project, tmp_path):
    gone = ["features", "egs", "scores"]
    for name in gone:
        (project.results / name).rename(tmp_path / name)
    try:
        assert project.would_run() == dict(SCORING)
    finally:
        for name in gone:
            (tmp_path / name).rename(project.results / name)


def test_following_code_reruns_only_the_stage_that_was_edited(project, tmp_path):
    def work_in_dry_run():
        output = project.run("-n", env={"PYTHONPATH": str(tmp_path / "src")})
        return set(re.findall(r"results/(?:features|egs|trained)/[\w-]+", output))

    shutil.copytree(ROOT / "src", tmp_path / "src")
    project.config["rerun_on_code_change"] = True
    before = work_in_dry_run()
    with (tmp_path / "src/xvecflow/training/losses.py").open("a") as file:
        file.write("_LEAST_SQUARED_SINE = 1e-6\n")
    assert [path.split("/")[1] for path in work_in_dry_run() - before] == ["trained"]


def test_a_faulty_list_costs_no_training_once_it_is_mended(project):
    edit("test.txt", lambda text: text + b"0 voice200-0-0 voice201-0-7\n")(project)
    project.config["train"]["lr"] = 0.0123
    output = project.run(succeeds=False)
    assert "test.txt, line 67: 'voice201-0-7' is not in the dataset 'test'" in output[-400:]
    assert len(list((project.results / "trained").iterdir())) == 1
    del project.config["train"]["lr"]
    shutil.copy(project.folder / "pristine/test.txt", project.folder / "in")
    assert jobs_in(project.run()) == dict(ONE_LIST)


def test_a_setting_changed_back_restores_the_model_and_prune_frees_the_other(project):
    def xvecflow(*arguments):
        command = [Path(sys.executable).with_name("xvecflow"), *arguments]
        return subprocess.check_output(command, cwd=project.folder, text=True)

    weights = project.results / "models/m/weights.safetensors"
    before, scores = weights.read_bytes(), project.scores()
    project.config["train"]["epochs"] = 2
    project.run("train")
    assert weights.read_bytes() != before
    project.config["train"]["epochs"] = 1
    assert jobs_in(project.run()) == dict(RESTORING)
    assert (weights.read_bytes(), project.scores()) == (before, scores)

    # A run of other settings, and then one with nothing to do.
    project.run("egs", "--config", "egs={examples_per_archive: 30}")
    assert project.would_run() == {}
    project.run()
    assert xvecflow("prune").count("(a finished model)") == 1
    assert len(list((project.results / "trained").iterdir())) == 2
    xvecflow("prune", "--delete")
    assert len(list((project.results / "trained").iterdir())) == 1
    assert xvecflow("prune") == "Everything is in use.\n"
    assert len(list((project.results / "egs").iterdir())) == 1
    assert project.would_run() == {}
    assert "speakers               8," in xvecflow("egs")
