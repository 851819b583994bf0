import numpy as np
import pytest

from xvecflow.augment.stage import augment_shard
from xvecflow.config.augment import AugmentSettings
from xvecflow.config.datasets import SynthesisSettings
from xvecflow.config.features import FeatureSettings
from xvecflow.corpus.datasets.listing import list_dataset
from xvecflow.corpus.selection import Selection
from xvecflow.corpus.utterances import read_utterances, write_utterances
from xvecflow.features.stage import compute_features
from xvecflow.features.store import Shard
from xvecflow.synthesis.corpus import synthesise_corpus


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpus")
    synthesise_corpus(SynthesisSettings(speakers=3, sessions=2, utterances=1), folder / "audio")
    (folder / "audio" / "voice000" / "broken.wav").touch()
    write_utterances(folder / "table.tsv", list_dataset(folder / "audio").utterances)
    return folder / "table.tsv"


def stored(table, folder, count):
    features, augment = FeatureSettings(), AugmentSettings(copies=3, speeds=(0.9,))
    clean = [folder / f"clean{number}" for number in range(count)]
    copies = [folder / f"copies{number}" for number in range(count)]
    for number, path in enumerate(clean, 1):
        compute_features(table, path, "source", features, "byte", 15, number, count)
    for number, path in enumerate(copies, 1):
        augment_shard(table, clean, path, features, augment, number)
    assert sorted(folder.iterdir()) == sorted(clean + copies)
    return {
        (shard.utterances[n], shard.speeds[n], shard.corruptions[n]): shard.values(n)
        for shard in map(Shard, clean + copies)
        for n in range(len(shard))
    }


def test_copies_keep_the_clean_speech_frames_however_the_work_is_sharded(table, tmp_path):
    whole, split = stored(table, tmp_path / "1", 1), stored(table, tmp_path / "3", 3)
    assert len(whole) == 6 * 2 * 4
    assert {corruption for *_, corruption in whole} == {"", "reverb", "noise", "babble"}
    for (utterance, speed, corruption), values in whole.items():
        np.testing.assert_array_equal(split[utterance, speed, corruption], values)
        clean = whole[utterance, speed, ""]
        assert values.shape == clean.shape
        assert np.array_equal(values, clean) == (corruption == "")
        assert len(values) * speed == pytest.approx(len(whole[utterance, 1, ""]), rel=0.05)


def test_an_excluded_speaker_is_neither_copied_nor_heard(table, tmp_path):
    features, augment = FeatureSettings(), AugmentSettings(kinds=("babble",))
    others = [each for each in read_utterances(table) if each.speaker != "voice002"]
    write_utterances(tmp_path / "others.tsv", others)
    cases = {table: Selection(exclude_speakers=("voice002",)), tmp_path / "others.tsv": None}
    results = set()
    for listed, excluded in cases.items():
        compute_features(listed, tmp_path / "clean", "source", features, "byte", 15)
        augment_shard(
            listed, [tmp_path / "clean"], tmp_path / "out", features, augment, 1, excluded
        )
        results.add((tmp_path / "out").read_bytes())
    assert len(results) == 1
