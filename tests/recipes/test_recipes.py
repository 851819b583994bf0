"""Each recipe as shipped, with a second config file that says where the miniature corpora are."""

import shutil
from ast import literal_eval
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

import pytest
import soundfile
import torch
from projects import QUICK, ROOT, Project, jobs_in
from recipes import miniatures
from recipes.miniatures import IN_SITW, LIBRISPEECH, VOX1_DEV, VOX1_TEST, VOX2_DEV, VOX2_TEST
from recipes.mirror import archive, checksum, serving

from xvecflow.augment.sources import clip_files
from xvecflow.backend.backend import Backend
from xvecflow.backend.evaluation import read_choice
from xvecflow.config.model_card import read_features
from xvecflow.config.resolve import resolve_config
from xvecflow.config.yaml_files import merge, read_yaml
from xvecflow.diarization.clustering.labels import SpeakerCount
from xvecflow.diarization.diarizer import Diarizer
from xvecflow.diarization.thresholds import read_diarization
from xvecflow.extraction.extractor import Extractor
from xvecflow.formats.rttm import Turn, format_rttm, read_rttm
from xvecflow.metrics.der import compare
from xvecflow.models.weights import load_network
from xvecflow.workflow.unused import find_unused

CONFIG = ROOT / "config"
TINY = QUICK | {"network": "tiny", "egs": {"archives": 2, "examples_per_archive": 32}}


@dataclass
class RecipeProject(Project):
    recipe: str = ""

    def command(self, *arguments, **options):
        command = super().command(*arguments, **options)
        if self.recipe:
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


@pytest.fixture
def with_cleaned_list(corpora, tmp_path):
    voxceleb1 = tmp_path / "voxceleb1"
    shutil.copytree(corpora["voxceleb1"], voxceleb1)
    shutil.copy(voxceleb1 / "voxceleb1_test_v2.txt", voxceleb1 / "veri_test2.txt")
    return corpora | {"voxceleb1": str(voxceleb1)}


def test_wespeakers_recipe_fine_tunes_a_resnet_on_voxceleb2_dev(with_cleaned_list, tmp_path):
    planned = RecipeProject(tmp_path, {"corpora": with_cleaned_list}, recipe="wespeaker").run("-n")
    assert jobs_in(planned)["train_network"] == jobs_in(planned)["make_egs"] == 2
    assert "results/scores/tuned/embedding/cosine/test.txt" in planned


def test_wespeakers_fine_tuning_has_one_speed_and_five_chunks(with_cleaned_list, tmp_path):
    base, tuned = resolved("wespeaker", with_cleaned_list, tmp_path).models.values()
    assert (base.augment.speeds, tuned.augment.speeds) == ((0.9, 1.1), ())
    assert tuned.augment.model_copy(update={"speeds": (0.9, 1.1)}) == base.augment
    for model, chunks in ((base, 150), (tuned, 5)):
        frames = 760 * (1 + model.augment.copies) * (1 + len(model.augment.speeds))
        assert model.train.epochs * frames / model.egs.max_frames == pytest.approx(chunks, rel=0.02)
        assert model.egs.passes >= model.train.epochs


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
    # The miniatures hold no real speech.
    config = {
        "corpora": corpora,
        "datasets": more,
        "shards": 1,
        "features": {"vad": {"kind": "energy"}},
    }
    project = RecipeProject(tmp_path, config, recipe="librispeech")
    project.list_datasets("train", "dev", "test")
    trained = LIBRISPEECH["train-clean-100"] + LIBRISPEECH["train-clean-360"]
    assert project.speakers("train") == set(trained)
    assert project.speakers("dev") == set(LIBRISPEECH["dev-clean"])
    assert project.speakers("test") == set(LIBRISPEECH["test-clean"])
    assert project.would_run()["make_trials"] == 2


def test_each_sitw_condition_of_eval_is_like_devs_and_is_tuned_on_it():
    lists = read_yaml(CONFIG / "sitw.yaml")["trials"]
    for condition in miniatures.SITW_CONDITIONS[1:]:
        mirrored = literal_eval(str(lists[f"dev-{condition}"]).replace("dev", "eval"))
        assert lists[f"eval-{condition}"] == mirrored | {"tune_on": f"dev-{condition}"}
        assert ("diarize" in mirrored) == condition.endswith("multi")


def write_meeting(folder):
    """A Kaldi directory with a recording in two segments, and a silent one."""
    miniatures.conversation(folder / "meeting.wav", "host", "guest", "host", None, "guest")
    miniatures.conversation(folder / "hush.wav", None)
    miniatures.text(folder / "wav.scp", [f"m1 {folder}/meeting.wav", f"m2 {folder}/hush.wav"])
    miniatures.text(folder / "segments", ["a m1 1 7.5", "b m1 9 12.5", "c m2 0 2"])
    turns = [Turn(1, 2.5, "h"), Turn(2.5, 5, "g"), Turn(5, 7.5, "h"), Turn(10, 12.5, "g")]
    (folder / "reference.rttm").write_text(format_rttm("m1", turns))


@pytest.fixture(scope="module")
def sitw(corpora, tmp_path_factory):
    """The recipe, with a threshold for one of its lists, and a dataset to diarize."""
    folder = tmp_path_factory.mktemp("sitw")
    write_meeting(folder / "meeting")
    config = TINY | {
        "corpora": corpora,
        "datasets": {"long": {"longest": 10}, "meeting": {"path": "meeting", "diarize": True}},
        "trials": {"dev-assist-multi": {"stop": "threshold"}},
        "diarization": {"tune_on": "meeting"},
        "max_skipped": 0.5,
    }
    config = merge(read_yaml(CONFIG / "sitw.yaml"), config)
    # These mirror dev's, as another test shows.
    config["trials"] = {name: x for name, x in config["trials"].items() if "eval-" not in name}
    project = RecipeProject(folder, config, recipe="")
    return project, project.run()


def test_sitw_from_the_corpora_to_scores(sitw):
    project, _ = sitw
    assert project.speakers("train") == (VOX1_DEV | VOX1_TEST | VOX2_DEV) - IN_SITW
    assert len(project.table("data/long/utterances.tsv")) == 10
    scores = {path.stem: text for path, text in project.scores().items()}
    for part, condition in [("eval", "core-core"), *product(["dev"], miniatures.SITW_CONDITIONS)]:
        assert project.speakers(part) == set(miniatures.SITW_SPEAKERS[part])
        lines = scores[f"{part}-{condition}".removesuffix("-core-core")].splitlines()
        pairs = [tuple(line.split()[:2]) for line in lines]
        assert pairs == [trial[:2] for trial in miniatures.sitw_trials(part, condition)]
    rows = project.table("metrics.tsv")
    assert sorted(row["trials"] for row in rows) == sorted(scores)
    assert {(row["backend"], row["unscored"]) for row in rows} == {("plda", "0")}
    assert [row["calibrated_on"] for row in rows] == [
        r["trials"].replace("eval", "dev") for r in rows
    ]

    def lines(name):
        return [line.split() for line in scores[name].splitlines()]

    # One window has one candidate, which is the plain x-vector.
    multi = {(a, b): float(score) for a, b, score in lines("dev-core-multi")}
    for a, b, score in lines("dev"):
        assert multi[a, b] == pytest.approx(float(score), rel=1e-3, abs=1e-3)


def test_a_dataset_gets_rttm_in_its_recordings_times_and_so_does_a_moved_system(sitw, tmp_path):
    project, output = sitw
    folder = project.results / "diarization/default/meeting"
    assert (folder / "m2.rttm").read_text() == ""
    turns = read_rttm(folder / "m1.rttm")["m1"]
    assert (turns[0].start, turns[-1].end) == (1, 12.5)
    assert sum(turn.end - turn.start for turn in turns) == pytest.approx(9, abs=0.05)
    (row,) = project.table("diarization.tsv")
    reference = read_rttm(project.folder / "meeting/reference.rttm")["m1"]
    assert float(row["der"]) == pytest.approx(100 * compare(reference, turns).errors.rate, abs=0.02)
    assert f"DER {row['der']}% (collar 0.25 s each side, overlap scored, tuned" in output
    page = (project.results / "report.html").read_text()
    assert page.index("<small>Reference<") < page.index("<small>Ours<")

    system = shutil.copytree(project.results / "systems/default", tmp_path / "moved")
    own, backend = read_diarization(system), Backend.load(system / "backend.safetensors")
    extractor = Extractor(load_network(system), [read_choice(system).layer], torch.device("cpu"))
    samples, _ = soundfile.read(project.folder / "meeting/meeting.wav", dtype="float32")
    diarizer = Diarizer(extractor, read_features(system), own.settings)
    found = diarizer.turns([diarizer.embed_block(samples)], backend, SpeakerCount(), own.threshold)
    assert own.threshold is not None
    assert sum(turn.end - turn.start for turn in found) == pytest.approx(10, abs=0.1)


def test_prune_keeps_diarization_and_a_new_pause_reruns_no_network(sitw):
    project, _ = sitw
    assert {path.name for path in find_unused(project.folder)} <= {"checkpoints"}
    changed = replace(project, config=deepcopy(project.config))
    changed.config["diarization"]["max_pause"] = 0.2
    rules = ("tune_rttm", "choose_system", "write_rttm", "write_der_table", "write_metrics")
    assert changed.would_run() == dict.fromkeys((*rules, "analyse_errors", "write_report"), 1)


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
