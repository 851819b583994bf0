import pytest
import torch
from stored import egs_of, store, utterances_of
from training.jobs import Job, small_corpus

from xvecflow.config.model_card import read_card
from xvecflow.errors import InputError
from xvecflow.formats.tsv import read_tsv
from xvecflow.models.weights import load_network


@pytest.fixture(scope="module", params=["softmax", "aam"])
def base(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("base")
    return Job(folder, small_corpus(folder), loss=request.param, epochs=6).run_here()


@pytest.fixture(scope="module")
def mine(tmp_path_factory):
    """Two of the base's speakers, who come after four new ones and so change rows."""
    folder = tmp_path_factory.mktemp("mine")
    utterances = utterances_of({name: [60] * 10 for name in ("s0", "s1")})
    utterances += utterances_of({f"new{n}": [60] * 10 for n in range(4)}, seed=5)
    shards = store(folder, utterances)
    return {"egs": egs_of(folder / "egs", shards, min_frames=20, max_frames=40), "shards": shards}


def tune(base, folder, corpus, **settings):
    loss = base.arguments["train"].loss
    return Job(folder, corpus | {"init": base.folder / "model"}, loss=loss, **settings).run_here()


def test_it_starts_from_the_weights_and_keeps_known_speakers_rows(base, mine, tmp_path):
    model = tune(base, tmp_path, mine, epochs=0).folder / "model"
    assert read_card(model).speakers[4:] == ("s0", "s1")
    ours, theirs = (load_network(each).state_dict() for each in (model, base.folder / "model"))
    for name in ("classifier.weight", "classifier.bias"):
        assert torch.equal(ours.pop(name)[4:], theirs.pop(name)[:2])
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


def test_new_speakers_are_known_at_once_and_it_beats_starting_afresh(base, mine, tmp_path):
    def last_row(job):
        *_, row = read_tsv(job.folder / "model" / "history.tsv")
        return float(row["train_accuracy"]), float(row["heldout_loss"])

    accuracy, _ = last_row(tune(base, tmp_path / "still", mine, epochs=1, lr=1e-9))
    assert accuracy > 0.8
    brief = {"epochs": 1, "lr": 0.005, "subcenters": 2}
    _, tuned = last_row(tune(base, tmp_path / "tuned", mine, **brief))
    afresh = Job(tmp_path / "afresh", mine, loss=base.arguments["train"].loss, **brief)
    assert tuned < last_row(afresh.run_here())[1] / 2


def test_weights_replaced_since_planning_are_refused(base, mine, tmp_path):
    with pytest.raises(InputError, match="has changed since this run began"):
        tune(base, tmp_path, mine | {"init_key": "of other weights"})
