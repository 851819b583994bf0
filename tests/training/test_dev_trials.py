from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cosine
from sklearn.metrics import roc_curve
from stored import SOURCE, store, utterances_of
from training.jobs import Job, small_corpus

from xvecflow.corpus.selection import Selection
from xvecflow.corpus.trials.resolved import ResolvedTrials, Side
from xvecflow.formats.tsv import read_tsv
from xvecflow.models.weights import load_network
from xvecflow.training.job import DevList
from xvecflow.training.validation import open_dev_trials


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return small_corpus(tmp_path_factory.mktemp("corpus"))


def dev_list(folder, utterances, pairs):
    """A pair holds the ids that are enrolled, and one that is tested."""

    def side(names):
        distinct = list(dict.fromkeys(names))
        of_trial = np.array([distinct.index(name) for name in names])
        return Side(list(map(str, distinct)), list(map(list, distinct)), [], of_trial)

    labels = np.array([a[0].split("/")[0] == b.split("/")[0] for a, b in pairs])
    trials = ResolvedTrials(side([a for a, _ in pairs]), side([(b,) for _, b in pairs]), labels)
    trials.save(folder / "dev")
    shards = store(folder, utterances, shards=2, encoding="float32")
    data = Selection(source=SOURCE)
    return DevList(
        trials=str(folder / "dev"), shards=tuple(map(str, shards)), enroll=data, test=data
    )


def dev_eers(job):
    return [row["dev_eer"] for row in read_tsv(job.folder / "model" / "history.tsv")]


def test_it_is_the_centred_cosines_eer_and_changes_no_weight(corpus, tmp_path):
    utterances = utterances_of({f"d{n}": [5, 6, 7, 8, 9] for n in range(8)}, seed=1)
    random = np.random.default_rng(0)
    # Long enough to need no padding, and far from telling the speakers apart.
    utterances = [
        (entry, np.tile(values + random.normal(size=8).astype("f"), (6, 1)))
        for entry, values in utterances
    ]
    ids = [entry.utterance for entry, _ in utterances]
    pairs = [((a,), b) for a, b in combinations(ids, 2)]
    pairs += [((f"d{n}/0", f"d{n}/1"), b) for n in range(8) for b in ids[2::5]]
    dev = dev_list(tmp_path, utterances, [*pairs, (("d0/skipped",), "d0/0")])
    watched = Job(tmp_path / "watched", corpus | {"dev": dev}).run_here()
    unwatched = Job(tmp_path / "unwatched", corpus | {"dev": dev}, dev_utterances=0).run_here()
    assert watched.weights == unwatched.weights
    assert dev_eers(unwatched) == [""] * 3

    network = load_network(watched.folder / "model")
    with torch.no_grad():
        found = [
            network(torch.tensor(v)[None], layers=["embed.affine"])[0][0] for _, v in utterances
        ]
    vectors = dict(zip(ids, np.array(found) - np.mean(found, axis=0), strict=True))
    scores = [-cosine(sum(vectors[each] for each in a), vectors[b]) for a, b in pairs]
    false_alarms, hits, _ = roc_curve([a[0][:2] == b[:2] for a, b in pairs], scores)
    expected = 100 * np.interp(0, false_alarms + hits - 1, false_alarms)
    assert 5 < expected < 45
    assert float(dev_eers(watched)[-1]) == pytest.approx(expected, abs=0.01)


def test_a_large_sparse_list_is_cut_to_a_fixed_subset_of_both_kinds(tmp_path):
    utterances = utterances_of({f"d{n}": [3, 3] for n in range(500)})
    pairs = [((f"d{n}/0",), f"d{(n + (n % 20 > 0)) % 500}/1") for n in range(500)]
    dev = dev_list(tmp_path, utterances, pairs)
    trials = open_dev_trials(dev, 40)
    assert 38 <= len(trials.locations) <= 40
    assert min(trials.labels.sum(), (~trials.labels).sum()) >= 10
    assert open_dev_trials(dev, 40).locations == trials.locations
    assert len(open_dev_trials(dev, 1000).labels) == 500


def test_a_list_that_gives_no_eer_does_not_stop_training(tmp_path, caplog):
    pairs = [(("a/0",), "a/1"), (("a/0",), "b/0")]
    dev = dev_list(tmp_path, utterances_of({"a": [9, 9], "b": [9]}), pairs)
    assert open_dev_trials(dev, 3)
    assert open_dev_trials(dev, 1) is open_dev_trials(dev, 2) is None
    assert "needs target and non-target trials" in caplog.text
    Path(dev.shards[0]).unlink()
    assert open_dev_trials(dev, 3) is None
    assert f"no dev_eer. {dev.shards[0]}" in caplog.text
    replace(ResolvedTrials.load(Path(dev.trials)), labels=None).save(Path(dev.trials))
    assert open_dev_trials(dev, 3) is None
