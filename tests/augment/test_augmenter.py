import logging
import tracemalloc
from functools import partial

import numpy as np
import pytest
import soundfile
from pydantic import ValidationError

from xvecflow.audio.loader import AudioLoader
from xvecflow.audio.source import AudioSource
from xvecflow.augment import augmenter as augmenter_module
from xvecflow.augment.augmenter import Augmenter
from xvecflow.augment.clips import ClipReader
from xvecflow.augment.sounds import EXCERPT_SECONDS, POOL_SIZE
from xvecflow.config.augment import AugmentSettings
from xvecflow.corpus.utterances import Utterance
from xvecflow.errors import InputError

RATE = 8000
VOICE_HERTZ = 200


def tone(hertz, seconds, rate=RATE):
    time = np.arange(round(seconds * rate)) / rate
    return (0.1 * np.sin(2 * np.pi * hertz * time)).astype(np.float32)


def hiss(seconds, seed=0, rate=RATE):
    return np.random.default_rng(seed).normal(0, 0.1, round(seconds * rate)).astype(np.float32)


def write(path, samples, rate=RATE):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, rate)
    return str(path.parent)


def utterance(name="u", speaker="me", path="unused.wav"):
    return Utterance(name, speaker, "session", AudioSource(str(path)))


def make(talkers=(), **settings):
    return Augmenter(AugmentSettings(**settings), RATE, talkers)


def corrupted(augmenter, samples, name="u"):
    """The copies at all speeds, by speed and name."""
    groups = augmenter.copies(utterance(name), samples)
    return {(group.speed, kind): copy for group in groups for kind, copy in group.corrupted}


def decibels_below_voice(samples, hertz):
    spectrum = abs(np.fft.rfft(samples))
    voice, other = (spectrum[round(f * len(samples) / RATE)] for f in (VOICE_HERTZ, hertz))
    return 20 * np.log10(voice / max(other, 1e-12))


@pytest.fixture
def talkers(tmp_path):
    """Each speaker is a tone; `me` is 1000 Hz."""
    found = []
    for speaker, hertz in [("me", 1000), ("second", 1500), ("third", 2000)]:
        write(tmp_path / "talkers" / f"{speaker}.wav", tone(hertz, 8))
        found.append(utterance(speaker, speaker, tmp_path / "talkers" / f"{speaker}.wav"))
    return found


@pytest.fixture
def folders(tmp_path):
    write(tmp_path / "sounds/short.flac", hiss(0.7, 1, 22050), 22050)
    write(tmp_path / "sounds/silent.wav", np.zeros(RATE))
    sounds = write(tmp_path / "sounds/long.ogg", hiss(32, 2))
    rooms = write(tmp_path / "rooms/room.wav", hiss(0.2, 3) * np.geomspace(1, 1e-3, 1600))
    return {"noise": sounds, "music": sounds, "babble": sounds, "rirs": rooms}


def test_groups_come_by_speed_with_every_kind_before_any_twice(folders):
    samples = tone(VOICE_HERTZ, 2)
    augmenter = make(**folders, copies=6, speeds=[1.1, 1, 0.9, 1.1])
    groups = list(augmenter.copies(utterance(), samples))
    assert [group.speed for group in groups] == [1, 1.1, 0.9]
    for group in groups:
        assert len(group.clean) == pytest.approx(len(samples) / group.speed, abs=1)
        hertz = abs(np.fft.rfft(group.clean)).argmax() * RATE / len(group.clean)
        assert hertz == pytest.approx(VOICE_HERTZ * group.speed, abs=1)
        names, copies = zip(*group.corrupted, strict=True)
        assert sorted(names[:4]) == ["babble", "music", "noise", "reverb"]
        assert len(set(names[4:]) & {"babble2", "music2", "noise2", "reverb2"}) == 2
        for copy in copies:
            assert (copy.shape, copy.dtype) == (group.clean.shape, np.float32)
            assert np.mean(copy**2) == pytest.approx(np.mean(group.clean**2), rel=1e-4)
            assert not np.allclose(copy, group.clean, atol=1e-3)
    np.testing.assert_array_equal(samples, tone(VOICE_HERTZ, 2))


@pytest.mark.parametrize("with_folders", [True, False])
def test_copies_depend_on_neither_order_nor_cache(with_folders, folders, talkers, monkeypatch):
    settings = {**(folders if with_folders else {}), "copies": 4, "speeds": [0.9]}
    samples, names = hiss(1.5), ["a", "b", "c"]
    together = make(talkers, **settings)
    expected = {name: corrupted(together, samples, name) for name in names}
    monkeypatch.setattr(augmenter_module, "ClipReader", partial(ClipReader, cache_bytes=0))
    for name in names[1:]:
        np.testing.assert_equal(corrupted(make(talkers, **settings), samples, name), expected[name])
    reseeded = corrupted(make(talkers, **settings, seed=1), samples, "a")
    for other in (reseeded, expected["b"]):
        assert not np.array_equal(other[1, "noise"], expected["a"][1, "noise"])


def test_more_copies_and_speeds_leave_the_earlier_ones_as_they_were(talkers):
    few = corrupted(make(talkers, copies=2, speeds=[1.1]), hiss(1))
    many = corrupted(make(talkers, copies=5, speeds=[0.9, 1.1]), hiss(1))
    assert len(few) == 4
    np.testing.assert_equal(few, {key: many[key] for key in few})


def test_single_copies_are_spread_over_the_kinds_but_music(talkers, caplog):
    with caplog.at_level(logging.INFO):
        augmenter = make(talkers)
        kinds = [kind for n in range(150) for _, kind in corrupted(augmenter, hiss(0.1), str(n))]
    assert set(kinds) == {"reverb", "noise", "babble"}
    assert min(map(kinds.count, set(kinds))) > 35
    assert caplog.text.count("No copies with music") == 1


def test_noises_are_a_second_apart_with_a_ratio_each(tmp_path):
    augmenter = make(kinds=["noise"], noise=write(tmp_path / "a.wav", tone(1000, 0.5)))
    halves = corrupted(augmenter, tone(VOICE_HERTZ, 45))[1, "noise"].reshape(30, 3, -1)
    assert {round(decibels_below_voice(half, 1000), 2) for half in halves[:, 0]} == {15, 10, 5, 0}
    assert all(decibels_below_voice(gap.ravel(), 1000) > 100 for gap in halves[:, 1:])


@pytest.mark.parametrize("clip_seconds", [0.25, 25])
def test_music_covers_the_utterance_at_kaldis_ratios(clip_seconds, tmp_path):
    folder = write(tmp_path / "a.wav", tone(1000, clip_seconds))
    copies = corrupted(make(kinds=["music"], music=folder, copies=20), tone(VOICE_HERTZ, 30))
    ratios = [
        {round(decibels_below_voice(part, 1000), 2) for part in np.split(copy, 10)}
        for copy in copies.values()
    ]
    assert all(len(within_copy) == 1 for within_copy in ratios)
    assert set().union(*ratios) == {15, 10, 8, 5}


def test_a_window_of_a_long_file_runs_on_across_blocks(tmp_path):
    ramp = np.linspace(0.1, 0.9, 35 * RATE, dtype=np.float32)
    soundfile.write(tmp_path / "a.wav", ramp, RATE, subtype="FLOAT")
    augmenter = make(kinds=["music"], music=str(tmp_path), copies=12)
    copies = corrupted(augmenter, np.ones(20 * RATE, dtype=np.float32)).values()
    jumps = [int(np.sum(abs(np.diff(copy)) > 1e-4)) for copy in copies]
    assert set(jumps) == {0, 1}  # only where the end of the file meets its start


def test_babble_has_kaldis_ratios_and_never_the_own_speaker(talkers):
    augmenter = make(talkers, kinds=["babble"], babble_talkers=[1], copies=40)
    heard = set()
    for copy in corrupted(augmenter, tone(VOICE_HERTZ, 1)).values():
        assert decibels_below_voice(copy, 1000) > 70
        heard.add(min((round(decibels_below_voice(copy, f), 2), f) for f in (1500, 2000)))
    assert {ratio for ratio, _ in heard} == {20, 17, 15, 13}
    assert {hertz for _, hertz in heard} == {1500, 2000}


def test_babble_has_three_to_seven_talkers(tmp_path):
    folder = write(tmp_path / "a.wav", hiss(19))
    augmenter = make(kinds=["babble"], babble=folder, babble_snrs=[20], copies=40)
    clean = tone(VOICE_HERTZ, 2)
    counts = set()
    for copy in corrupted(augmenter, clean).values():
        voice = clean * (copy @ clean / (clean @ clean))
        counts.add(round(100 * np.sum((copy - voice) ** 2) / np.sum(voice**2)))
    assert counts == {3, 4, 5, 6, 7}


def test_babble_decodes_a_bounded_pool_once_with_every_speaker_in_it(talkers, monkeypatch):
    many = [utterance(str(n), "talkative", talkers[1].audio.location) for n in range(2000)]
    loaded, load = [], AudioLoader.load
    monkeypatch.setattr(AudioLoader, "load", lambda self, s: loaded.append(s) or load(self, s))
    augmenter = make([*many, talkers[2]], kinds=["babble"], babble_talkers=[100], copies=30)
    corrupted(augmenter, hiss(0.01))
    assert len(loaded) == POOL_SIZE
    assert {source.end - source.start for source in loaded} == {EXCERPT_SECONDS}
    assert talkers[2].audio.location in {source.location for source in loaded}


def test_babble_with_no_other_speaker_is_refused(talkers):
    with pytest.raises(InputError, match="no speaker besides 'me'"):
        corrupted(make(talkers[:1], kinds=["babble"]), hiss(1))


def test_a_response_is_its_first_channel_shifted_to_its_peak(tmp_path):
    response = np.zeros((400, 2))
    response[100, 0], response[[20, 300], 1] = 0.25, 0.9
    augmenter = make(kinds=["reverb"], rirs=write(tmp_path / "a.wav", response))
    np.testing.assert_allclose(corrupted(augmenter, hiss(1))[1, "reverb"], hiss(1), atol=1e-6)


def spoil(folder, count):
    """Write unusable clips of each sort, and return the start of each one's reason."""
    reasons = {}
    for n in range(count):
        write(folder / f"zero{n}.wav", np.zeros(25 * RATE))
        write(folder / f"dither{n}.wav", np.sign(hiss(1)) / 32768)
        write(folder / f"cut{n}.flac", hiss(1))
        (folder / f"cut{n}.flac").write_bytes((folder / f"cut{n}.flac").read_bytes()[:5000])
        (folder / f"text{n}.wav").write_text("This is not audio, whatever its name says.")
        sorts = {"zero": "silent", "dither": "silent", "cut": "truncated", "text": "unreadable"}
        reasons |= {next(folder.glob(f"{name}{n}.*")): why for name, why in sorts.items()}
    return reasons


@pytest.mark.parametrize("kind", ["reverb", "noise", "music", "babble"])
def test_unusable_clips_are_passed_over_and_listed_once(kind, tmp_path, caplog):
    reasons = spoil(tmp_path, 5)
    folder = write(tmp_path / "good.wav", hiss(0.5, 1))
    augmenter = make(kinds=[kind], copies=30, **{kind.replace("reverb", "rirs"): folder})
    for copy in corrupted(augmenter, hiss(0.5)).values():
        assert np.mean((copy - hiss(0.5)) ** 2) > 1e-4
    assert {path: why.split(":")[0] for path, why in augmenter.unusable.items()} == reasons
    assert [record.levelname for record in caplog.records] == ["WARNING"] * len(reasons)


def test_a_folder_of_unusable_clips_is_refused(tmp_path):
    spoil(tmp_path, 1)
    with pytest.raises(InputError, match=r"none of its 4 audio files .*cut0.flac: truncated"):
        corrupted(make(kinds=["noise"], noise=str(tmp_path)), hiss(1))


@pytest.mark.parametrize("floor", [0, 1 / 32768])
def test_a_silent_stretch_is_neither_a_fault_nor_turned_up(floor, tmp_path):
    clip = np.sign(hiss(100)) * floor
    clip[55 * RATE : 58 * RATE] = tone(1000, 3)
    augmenter = make(kinds=["music"], music=write(tmp_path / "a.wav", clip), copies=20)
    for copy in corrupted(augmenter, tone(VOICE_HERTZ, 1)).values():
        spectrum = abs(np.fft.rfft(copy)) ** 2
        assert spectrum[800:1200].sum() > 0.01 * spectrum.sum() > spectrum[2000:].sum()
    assert augmenter.unusable == {}


@pytest.mark.parametrize("length", [0, 1, 50])
def test_tiny_utterances_give_finite_copies(length, folders, talkers):
    for augmenter in (make(**folders, copies=4, speeds=[2]), make(talkers, copies=3)):
        copies = corrupted(augmenter, hiss(1)[:length])
        assert len(copies[1, "reverb"]) == length
        assert all(np.isfinite(copy).all() for copy in copies.values())


def test_a_long_recording_takes_little_more_memory_than_its_copy(folders):
    samples = np.resize(hiss(1), 1200 * RATE)
    (group,) = make(**folders, copies=4).copies(utterance(), samples)
    tracemalloc.start()
    try:
        for _ in range(4):
            next(group.corrupted)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert samples.nbytes < peak < 1.4 * samples.nbytes


def test_the_cache_keeps_the_latest_blocks_within_its_bytes(tmp_path):
    write(tmp_path / "a.wav", hiss(40))
    reader = ClipReader(RATE, cache_bytes=25 * RATE * 4)
    clip = reader.open(AudioSource(str(tmp_path / "a.wav")))
    first, second = reader.read(clip, 0), reader.read(clip, 1)
    assert reader.read(clip, 0) is first
    reader.read(clip, 2)
    assert reader.read(clip, 0) is first
    assert reader.read(clip, 1) is not second


def test_settings_that_mean_the_same_are_equal():
    spelled_out = AugmentSettings(speeds=[1, 0.9, 0.9], kinds=["noise", "noise"])
    assert spelled_out.changed() == {"speeds": [0.9], "kinds": ["noise"]}


def test_music_alone_needs_a_folder_unless_there_are_no_copies():
    with pytest.raises(ValidationError, match="no music folder"):
        AugmentSettings(kinds=["music"])
    assert corrupted(make(kinds=["music"], copies=0), hiss(1)) == {}


def test_a_clip_that_cannot_be_entered_midway_is_decoded_once(tmp_path):
    for name in "ab":
        soundfile.write(tmp_path / f"{name}.wav", hiss(30), RATE, subtype="IMA_ADPCM")
    expected = soundfile.read(tmp_path / "a.wav", dtype="float32")[0]
    reader = ClipReader(RATE)
    clip, _ = (reader.open(AudioSource(str(tmp_path / f"{name}.wav"))) for name in "ab")
    (tmp_path / "a.wav").unlink()
    blocks = [reader.read(clip, index) for index in range(3)]
    np.testing.assert_array_equal(np.concatenate(blocks), expected)
