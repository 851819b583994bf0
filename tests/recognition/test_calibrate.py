"""`xvecflow calibrate`, on a system of release 0.1."""

import shutil
from hashlib import sha256
from pathlib import Path

import numpy as np
import pytest
import soundfile
from cli.conftest import xvecflow  # noqa: F401
from projects import voices
from recognition.test_false_accepts import STORED, system_of

from xvecflow import System
from xvecflow.backend.backend import Backend
from xvecflow.backend.cosine import Cosine
from xvecflow.formats.checksums import CHECKSUMS, read_checksums

# ruff: noqa: F811


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    """The network is untrained, so a speaker's recordings are cut from one clip."""
    clips, folder = tmp_path_factory.mktemp("clips"), tmp_path_factory.mktemp("calls")
    names = voices(clips, 6)
    for speaker, name in enumerate(names[:: len(names) // 6]):
        samples, rate = soundfile.read(clips / name)
        (folder / f"s{speaker}").mkdir()
        for number in range(3):
            soundfile.write(folder / f"s{speaker}/{number}.wav", samples[160 * number :], rate)
    return folder, sorted(folder.rglob("*.wav"))


@pytest.fixture
def old(tmp_path_factory):
    folder = tmp_path_factory.mktemp("system")
    Backend(Backend.load(STORED / "backend.safetensors").dim, (), Cosine()).save(folder / "cosine")
    return system_of(folder, folder / "cosine")


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def test_the_new_system_decides_and_the_old_one_is_untouched(old, labelled, xvecflow):
    folder, files = labelled
    before = contents(old)
    said = xvecflow("calibrate", old, folder, "-o", "new")
    assert "left out of the fit, in 3 folds" in said.out
    assert f"on all 6 speakers ({len(files)} recordings)" in said.out
    assert "has only 6 speakers" in said.err
    assert contents(old) == before
    ran = xvecflow("verify", "new", files[0], files[0], "--false-accept", "10%", "--json")
    assert (ran.json[0]["same"], ran.json[0]["llr"] > 0) == (True, True)
    assert "damaged" not in ran.err
    stored = contents("new")
    del stored[CHECKSUMS]
    assert read_checksums(Path("new")) == {k: sha256(v).hexdigest() for k, v in stored.items()}
    np.testing.assert_array_equal(System("new").embed(files[0]), System(old).embed(files[0]))
    xvecflow("enroll", old, "people.db", "ann", files[0])
    ask = ("identify", "new", "people.db", files[0], "--false-accept", "10%", "--json")
    assert xvecflow(*ask).json[0]["speaker"] == "ann"


def test_kept_centring_keeps_the_scores_and_bad_audio_is_named(old, labelled, xvecflow):
    shutil.copytree(labelled[0], "mine")
    soundfile.write(next(Path("mine").iterdir()) / "quiet.wav", np.zeros(16000), 16000)
    said = xvecflow("calibrate", old, "mine", "-o", "new", "--keep-centring", "--json")
    assert "quiet.wav: silent" in said.err
    found, pair = said.json, labelled[1][::5][:2]
    assert (found["recentred"], found["utterances"]) == (False, len(labelled[1]))
    assert (found["before"]["eer"], found["before"]["cllr"]) == (found["after"]["eer"], None)
    assert System("new").verify(*pair).score == System(old).verify(*pair).score


def test_too_little_data_and_a_used_folder_are_refused_and_nothing_is_left(old, labelled, xvecflow):
    folder = labelled[0]
    assert "not an empty folder" in xvecflow("calibrate", old, folder, "-o", old, status=1).err
    for speaker in sorted(folder.iterdir())[:3]:
        shutil.copytree(speaker, f"few/{speaker.name}")
    assert "few: has 3 speakers, 3 of" in xvecflow("calibrate", old, "few", "-o", "x", status=1).err
    Path("few/mute").mkdir()
    soundfile.write("few/mute/1.wav", np.zeros(16000), 16000)
    said = xvecflow("calibrate", old, "few", "-o", "x", status=1)
    assert "3 speakers with usable audio" in said.err
    assert sorted(path.name for path in Path().iterdir()) == ["few"]


def test_labels_that_are_not_speakers_are_refused(old, labelled, xvecflow):
    # Every 'speaker' has the same six voices, so the non-targets score highest.
    for speaker in "abcd":
        Path("mixed", speaker).mkdir(parents=True)
        for number, path in enumerate(labelled[1][:: len(labelled[1]) // 6]):
            shutil.copy(path, f"mixed/{speaker}/{number}.wav")
    assert "no better than chance" in xvecflow("calibrate", old, "mixed", "-o", "x", status=1).err
    assert not Path("x").exists()
