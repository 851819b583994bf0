"""A segmentation model and its results as they were first stored, which must keep opening."""

from pathlib import Path

import numpy as np
import pytest

from xvecflow.backend.backend import Backend
from xvecflow.backend.cosine import Cosine
from xvecflow.config.diarization import DiarizationSettings
from xvecflow.diarization.clustering.labels import SpeakerCount
from xvecflow.diarization.embedded import turns_of
from xvecflow.diarization.segmentation.activity import read_activities
from xvecflow.diarization.segmentation.segmenter import load_segmenter
from xvecflow.diarization.shards import read_segments

FOLDER = Path(__file__).parent / "segmentation-1"


def test_a_stored_network_gives_the_activity_that_was_stored_with_it():
    stored = read_activities(FOLDER / "activity.safetensors")["sweep"]
    sweep = np.sin(2000 * (np.arange(160_000) / 16000) ** 2).astype("f4")
    found = load_segmenter(FOLDER)(sweep, 16000, offset=5)
    assert (found.start, found.end, list(found.firsts)) == (stored.start, stored.end, [0])
    assert np.ptp(stored.levels, axis=2).max() > 10
    assert abs(found.levels.astype(int) - stored.levels).max() <= 1


def test_stored_local_speakers_give_their_turns():
    ((name, local),) = read_segments([FOLDER / "local-speakers.safetensors"], [FOLDER], "x")
    backend = Backend(4, (), Cosine())
    turns = turns_of([local], backend, DiarizationSettings(), SpeakerCount(), None)
    assert (name, [turn.speaker for turn in turns]) == ("talk", ["speaker1", "speaker2"])
    assert [*turns[0][:2], *turns[1][:2]] == pytest.approx([1, 10, 8, 14], abs=0.03)
