"""Each recipe as shipped, with a second config file that says where the miniature corpora are."""

from dataclasses import dataclass
from pathlib import Path

import pytest
from projects import QUICK, ROOT, Project, jobs_in
from recipes import miniatures
from recipes.miniatures import IN_SITW, LIBRISPEECH, VOX1_DEV, VOX1_TEST, VOX2_DEV, VOX2_TEST
from recipes.mirror import archive, checksum, serving

from xvecflow.augment.sources import clip_files
from xvecflow.config.resolve import resolve_config
from xvecflow.config.yaml_files import read_yaml

CONFIG = ROOT / "config"
TINY = QUICK | {"network": "tiny", "egs": {"archives": 2, "examples_per_archive": 32}}


@dataclass
class RecipeProject(Project):
    recipe: str = ""

    def command(self, *arguments, **options):
        command = super().command(*arguments, **options)
        command.insert(command.index("--configfile") + 1, CONFIG / f"{self.recipe}.yaml")
        return command

    def speakers(self, dataset):
        return {row["speaker"] for row in self.table(f"data/{dataset}/utterances.tsv")}

    def list_datasets(self, *datasets):
        return self.run(*(f"results/data/{name}/utterances.tsv" for name in datasets))


@pytest.fixture(scope="module")
def corpora(tmp_path_factory):
    return miniatures.all_corpora(tmp_path_factory.mktemp("corpora"))


def resolved(recipe, corpora, tmp_path):
    values = read_yaml(CONFIG / f"{recipe}.yaml") | {"corpora": corpora}
    return resolve_config(values, recipe, CONFIG, tmp_path / "pinned.yaml")[0]


@pytest.mark.parametrize(
    ("recipe", "network", "copies", "lda_dim"),
    [("voxceleb", "tdnn", 1, 200), ("sitw", "etdnn", 4, 128)],
)
def test_the_systems_are_kaldis(corpora, tmp_path, recipe, network, copies, lda_dim):
    config = resolved(recipe, corpora, tmp_path)
    (model,) = config.models.values()
    assert (model.network, model.features.kind, model.train.loss) == (network, "mfcc", "softmax")
    assert (model.augment.copies, model.augment.speeds) == (copies, ())
    assert config.backends["plda"].lda_dim == lda_dim
    clips = {
        kind: [path.parts[-3] for path in clip_files(kind, Path(model.augment.folder(kind)))]
        for kind in model.augment.possible_kinds
    }
    assert clips == {
        "reverb": ["mediumroom", "smallroom"],
        "noise": ["noise"],
        "music": ["music"],
        "babble": ["speech"],
    }


def test_unset_corpora_are_one_error_whose_advice_works(corpora, tmp_path):
    project = RecipeProject(tmp_path, {"corpora": {"musan": corpora["musan"]}}, recipe="voxceleb")
    message = project.run("-n", succeeds=False).partition("Error:")[2]
    assert "--config corpora='{voxceleb1: PATH, voxceleb2: PATH, rirs: PATH}'" in message
    assert len(message.splitlines()) == 5
    pairs = ", ".join(f"{name}: {corpora[name]}" for name in ("voxceleb1", "voxceleb2", "rirs"))
    planned = project.run("-n", "--config", f"corpora={{{pairs}}}")
    assert "train_network" in planned
    assert "also in the training data" not in planned


def test_voxceleb_trains_on_all_but_the_test_speakers(corpora, tmp_path):
    project = RecipeProject(tmp_path, {"corpora": corpora, "shards": 1}, recipe="voxceleb")
    project.list_datasets("train", "test")
    assert project.speakers("train") == VOX1_DEV | VOX2_DEV | VOX2_TEST
    assert project.speakers("test") == VOX1_TEST
    assert project.table("data/train/skipped.tsv") == []
    assert jobs_in(project.run("--until", "resolve_trials")) == {"resolve_trials": 1}


def test_librispeech_takes_further_subsets_from_the_second_file(corpora, tmp_path):
    more = {"clean360": "$librispeech/train-clean-360", "train": {"from": ["clean100", "clean360"]}}
    config = {"corpora": corpora, "datasets": more, "shards": 1}
    project = RecipeProject(tmp_path, config, recipe="librispeech")
    project.list_datasets("train", "dev", "test")
    trained = LIBRISPEECH["train-clean-100"] + LIBRISPEECH["train-clean-360"]
    assert project.speakers("train") == set(trained)
    assert project.speakers("dev") == set(LIBRISPEECH["dev-clean"])
    assert project.speakers("test") == set(LIBRISPEECH["test-clean"])
    assert project.would_run()["make_trials"] == 2


def test_sitw_from_the_corpora_to_scores(corpora, tmp_path):
    config = TINY | {"corpora": corpora, "datasets": {"long": {"longest": 10}}}
    project = RecipeProject(tmp_path, config, recipe="sitw")
    project.run()
    assert project.speakers("train") == (VOX1_DEV | VOX1_TEST | VOX2_DEV) - IN_SITW
    assert len(project.table("data/long/utterances.tsv")) == 10
    scores = {path.stem: text for path, text in project.scores().items()}
    for part in ("dev", "eval"):
        assert project.speakers(part) == set(miniatures.SITW_SPEAKERS[part])
        pairs = [tuple(line.split()[:2]) for line in scores[part].splitlines()]
        assert pairs == [(model, test) for model, test, _ in miniatures.sitw_trials(part)]
    rows = project.table("metrics.tsv")
    assert [(row["backend"], row["trials"]) for row in rows] == [("plda", "dev"), ("plda", "eval")]


def test_mini_librispeech_from_a_mirror_to_scores(tmp_path):
    with serving() as mirror:
        datasets = {}
        for name, subset in (("train", "train-clean-5"), ("test", "dev-clean-2")):
            root = miniatures.librispeech(tmp_path / name / "LibriSpeech", [subset])
            files = (path for path in root.rglob("*") if path.is_file())
            packed = archive({str(p.relative_to(root.parent)): p.read_bytes() for p in files})
            mirror.files[subset] = packed
            datasets[name] = {"download": {"url": mirror.url(subset), "checksum": checksum(packed)}}
        # Every address of the recipe is replaced.
        assert datasets.keys() == read_yaml(CONFIG / "mini-librispeech.yaml")["datasets"].keys()
        config = TINY | {"datasets": datasets}
        project = RecipeProject(tmp_path / "work", config, recipe="mini-librispeech")
        mirror.faults = [{"cut": 1000}, {"status": 403}]
        direct = {"no_proxy": "127.0.0.1"}
        assert "the server answered 403" in project.run(succeeds=False, env=direct)
        project.run(env=direct)
        assert sorted(mirror.starts) == [0, 0, 1000, 1000]
    assert project.speakers("train") == set(LIBRISPEECH["train-clean-5"])
    assert project.speakers("test") == set(LIBRISPEECH["dev-clean-2"])
    assert {row["backend"] for row in project.table("metrics.tsv")} == {"cosine", "plda"}
    assert project.would_run() == {}
