"""From local speakers to turns, candidates and marks, where each voice is an axis of a space."""

import numpy as np
import pytest
import soundfile
import torch

from xvecflow.backend.backend import Backend
from xvecflow.backend.cosine import Cosine
from xvecflow.config.datasets import RttmSettings
from xvecflow.config.diarization import DiarizationSettings
from xvecflow.corpus.recordings import Recording
from xvecflow.diarization.clustering.labels import SpeakerCount
from xvecflow.diarization.diarizer import Diarizer
from xvecflow.diarization.local_speakers import LocalFrames
from xvecflow.diarization.overlap import find_candidates, find_overlapping_turns, to_turns
from xvecflow.diarization.rttm_stage import tune_threshold
from xvecflow.diarization.segmentation.activity import (
    CHUNK_FRAMES,
    FRAME_SECONDS,
    STEP_FRAMES,
    Activity,
)
from xvecflow.diarization.segmentation.segmenter import load_segmenter
from xvecflow.extraction.extractor import Extractor
from xvecflow.features.speech_times import SpeechTimes
from xvecflow.formats.rttm import Turn, read_rttm
from xvecflow.metrics.der import compare
from xvecflow.models.pretrained.registry import describe_import
from xvecflow.system.importing import network_of

VOICES = 4
COSINE = Backend(VOICES, (), Cosine())
# Start, end and voice. Two talk from 8 to 10 s, and from 19 to 20 s.
TALK = [(1, 10, 0), (8, 16, 1), (18, 24, 2), (19, 20, 0), (26, 30, 0)]


class Scene:
    """A frame's features are the voices in it, and an x-vector is their mean."""

    def __init__(self, talk, seconds=30, start=0, marks=None, local=None):
        """`local` gives each voice's number in a chunk. By default each chunk has its own order."""

        def voices(times):
            heard = np.zeros((len(times), VOICES), "f4")
            for first, last, voice in talk:
                heard[slice(*np.searchsorted(times, [first, last])), voice] = 1
            return heard

        last = max(0, round(seconds / FRAME_SECONDS) - CHUNK_FRAMES)
        firsts = np.union1d(np.arange(0, last, STEP_FRAMES), [last])
        grid = voices(start + 0.03 + np.arange(last + CHUNK_FRAMES) * FRAME_SECONDS)
        levels = np.zeros((len(firsts), 3, CHUNK_FRAMES), np.uint8)
        for chunk, first in enumerate(firsts):
            for voice, talks in enumerate(grid[first : first + CHUNK_FRAMES].T):
                levels[chunk, local[voice] if local else (voice + chunk) % 3, talks > 0] = 255
        marks = np.array(marks or [(start, start + seconds)], float)
        times = SpeechTimes(marks[:, 0], np.rint(100 * np.diff(marks)[:, 0]).astype(int), 0.01)
        self.frames = LocalFrames(Activity(start, start + seconds, firsts, levels), times, 1.5)
        centres = times.time_of(np.arange(times.frames.sum())) + 0.005
        self._sums = np.add.reduceat(voices(centres)[self.frames.kept], self.frames.cuts[:-1])
        vectors = np.array(list(map(self.embed, self.frames.pieces_of_parts())))
        noise = np.random.default_rng(0).normal(0, 0.01, vectors.shape)
        self.local = self.frames.speakers((vectors + noise).astype("f4"))

    def embed(self, pieces):
        return self._sums[pieces].sum(axis=0) / np.diff(self.frames.cuts)[pieces].sum()


def turns(*scenes, count=(), threshold=None, **settings):
    stretches, chosen = [each.local for each in scenes], DiarizationSettings(**settings)
    return find_overlapping_turns(stretches, COSINE, chosen, SpeakerCount(*count), threshold)


def expected(talk, within=0.05):
    return [
        (pytest.approx(start, abs=within), pytest.approx(end, abs=within), f"speaker{voice + 1}")
        for start, end, voice in talk
    ]


@pytest.mark.parametrize("clustering", ["ahc", "spectral", "vbx"])
def test_two_are_named_where_two_talk(clustering):
    count = (3, 3) if clustering == "spectral" else ()
    assert turns(Scene(TALK), clustering=clustering, count=count) == expected(TALK)


def test_parts_leave_out_overlap_unless_they_have_nothing_else():
    local = Scene(TALK).local
    is_mixed = np.sort(local.vectors, axis=1)[:, -2] > 0.1
    assert is_mixed.any()
    assert (is_mixed == (local.seconds_alone < 0.25)).all()


def test_two_voices_that_the_model_took_for_one_are_told_apart():
    talk = [(0, 4, 0), (4.6, 9, 1), (9.6, 15, 0), (15.6, 20, 1)]
    assert turns(Scene(talk, 20, local=[0] * VOICES), max_pause=0) == expected(talk)


@pytest.mark.parametrize(
    ("options", "speakers"),
    [
        ({"count": (2, 2)}, 2),
        ({"count": (1, 1)}, 1),
        ({"count": (6, None)}, 6),
        ({"threshold": -1}, 1),
        ({"threshold": 0.5}, 3),
    ],
)
def test_a_count_or_a_threshold_decides_the_speakers(options, speakers):
    assert len({turn.speaker for turn in turns(Scene(TALK), **options)}) == speakers


def test_a_brief_speaker_is_dissolved_only_in_a_long_recording():
    def speakers(seconds, **settings):
        scene = Scene([(0, 12, 0), (12, 14, 1), (14, seconds, 0)], seconds)
        return len({turn.speaker for turn in turns(scene, **settings)})

    assert (speakers(30), speakers(200), speakers(200, min_speaker=1)) == (2, 1, 2)


def test_blocks_share_their_speakers_and_leave_no_seam():
    talk = [(100, 112, 0), (112, 135, 1), (135, 143, 0)]
    blocks = Scene(talk, 20, 100), Scene(talk, 20, 120), Scene(talk, 3, 140)
    assert turns(*blocks, max_pause=0) == expected(talk)


def test_speech_marks_limit_the_turns_and_do_not_shift_them():
    found = turns(Scene(TALK, marks=[(5, 12), (21, 28)]))
    assert found == expected([(5, 10, 0), (8, 12, 1), (21, 24, 2), (26, 28, 0)])


def test_a_pause_is_bridged_unless_another_speaks_in_it():
    spans = [(0, 1, 7), (2, 3, 7), (3, 4, 5), (4, 5, 7), (5.4, 6, 5), (8, 9, 5)]
    assert to_turns(spans, 1.5) == expected(
        [(0, 3, 0), (3, 4, 1), (4, 5.2, 0), (5.2, 6, 1), (8, 9, 1)]
    )


def test_candidates_and_marks_hold_no_overlapped_speech():
    scene = Scene(TALK)
    *parts, whole = find_candidates(scene.local, COSINE, 3)
    pure = [each.members for each in parts if each.formed == np.inf]
    vectors = np.array([scene.embed(scene.frames.pieces_of_cluster(each)) for each in pure])
    assert vectors[vectors.argmax(axis=1).argsort()] == pytest.approx(np.eye(3, VOICES), abs=0.01)
    shares = sorted(map(scene.frames.share_of, [*pure, whole.members]))
    assert shares == pytest.approx(np.array([5, 6, 11, 22]) / 22, abs=0.01)
    assert scene.local.marked_vector(8, 12) == pytest.approx([0, 1, 0, 0], abs=0.03)
    assert scene.local.marked_vector(19.2, 19.8)[[0, 2]].min() > 0.5
    assert scene.local.marked_vector(16.5, 17.5) is scene.local.marked_vector(31, 33) is None


def test_a_threshold_is_tuned_on_local_speakers():
    scene, reference = Scene(TALK), [Turn(start, end, str(voice)) for start, end, voice in TALK]
    heard = iter([(Recording(name="r", utterances=["u"], reference=reference), [scene.local])])
    threshold = tune_threshold(heard, COSINE, DiarizationSettings(), RttmSettings())
    assert turns(scene, threshold=threshold) == expected(TALK)


def test_a_long_recording_is_voted_on_in_blocks_and_clustered_in_stages():
    talk = [(10 * n, 10 * n + 11, n % 3) for n in range(359)]
    assert turns(Scene(talk, 3600)) == expected(talk)


def test_real_overlap_and_spliced_speakers(campplus_checkpoint, segmentation_folder, speech):
    described = describe_import(campplus_checkpoint)
    extractor = Extractor(network_of(described, False), [described.layer], torch.device("cpu"))
    segmenter, backend = (
        load_segmenter(segmentation_folder),
        described.plain_cosine(described.layer),
    )
    diarizer = Diarizer(extractor, described.features, DiarizationSettings(), segmenter)
    # One speaker at a time would miss 28% of the first. The model hears one voice in the second.
    for folder, name, most in (
        ("meetings", "trn09", 0.22),
        ("dev-conversations", "dev-conv002", 0.15),
    ):
        samples, _ = soundfile.read(speech / folder / f"{name}.opus", dtype="float32")
        found = diarizer.turns([diarizer.embed_block(samples)], backend, SpeakerCount())
        assert (
            compare(read_rttm(speech / folder / "reference.rttm")[name], found).errors.rate < most
        )
    noise = np.random.default_rng(0).normal(0, 0.1, 48_000).astype("f4")
    assert (
        diarizer.embed_block(noise)
        is diarizer.embed_block(0 * noise)
        is diarizer.embed_block(noise[:100])
        is None
    )
