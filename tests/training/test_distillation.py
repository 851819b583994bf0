import numpy as np
import pytest
import torch
from sklearn.decomposition import PCA
from torch.nn import functional

from xvecflow.config.egs import EgsSettings
from xvecflow.config.training import TrainSettings
from xvecflow.corpus.selection import Selection
from xvecflow.egs.folder import EgsFolder, archive_name
from xvecflow.egs.sampler import NO_SPEAKER
from xvecflow.egs.stage import make_egs
from xvecflow.features.store import Entry, Shard, write_shard
from xvecflow.formats.xvectors import write_xvector_shard
from xvecflow.training.distillation import Targets, imitate, student_space
from xvecflow.training.job import TeacherFiles
from xvecflow.training.losses import classify

SPEAKERS = {"a1": "ann", "a2": "ann", "b1": "bob", "x1": "", "x2": "", "x3": ""}


@pytest.fixture
def egs(tmp_path):
    """Half of the frames have no speaker. Each utterance has a noisy copy, and a faster one."""
    shards = [tmp_path / "clean.feats", tmp_path / "copies.feats"]
    for path, copies in zip(shards, ([(1, "")], [(1, "noise"), (1.1, "")]), strict=True):
        with write_shard(path, "source", 2, "byte") as writer:
            for name, speaker in SPEAKERS.items():
                for copy in copies:
                    writer.add(Entry(name, speaker, 1, *copy), np.zeros((100, 2), np.float32))
    settings = EgsSettings(
        min_frames=20, max_frames=20, archives=1, examples_per_archive=1800, heldout_utterances=0
    )
    data = Selection(source="source")
    make_egs(shards[:1], shards[1:], tmp_path / "egs", data, settings, unlabelled=True)
    return EgsFolder(tmp_path / "egs"), shards


def test_unlabelled_audio_is_no_speaker_and_keeps_its_share(egs):
    folder, _ = egs
    assert folder.summary().speakers == ["ann", "sp1.1-ann", "bob", "sp1.1-bob"]
    assert folder.summary().examples_per_speaker == pytest.approx([225] * 4, abs=2)
    speakers = folder.examples(archive_name(0))[:, 3]
    assert (speakers == NO_SPEAKER).mean() == pytest.approx(0.5, abs=0.01)


def test_a_copy_has_the_target_of_its_clean_audio_at_its_speed(egs, tmp_path, caplog):
    folder, shards = egs
    random, heard, files = np.random.default_rng(0), {}, []
    names = [name for name in reversed(SPEAKERS) if name != "x2"]
    for speed, prefix in ((1, ""), (1.1, "sp1.1-")):
        vectors = random.normal(3, 1, (len(names), 4)).astype(np.float32)
        heard |= {(name, speed): vector for name, vector in zip(names, vectors, strict=True)}
        files.append(tmp_path / f"{speed}.safetensors")
        speakers = [prefix + SPEAKERS[name] for name in names]
        write_xvector_shard(files[-1], "source", names, speakers, np.ones(5), {"out": vectors})
    teacher = TeacherFiles(name="peer", layer="out", shards=tuple(map(str, files)))
    examples = folder.examples(archive_name(0))[:200]
    found = Targets(teacher, folder, shards, 6).of(examples)
    mean = np.average(list(heard.values()), axis=0, weights=[2] * 5 + [1] * 5)
    opened, (shard_of, entry_of) = list(map(Shard, shards)), folder.locations()
    for row, target in zip(examples[:, 0], found, strict=True):
        shard, entry = opened[shard_of[row]], entry_of[row]
        centred = heard.get((shard.utterances[entry], shard.speeds[entry]), mean) - mean
        expected = np.append(centred / (np.linalg.norm(centred) or 1), [0, 0])
        assert target == pytest.approx(expected, abs=1e-3)
    assert "skipped 3 of the 18" in caplog.text


def test_a_smaller_student_gets_the_principal_axes():
    vectors = (np.random.default_rng(0).normal(size=(500, 6)) * [1, 5, 2, 9, 3, 0.5] + 4).astype(
        "f4"
    )
    mean, axes = student_space(vectors, 3)
    expected = PCA(3).fit_transform(vectors)
    assert np.abs((vectors - mean) @ axes) == pytest.approx(np.abs(expected), abs=1e-2)


def test_the_loss_is_the_cosine_distance_of_chunks_that_have_a_target():
    targets = torch.tensor([[1.0, 0], [0, 1], [1, 0], [0, 0]])
    embeddings = torch.tensor([[3.0, 0], [4, 3], [4, 3], [1, 1]])
    distance, accuracy = imitate(embeddings, targets)
    assert distance == pytest.approx((0 + 0.4 + 0.2) / 4)
    assert accuracy == 0.5


def test_an_unlabelled_chunk_has_no_speaker_loss():
    torch.manual_seed(0)
    hidden, classifier = torch.randn(4, 3), torch.nn.Linear(3, 5)
    speakers = torch.tensor([2, NO_SPEAKER, 0, NO_SPEAKER])
    loss, _ = classify(hidden, classifier, speakers, TrainSettings(), 0, some_unlabelled=True)
    labelled = functional.cross_entropy(classifier(hidden[::2]), speakers[::2])
    assert loss.item() == pytest.approx(labelled.item() / 2)
