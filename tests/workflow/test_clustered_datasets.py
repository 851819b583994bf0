import shutil

import pytest
from projects import QUICK, Project, voices
from sklearn.cluster import AgglomerativeClustering
from sklearn.metrics import adjusted_rand_score

from xvecflow.config.model_card import read_card
from xvecflow.formats.xvectors import XvectorShard


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """A model is trained, labels a flat folder, and is then fine-tuned on it."""
    folder = tmp_path_factory.mktemp("clustered")
    voices(folder / "train", 3)
    (folder / "flat").mkdir()
    for number, name in enumerate(voices(folder / "hidden", 3, first=10)):
        shutil.copy(folder / "hidden" / name, folder / "flat" / f"{number}.wav")
    flat = {"path": "flat", "speakers": {"cluster": "base", "count": 3}}
    config = {
        "datasets": {"train": "train", "flat": flat},
        "augment": {"copies": 0, "speeds": []},
        "models": {"base": {}, "tuned": {"init": "base", "data": ["flat"]}},
        "backends": {"cosine": {}},
    }
    project = Project(folder, QUICK | config)
    project.run()
    return project


def with_speakers(project, speakers, **more):
    datasets = project.config["datasets"] | {"flat": {"path": "flat", "speakers": speakers}}
    return Project(project.folder, project.config | {"datasets": datasets} | more)


def test_the_labels_are_those_of_average_linkage_and_are_trained_on(finished):
    labels = {
        row["utterance"]: row["speaker"] for row in finished.table("data/flat/utterances.tsv")
    }
    shards = map(XvectorShard, finished.results.glob("work/xvectors/base/*/*"))
    (shard,) = (each for each in shards if not any(each.speakers))
    vectors = shard.vectors("tdnn6.affine")
    linkage = AgglomerativeClustering(3, metric="cosine", linkage="average")
    expected = linkage.fit_predict(vectors - vectors.mean(axis=0))
    assert adjusted_rand_score(expected, [labels[each] for each in shard.utterances]) == 1
    assert set(read_card(finished.results / "models/tuned").speakers) == set(labels.values())


def test_other_settings_cluster_again_and_retrain_only_what_follows(finished):
    assert finished.would_run() == {}
    due = with_speakers(finished, {"cluster": "base", "count": 2}).would_run()
    assert (due["cluster_speakers"], due["train_network"]) == (1, 1)


@pytest.mark.parametrize(
    ("speakers", "more", "message"),
    [
        ({"cluster": "base", "count": 500}, {}, "'count' is 500, but there are only"),
        ({"cluster": "bass"}, {}, "no model 'bass'"),
        ({"cluster": "tuned"}, {}, "forms a cycle"),
        ({"cluster": "base"}, {"trials": {"flat": {}}}, "can only be trained on"),
    ],
)
def test_mistakes_are_named_by_a_dry_run(finished, speakers, more, message):
    assert message in with_speakers(finished, speakers, **more).run("-n", succeeds=False)
