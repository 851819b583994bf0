import subprocess
import sys
from itertools import pairwise

import numpy as np
import pytest
import soundfile

from xvecflow.config.datasets import SynthesisSettings
from xvecflow.config.features import FeatureSettings
from xvecflow.features.front_end import FrontEnd
from xvecflow.formats.rttm import read_rttm
from xvecflow.synthesis.corpus import synthesise_corpus
from xvecflow.synthesis.layout import listed_files, recordings

SETTINGS = SynthesisSettings(speakers=20, sessions=3, utterances=2, first_speaker=5)


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("voices") / "corpus"
    synthesise_corpus(SETTINGS, folder)
    return folder


@pytest.fixture(scope="module")
def audio(corpus):
    return [soundfile.read(corpus / item.path, dtype="float32")[0] for item in recordings(SETTINGS)]


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def test_the_layout_names_exactly_the_files_written(corpus):
    paths = [item.path for item in recordings(SETTINGS)]
    assert sorted(paths) == sorted(contents(corpus))
    assert paths[0] == "voice005/session0/voice005-0-0.wav"
    assert (
        len({path.split("/")[-1] for path in paths}) == len(set(contents(corpus).values())) == 120
    )
    info = soundfile.info(corpus / paths[0])
    assert (info.samplerate, info.channels, info.subtype) == (16000, 1, "PCM_16")


def test_the_layout_needs_no_numpy():
    code = "import sys, xvecflow.synthesis.layout; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_a_recording_depends_on_its_numbers_and_the_seed_alone(corpus, tmp_path):
    few = {"speakers": 1, "sessions": 2, "utterances": 1, "first_speaker": 9}
    synthesise_corpus(SynthesisSettings(**few), tmp_path / "same")
    synthesise_corpus(SynthesisSettings(**few, seed=1), tmp_path / "other")
    same, other = contents(tmp_path / "same"), contents(tmp_path / "other")
    assert len(same) == 2
    for path, content in same.items():
        assert (corpus / path).read_bytes() == content != other[path]


def test_an_earlier_corpus_is_replaced_whole(tmp_path):
    one = {"speakers": 1, "sessions": 1, "utterances": 1, "seconds": 0.5}
    synthesise_corpus(SynthesisSettings(**one), tmp_path / "corpus")
    synthesise_corpus(SynthesisSettings(**one, first_speaker=1), tmp_path / "corpus")
    assert list(contents(tmp_path)) == ["corpus/voice001/session0/voice001-0-0.wav"]


def test_lengths_vary_around_the_mean_and_nothing_clips(audio):
    seconds = np.array([len(samples) for samples in audio]) / 16000
    assert seconds.mean() == pytest.approx(3, abs=0.1)
    assert 2.39 < seconds.min() < 2.5 < 3.5 < seconds.max() < 3.61
    assert all(0.01 < abs(samples).max() < 0.9 for samples in audio)


def test_the_energy_detector_finds_the_pauses(audio):
    decisions = [FrontEnd(FeatureSettings()).speech(samples) for samples in audio]
    assert all(0.6 < speech.mean() < 0.98 for speech in decisions)
    assert not any(speech[0] for speech in decisions)


def test_identity_survives_mean_normalisation_without_being_obvious(audio):
    front_end = FrontEnd(FeatureSettings())
    frames = [front_end(samples).values for samples in audio]
    scale = np.concatenate(frames).std(axis=0)
    vectors = np.array([np.cov((values / scale).T).ravel() for values in frames])
    vectors -= vectors.mean(axis=0)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)

    voice = np.array([item.voice_number for item in recordings(SETTINGS)])
    session = np.array([item.session_number for item in recordings(SETTINGS)])
    across_sessions = session[:, None] < session
    scores, is_target = (vectors @ vectors.T)[across_sessions], (voice[:, None] == voice)
    targets, others = scores[is_target[across_sessions]], scores[~is_target[across_sessions]]
    eer = min(max(np.mean(targets < limit), np.mean(others >= limit)) for limit in targets)
    assert 0.03 < eer < 0.25


def test_conversations_are_listed_beforehand_and_their_reference_spans_them(tmp_path):
    settings = SynthesisSettings(speakers=3, first_speaker=7, conversations=3, seconds=0.5)
    synthesise_corpus(settings, tmp_path / "talks")
    files = sorted(tmp_path.glob("talks/*.wav"))
    assert [file.name for file in files] == [path for path, _, _ in listed_files(settings)]
    reference = read_rttm(tmp_path / "talks" / "reference.rttm")
    for file in files:
        turns = reference[file.stem]
        assert turns[-1].end == pytest.approx(soundfile.info(file).duration, abs=1e-3)
        assert {turn.speaker for turn in turns} <= {"voice007", "voice008", "voice009"}
        assert all(a.end == b.start and a.speaker != b.speaker for a, b in pairwise(turns))
