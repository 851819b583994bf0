"""The jobs after extraction, on stored x-vectors whose speakers are known."""

import numpy as np
import pytest

from xvecflow.backend.backend import Backend
from xvecflow.backend.cosine import Cosine
from xvecflow.backend.evaluation import Choice, write_choice
from xvecflow.config.datasets import RttmSettings
from xvecflow.corpus.recordings import Recording, write_recordings
from xvecflow.corpus.trials.resolved import ResolvedTrials, Side
from xvecflow.diarization.rttm_stage import write_rttm
from xvecflow.diarization.scoring import read_outcome
from xvecflow.diarization.shards import Candidates, SystemKey, write_candidates, write_windows
from xvecflow.diarization.side_files import SideFiles
from xvecflow.diarization.thresholds import SystemDiarization, read_threshold, write_diarization
from xvecflow.diarization.trials import score_diarized, tune_stop
from xvecflow.diarization.turns import Spacing
from xvecflow.features.speech_times import SpeechTimes, write_speech_times
from xvecflow.formats.rttm import Turn, read_rttm
from xvecflow.formats.scores import UNSCORED, read_scores

ANN, BOB, CAT = np.eye(3, dtype="f4")


@pytest.fixture
def backend(tmp_path):
    Backend(3, (), Cosine()).save(tmp_path / "backend.safetensors")
    return tmp_path / "backend.safetensors"


def test_both_sides_are_diarized_and_skipped_audio_never_matches(tmp_path, backend):
    def split(first, second, score):
        merges = np.array([[np.inf, np.inf, score], [score, score, -np.inf]])
        found = Candidates(np.array([first, second, first + second]), np.r_[0.5, 0.5, 1], *merges)
        return {SystemKey("x", "backend"): found}

    # Bob alone, split in two, has a part that sounds like Ann.
    talks = {"ac": split(ANN, CAT, 0.1), "bc": split(BOB, CAT, 0.2), "b": split(9 * BOB, ANN, 0.8)}
    write_candidates(tmp_path / "candidates", talks, [10.0] * 3)
    enroll = Side(["ac", "gone"], [["ac"], ["gone"]], ["", ""], np.array([0, 0, 0, 1]))
    tests = ["bc", "b", "gone"]
    test = Side(tests, [[each] for each in tests], [""] * 3, np.array([0, 1, 2, 0]))
    ResolvedTrials(enroll, test, np.array([True, False, False, False])).save(tmp_path / "trials")
    given, sides = (
        (tmp_path / "trials", backend),
        [SideFiles(candidates=(tmp_path / "candidates",))],
    )

    def scores(*threshold):
        score_diarized(*given, tmp_path / "out", tmp_path / "seconds", "x", *sides * 2, threshold)
        return read_scores(tmp_path / "out").tolist()

    assert scores() == pytest.approx([1, 1, UNSCORED, UNSCORED])
    tune_stop(*given, tmp_path / "stop", "x", *sides * 2)
    assert read_threshold(tmp_path / "stop") < 0.8
    target, other, *skipped = scores(tmp_path / "stop")
    assert (target > 0.45, other < 0.12, skipped) == (True, True, [UNSCORED] * 2)


@pytest.fixture
def diarized(tmp_path, backend):
    """Ann speaks from 20 s to 26 s and Bob from 30 s to 36 s, in the utterance `u`."""
    write_choice(tmp_path, Choice(model="m", layer="x", backend="cosine", chosen_on=None))
    vectors = np.array([*[ANN] * 8, *[BOB] * 7])
    write_windows(tmp_path / "windows", Spacing(150, 75), {"u": {"x": vectors}})
    times = SpeechTimes(np.array([20.0, 30.0]), np.array([600, 600]), 0.01)
    write_speech_times(tmp_path / "speech", {"u": times})

    def run(*recordings, **settings):
        write_recordings(tmp_path / "listed", recordings)
        inputs = tmp_path / "listed", [tmp_path / "windows"], [tmp_path / "speech"]
        write_rttm(
            tmp_path, *inputs, tmp_path / "out", tmp_path / "outcome", RttmSettings(**settings)
        )
        return read_outcome(tmp_path / "outcome")

    return run


def test_rttm_has_the_recordings_times_and_is_empty_for_skipped_audio(tmp_path, diarized):
    turns = [Turn(20, 26, "ann"), Turn(30, 36, "bob")]
    talk = Recording(name="day 1/talk", utterances=["u"], reference=turns)
    quiet = Recording(name="quiet", utterances=["skipped"], reference=[Turn(0, 4, "ann")])
    outcome = diarized(talk, quiet, collar=0)
    assert (outcome.errors, outcome.empty) == (pytest.approx((16, 4, 0, 0)), 1)
    assert (tmp_path / "out/quiet.rttm").read_text() == ""
    assert read_rttm(tmp_path / "out/day%201%2Ftalk.rttm") == {
        "day 1/talk": [(20, 26, "speaker1"), (30, 36, "speaker2")]
    }
    write_diarization(tmp_path, SystemDiarization(threshold=-1))
    tuned, given = diarized(talk), diarized(talk, threshold=0.5)
    assert (tuned.stop, tuned.right_count) == ("tuned threshold", 0)
    assert (given.stop, given.right_count) == ("given threshold", 1)


def test_a_recording_whose_speech_is_not_scored_is_drawn_without_a_rate(diarized):
    talk = Recording(name="r", utterances=["u"], reference=[Turn(20, 26, "ann")], scored=[(0, 9)])
    (example,) = diarized(talk).examples
    assert example.errors is None
