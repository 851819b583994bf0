"""From windows to turns, on x-vectors whose speakers are known."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from models.example_networks import DIM, random_network, shipped

from xvecflow.backend.backend import Backend
from xvecflow.backend.cosine import Cosine
from xvecflow.config.datasets import RttmSettings
from xvecflow.config.diarization import DiarizationSettings
from xvecflow.config.features import FeatureSettings
from xvecflow.corpus.recordings import Recording
from xvecflow.diarization.clustering.labels import SpeakerCount
from xvecflow.diarization.clustering.registry import METHODS
from xvecflow.diarization.diarizer import Diarizer
from xvecflow.diarization.rttm_stage import tune_threshold
from xvecflow.diarization.shards import SystemKey
from xvecflow.diarization.turns import Segment, Spacing, Windows, find_turns, to_turns
from xvecflow.extraction.extractor import Extractor
from xvecflow.features.front_end import FrontEnd
from xvecflow.features.speech_times import SpeechTimes
from xvecflow.formats.rttm import Turn
from xvecflow.metrics.der import compare

COSINE, SPACING = Backend(64, (), Cosine()), Spacing(150, 75)
SETTINGS = DiarizationSettings(max_pause=1, min_speaker=2)


def segment_of(turns, offset=0.0):
    """A window's x-vector is the mean of its frames' speakers, each an axis, with some noise."""
    speaker = np.full(round(100 * (turns[-1].end - offset)), -1)
    for turn in turns:
        speaker[round(100 * (turn.start - offset)) : round(100 * (turn.end - offset))] = (
            turn.speaker
        )
    frames, random = np.eye(64)[speaker[speaker >= 0]], np.random.default_rng(0)
    windows = Windows(len(frames), SPACING)
    means = np.array(
        [frames[a:b].mean(0) for a, b in zip(windows.starts, windows.ends, strict=True)]
    )
    vectors = (means + random.normal(0, 0.05, means.shape)).astype(np.float32)
    return Segment(vectors, SpeechTimes.of(speaker >= 0, FeatureSettings(), offset), SPACING)


def talk(speakers, offset=0.0):
    return [Turn(offset + 5.2 * n, offset + 5.2 * n + 4, each) for n, each in enumerate(speakers)]


@given(st.integers(1, 2000), st.integers(1, 200), st.floats(0.01, 1))
def test_windows_cover_the_speech_and_each_speaks_for_a_part_of_itself(frames, length, share):
    windows = Windows(frames, Spacing(length, max(1, round(share * length))))
    assert set(windows.ends - windows.starts) == {min(frames, length)}
    assert (windows.edges[0], windows.edges[-1]) == (0, frames)
    assert (np.diff(windows.edges) > 0).all()
    assert (windows.starts <= windows.edges[:-1]).all()
    assert (windows.edges[1:] <= windows.ends).all()


@pytest.mark.parametrize("speakers", ["0000", "0101", "012301"])
@pytest.mark.parametrize("stop", ["count", "threshold", "neither"])
def test_each_way_to_stop_finds_the_turns(speakers, stop):
    turns = talk(speakers, offset=100)
    given = {
        "count": {"count": SpeakerCount.of(len(set(speakers)))},
        "threshold": {"threshold": 0.4},
    }
    found = find_turns([segment_of(turns, 97)], COSINE, SETTINGS, **given.get(stop, {}))
    assert [turn.speaker for turn in found] == [f"speaker{int(each) + 1}" for each in speakers]
    np.testing.assert_allclose([x[:2] for x in found], [x[:2] for x in turns], atol=1e-9)


def test_short_pauses_are_shared_between_the_turns_around_them():
    found = find_turns(
        [segment_of(talk("001"))], COSINE, DiarizationSettings(), count=SpeakerCount.of(2)
    )
    np.testing.assert_allclose([turn[:2] for turn in found], [(0, 9.8), (9.8, 14.4)])


def test_a_brief_speaker_is_kept_only_if_asked_for():
    segments = [segment_of([Turn(0, 6, "0"), Turn(8, 10, "1"), Turn(12, 18, "0")])]
    for least, stop, count in [
        (3, {"threshold": 0.4}, 1),
        (0, {"threshold": 0.4}, 2),
        (3, {"count": SpeakerCount.of(2)}, 2),
    ]:
        found = find_turns(segments, COSINE, DiarizationSettings(min_speaker=least), **stop)
        assert len({turn.speaker for turn in found}) == count


def test_segments_of_a_recording_are_clustered_together():
    parts = [talk("01"), talk("1", 50), talk("20", 80)]
    segments = [segment_of(turns, turns[0].start) for turns in parts]
    found = find_turns(segments, COSINE, SETTINGS, threshold=0.4)
    assert compare([turn for turns in parts for turn in turns], found, collar=0).errors.rate < 1e-9


def test_no_turn_is_empty_and_no_speaker_overlaps_or_follows_themself():
    speech = np.r_[np.ones(300), np.zeros(40), np.ones(300)].astype(bool)
    labels = np.array([0, 0, 0, 1, 0, 0, 0])
    times = SpeechTimes.of(speech, FeatureSettings())
    across_a_pause = Segment(np.eye(64, dtype="f4")[labels], times, SPACING)
    (turn,) = to_turns([across_a_pause], labels, COSINE, DiarizationSettings(min_speaker=0))
    assert turn[:2] == pytest.approx((0, 6.4))
    overlapping = [segment_of([Turn(*span, "0")], span[0]) for span in ((0, 8), (2, 4), (7, 12))]
    (turn,) = find_turns(overlapping, COSINE, SETTINGS, count=SpeakerCount.of(1))
    assert turn[:2] == pytest.approx((0, 12))


def test_the_tuned_threshold_separates_the_speakers():
    talks = [talk(speakers) for speakers in ("0000", "0101", "012301")]
    heard = [(Recording(name="r", utterances=[], reference=x), [segment_of(x)]) for x in talks]
    threshold = tune_threshold(iter(heard), COSINE, SETTINGS, RttmSettings())
    found = [find_turns(segments, COSINE, SETTINGS, threshold=threshold) for _, segments in heard]
    assert [len({turn.speaker for turn in turns}) for turns in found] == [1, 2, 4]


def bursts(seconds, *spans):
    samples = np.zeros(round(16000 * seconds), np.float32)
    for start, end in spans:
        loud = samples[round(16000 * start) : round(16000 * end)]
        loud[:] = np.random.default_rng(0).normal(0, 0.1, len(loud))
    return samples


@pytest.mark.parametrize(
    "more", [{}, {"frame_shift": 12.5}, {"snip_edges": True, "frame_length": 100}]
)
def test_speech_frames_map_back_to_the_time_of_the_sound(more):
    features = FeatureSettings(vad={"frames_context": 0}, **more)
    speech = FrontEnd(features)(bursts(60, (1, 2), (55, 58))).speech
    times = SpeechTimes.of(speech, features, offset=10)
    np.testing.assert_allclose((times.starts + times.ends) / 2, [11.5, 66.5], atol=0.01)
    assert times.time_of(round(times.frames_before(66.0))) == pytest.approx(66, abs=0.01)


def test_silence_one_window_and_fewer_windows_than_speakers():
    extractor = Extractor(random_network(shipped("tiny")), ["tdnn6.affine"], torch.device("cpu"))
    diarizer = Diarizer(extractor, FeatureSettings(num_mel_bins=DIM), DiarizationSettings())
    assert diarizer.embed_block(bursts(3)) is diarizer.embed_block(bursts(0)) is None
    assert diarizer.turns([], COSINE, SpeakerCount.of(2)) == []
    for count, threshold in ((None, None), (3, None), (None, 2.0)):
        for end in (1.02, 2.2):
            heard = [diarizer.embed_block(bursts(3, (1, end)))]
            (turn,) = diarizer.turns(heard, COSINE, SpeakerCount.of(count), threshold)
            assert turn[:2] == pytest.approx((1, end), abs=0.05)
    heard = [diarizer.embed_block(bursts(4, (1, 3.2)))]
    assert len(diarizer.turns(heard, COSINE, SpeakerCount.of(5))) == 2


@pytest.mark.parametrize("method", METHODS)
@given(
    st.lists(st.tuples(st.integers(0, 3), st.integers(3, 50), st.integers(0, 20)), min_size=1),
    st.integers(1, 5),
    st.sampled_from([0, 2, None]),
    st.sampled_from([0, 3, 100]),
)
def test_the_turns_have_as_many_speakers_as_asked(method, spoken, least, more, min_speaker):
    turns, start = [], 0
    for speaker, length, pause in spoken:
        turns.append(Turn(start / 10, (start + length) / 10, str(speaker)))
        start += length + pause
    segment, count = segment_of(turns), SpeakerCount(least, None if more is None else least + more)
    settings = DiarizationSettings(clustering=method, min_speaker=min_speaker)
    found = {turn.speaker for turn in find_turns([segment], COSINE, settings, count)}
    assert min(least, len(segment.vectors)) <= len(found) <= (count.most or len(found))


def test_a_lower_bound_keeps_the_largest_of_the_brief_speakers():
    turns = [Turn(0, 12, "0"), Turn(14, 17, "1"), Turn(19, 25, "2"), Turn(27, 39, "0")]
    settings = DiarizationSettings(min_speaker=10)
    found = find_turns([segment_of(turns)], COSINE, settings, SpeakerCount(2), threshold=0.4)
    assert {turn.speaker for turn in found} == {"speaker1", "speaker2"}
    assert compare([turns[0], *turns[2:]], found, [(0, 13), (18, 39)]).errors.confusion == 0


def test_a_counted_speaker_survives_beside_a_pause():
    speech = np.r_[np.ones(300), np.zeros(40), np.ones(300)].astype(bool)
    labels, times = np.array([0, 0, 0, 1, 0, 0, 0]), SpeechTimes.of(speech, FeatureSettings())
    segment = Segment(np.eye(64, dtype="f4")[labels], times, SPACING)
    found = to_turns([segment], labels, COSINE, SETTINGS, SpeakerCount.of(2))
    assert [turn.speaker for turn in found] == ["speaker1", "speaker2", "speaker1"]


@pytest.mark.parametrize(
    ("speaker", "pause", "continues", "spans"),
    [
        ("0", 0.8, True, [(0, 8.8)]),
        ("1", 0.8, True, [(0, 4.4), (4.4, 8.8)]),
        ("0", 0.8, False, [(0, 4), (4.8, 8.8)]),
        ("0", 1.2, True, [(0, 4), (5.2, 9.2)]),
    ],
)
def test_a_short_pause_is_bridged_only_into_a_segment_that_continues(
    speaker, pause, continues, spans
):
    second = replace(segment_of(talk(speaker, 4 + pause), 4), continues=continues)
    found = find_turns([segment_of(talk("0")), second], COSINE, SETTINGS, threshold=0.4)
    np.testing.assert_allclose([turn[:2] for turn in found], spans)


@pytest.mark.parametrize("share_frames", [True, False])
def test_a_long_recording_is_embedded_in_blocks_as_it_is_whole(monkeypatch, share_frames):
    extractor = Extractor(random_network(shipped("tiny")), ["tdnn6.affine"], torch.device("cpu"))
    settings = DiarizationSettings(share_frames=share_frames)
    diarizer = Diarizer(extractor, FeatureSettings(num_mel_bins=DIM), settings)
    frames = np.random.default_rng(0).normal(size=(5003, DIM)).astype(np.float32)
    key = SystemKey("tdnn6.affine", "cosine")
    backends = {key: Backend(extractor.network.spec.size_of(key.layer), (), Cosine())}
    whole, lengths, prepare = diarizer.analyse(frames, backends), [], diarizer.pieces.prepare
    monkeypatch.setattr("xvecflow.diarization.diarizer._MOST_FRAMES_AT_ONCE", 2000)
    monkeypatch.setattr("xvecflow.diarization.diarizer._BLOCK_FRAMES", 1300)
    monkeypatch.setattr(
        diarizer.pieces, "prepare", lambda x, cuts: lengths.append(len(x)) or prepare(x, cuts)
    )
    blocks = diarizer.analyse(frames, backends)
    assert max(lengths) < 3000
    np.testing.assert_allclose(blocks.windows[key.layer], whole.windows[key.layer], atol=1e-4)
    ours, theirs = (each.candidates[key].vectors[-1] for each in (blocks, whole))
    assert np.linalg.norm(ours - theirs) < 0.01 * np.linalg.norm(theirs)
