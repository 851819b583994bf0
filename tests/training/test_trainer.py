import multiprocessing
import os
import signal
import time
from functools import partial

import pytest
import torch
from stored import egs_of, store, utterances_of
from training.jobs import EVERYTHING, XCONFIG, Job, small_corpus

from xvecflow.config.features import FeatureSettings
from xvecflow.config.training import TrainSettings
from xvecflow.egs.pack_stage import pack_egs
from xvecflow.errors import InputError
from xvecflow.formats.tsv import read_tsv
from xvecflow.hardware.device import training_dtype
from xvecflow.models.weights import load_network
from xvecflow.training import job
from xvecflow.training.learner import Learner
from xvecflow.training.stage import train_network

STEPS_PER_EPOCH = 10

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


class Killed(BaseException):
    pass


@pytest.fixture(scope="module")
def train(tmp_path_factory):
    data = tmp_path_factory.mktemp("data")
    shards = store(data, utterances_of({f"s{n}": [60] * 10 for n in range(8)}))
    egs = egs_of(data / "egs", shards, min_frames=20, max_frames=40)

    def run(folder, key="key", **changes):
        usual = {"device": "cpu", "epochs": 3, "batch_size": 16, "lr": 0.02}
        features, settings = FeatureSettings(num_mel_bins=8), TrainSettings(**usual | changes)
        train_network(egs, shards, folder / "finished", key, "m", XCONFIG, features, settings)
        return (folder / "model" / "weights.safetensors").read_bytes()

    return run


@pytest.fixture(scope="module")
def uninterrupted(train, tmp_path_factory):
    return train(tmp_path_factory.mktemp("whole"))


@pytest.fixture
def at_step(monkeypatch):
    """Call a function before one step, counted over all runs. Returns the steps taken."""

    def arrange(number, act):
        taken, step = [], Learner.step

        def counted(learner, *arguments):
            taken.append(len(taken))
            if taken[-1] == number:
                act(learner)
            return step(learner, *arguments)

        monkeypatch.setattr(Learner, "step", counted)
        return taken

    return arrange


def kill(_):
    raise Killed


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
@pytest.mark.parametrize("loss", ["softmax", "aam"])
def test_it_learns_and_accounts_for_each_epoch(train, tmp_path, capsys, loss, device):
    train(tmp_path, loss=loss, device=device, epochs=4.5)
    rows = [
        {key: float(value) for key, value in row.items() if key != "dev_eer"}
        for row in read_tsv(tmp_path / "model" / "history.tsv")
    ]
    assert [row["steps"] for row in rows] == [10, 10, 10, 10, 5]
    assert rows[-1]["heldout_accuracy"] > 0.9
    assert rows[-1]["heldout_loss"] < rows[0]["heldout_loss"]
    assert (rows[0]["frames"], rows[0]["batch_size"]) == (4800, 16)
    for row in rows:
        parts = sum(value for key, value in row.items() if key.endswith("_seconds"))
        assert row["seconds"] == pytest.approx(parts, rel=1e-4)
    assert "100%  epoch 5/5" in capsys.readouterr().err
    assert load_network(tmp_path / "model").classifier.out_features == 8


def test_the_seed_decides_the_weights(train, uninterrupted, tmp_path):
    assert train(tmp_path / "same") == uninterrupted
    assert train(tmp_path / "other", seed=1) != uninterrupted


@pytest.mark.parametrize(("minutes", "repeated"), [(5, 7), (1e-9, 0)])
def test_a_killed_run_resumes_to_the_same_weights(
    train, uninterrupted, tmp_path, at_step, minutes, repeated
):
    taken = at_step(17, kill)
    with pytest.raises(Killed):
        train(tmp_path, checkpoint_minutes=minutes)
    assert not (tmp_path / "finished").exists()
    assert train(tmp_path) == uninterrupted
    assert len(taken) == 3 * STEPS_PER_EPOCH + 1 + repeated
    assert [row["steps"] for row in read_tsv(tmp_path / "model" / "history.tsv")] == ["10"] * 3


@pytest.mark.parametrize("optimizer", ["sgd", "muon"])
def test_every_technique_at_once_learns_and_resumes(train, tmp_path, at_step, optimizer):
    train = partial(train, **EVERYTHING, optimizer=optimizer, epochs=6, checkpoint_minutes=1e-9)
    whole = train(tmp_path / "whole")
    rows = list(read_tsv(tmp_path / "whole" / "model" / "history.tsv"))
    assert [int(row["batch_size"]) for row in rows] == [16, 16, 16, 25, 25, 25]
    assert [int(row["steps"]) for row in rows] == [10, 10, 10, 7, 6, 7]
    assert int(rows[4]["frames"]) == 25 * (30 + 35 + 40 + 20 + 25 + 30)
    assert float(rows[-1]["heldout_accuracy"]) > 0.9
    assert load_network(tmp_path / "whole" / "model").classifier.weight.shape == (8, 16)
    at_step(41, kill)
    with pytest.raises(Killed):
        train(tmp_path / "cut")
    assert train(tmp_path / "cut") == whole


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_loses_no_step(train, uninterrupted, tmp_path, at_step, number):
    taken = at_step(13, lambda _: os.kill(os.getpid(), number))
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path)
    assert train(tmp_path) == uninterrupted
    assert len(taken) == 3 * STEPS_PER_EPOCH


@pytest.mark.parametrize("damage", [lambda b: b[:-9], lambda b: b[:-1] + bytes([b[-1] ^ 1])])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(
    train, uninterrupted, tmp_path, at_step, caplog, damage
):
    at_step(25, kill)
    with pytest.raises(Killed):
        train(tmp_path)
    newest = max((tmp_path / "checkpoints").iterdir())
    newest.write_bytes(damage(newest.read_bytes()))
    assert train(tmp_path) == uninterrupted
    assert f"{newest} is damaged" in caplog.text
    assert "Resuming from step 10 of 30" in caplog.text


def test_a_checkpoint_of_other_settings_is_not_used(train, uninterrupted, tmp_path, at_step):
    at_step(15, kill)
    with pytest.raises(Killed):
        train(tmp_path, key="other", lr=0.001)
    assert train(tmp_path) == uninterrupted


def test_a_loss_that_is_not_finite_keeps_the_last_good_checkpoint(
    train, uninterrupted, tmp_path, at_step
):
    at_step(14, lambda learner: learner.network.classifier.weight.data.fill_(torch.nan))
    with pytest.raises(InputError, match=r"not finite at step 15\. Lower train\.lr"):
        train(tmp_path, checkpoint_minutes=1e-9)
    assert not (tmp_path / "model").exists()
    assert max((tmp_path / "checkpoints").iterdir()).name.startswith("step-0000000014")
    assert train(tmp_path) == uninterrupted


def test_a_finished_model_is_not_trained_again(train, tmp_path, at_step):
    weights = train(tmp_path)
    (tmp_path / "finished").unlink()
    at_step(0, kill)
    assert train(tmp_path) == weights
    assert (tmp_path / "finished").exists()


def test_packed_archives_and_scratch_give_the_weights_of_the_index(tmp_path, at_step):
    corpus = small_corpus(tmp_path)
    expected = Job(tmp_path / "index", corpus).run_here().weights
    packed = [tmp_path / "packed-1", tmp_path / "packed-2"]
    for number, output in enumerate(packed, 1):
        pack_egs(corpus["egs"], corpus["shards"], output, number, 2)
    assert Job(tmp_path / "packed", corpus | {"packed": packed}).run_here().weights == expected

    # Once training has begun, only the copies are read.
    at_step(0, lambda _: [shard.write_bytes(b"") for shard in corpus["shards"]])
    assert Job(tmp_path / "near", corpus, scratch=str(tmp_path)).run_here().weights == expected


# The writer's lock alone is held by the first rank of a job that was killed.
@pytest.mark.parametrize("lock", [job.JOB_LOCK, job.WRITER_LOCK])
def test_a_second_trainer_waits_for_the_first(train, tmp_path, monkeypatch, at_step, lock):
    context = multiprocessing.get_context("fork")
    holding, waiting = context.Event(), context.Event()

    def first_trainer():
        with job.lock_folder(tmp_path, lock):
            holding.set()
            waiting.wait(60)
            time.sleep(0.2)
            (tmp_path / "model").mkdir()
            (tmp_path / "model" / "weights.safetensors").write_bytes(b"of the first")

    first = context.Process(target=first_trainer)
    first.start()
    assert holding.wait(60)
    monkeypatch.setattr(job.logger, "warning", lambda *_: waiting.set())
    at_step(0, kill)
    assert train(tmp_path) == b"of the first"
    first.join()


def test_asking_for_a_missing_gpu_is_an_error(train, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(InputError, match=r"train\.device is 'cuda', but .* no GPU"):
        train(tmp_path, device="cuda")


@pytest.mark.parametrize(("has_bf16", "dtype"), [(True, torch.bfloat16), (False, torch.float16)])
def test_precision_follows_the_card(monkeypatch, has_bf16, dtype):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: has_bf16)
    assert training_dtype(torch.device("cuda")) == dtype


@pytest.mark.parametrize("flags", ["avx2", "avx512_bf16"])
def test_a_cpu_trains_in_bfloat16_if_asked_and_warns_without_the_instructions(
    train, tmp_path, monkeypatch, caplog, flags
):
    monkeypatch.setattr("xvecflow.config.cpu.cpu_flags", lambda: frozenset([flags]))
    train = partial(train, optimizer="muon", loss="aam", epochs=5)
    assert train(tmp_path / "half", cpu_precision="bfloat16") != train(tmp_path / "single")
    *_, last = read_tsv(tmp_path / "half" / "model" / "history.tsv")
    assert float(last["heldout_accuracy"]) > 0.9
    assert caplog.text.count("train.cpu_precision: This machine's CPU has no") == (flags == "avx2")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
def test_each_precision_and_optimiser_learns_and_resumes(
    train, tmp_path, monkeypatch, at_step, dtype, optimizer
):
    train = partial(train, optimizer=optimizer)
    monkeypatch.setattr("xvecflow.training.learner.training_dtype", lambda *_: dtype)
    whole = train(tmp_path / "whole", loss="aam", epochs=5)
    *_, last = read_tsv(tmp_path / "whole" / "model" / "history.tsv")
    assert float(last["heldout_accuracy"]) > 0.9
    at_step(25, kill)
    with pytest.raises(Killed):
        train(tmp_path / "cut", loss="aam", epochs=5)
    assert train(tmp_path / "cut", loss="aam", epochs=5) == whole
