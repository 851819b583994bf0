"""The front end against plain formulas, and against librosa."""

import subprocess
import sys
import tracemalloc
from unittest import mock

import librosa
import numpy as np
import pytest
import scipy.fft
from features.signals import bursts
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from xvecflow.config.features import FeatureSettings, VadSettings
from xvecflow.features import cmn, librosa_kinds
from xvecflow.features.front_end import FrontEnd
from xvecflow.features.kaldi import _mel_filters
from xvecflow.speech.energy import detect_speech

KINDS = ["mfcc", "fbank", "librosa_mfcc", "pcen"]
LIBROSA_OPTIONS = {
    "sr": 16000,
    "n_fft": 400,
    "hop_length": 160,
    "center": False,
    "n_mels": 30,
    "fmin": 20,
    "fmax": 7600,
}


def textbook_mfcc(samples):
    mirrored = np.pad(samples.astype(float) * 32768, (120, 400), mode="symmetric")
    mels = np.log1p(np.arange(257) * 16000 / 512 / 700)
    edges = np.linspace(np.log1p(20 / 700), np.log1p(7600 / 700), 32)
    filters = np.array([np.interp(mels, edges[n : n + 3], [0, 1, 0]) for n in range(30)])
    rows = []
    for start in range(0, len(samples) - 79, 160):
        frame = mirrored[start : start + 400] - mirrored[start : start + 400].mean()
        emphasised = frame - 0.97 * np.r_[frame[0], frame[:-1]]
        spectrum = scipy.fft.rfft(
            emphasised * np.sin(np.linspace(0, np.pi, 400)).clip(0) ** 1.7, 512
        )
        cepstra = scipy.fft.dct(np.log(filters @ abs(spectrum) ** 2), norm="ortho")
        liftered = cepstra * (1 + 11 * np.sin(np.pi * np.arange(30) / 22))
        rows.append([np.log(frame @ frame), *liftered[1:]])
    return np.array(rows)


@given(count=st.integers(80, 1000) | st.integers(20400, 21000))
def test_mfcc_follows_the_formula(count):
    samples = bursts(count, seed=count)
    ours = FrontEnd(FeatureSettings()).frames(samples)
    np.testing.assert_allclose(ours, textbook_mfcc(samples), atol=3e-3)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("snip_edges", "count", "frames"),
    [
        (False, 0, 0),
        (False, 79, 0),
        (False, 80, 1),
        (False, 8000, 50),
        (True, 399, 0),
        (True, 8000, 48),
    ],
)
def test_every_kind_has_the_same_frames_and_decisions(kind, snip_edges, count, frames):
    settings = FeatureSettings(kind=kind, num_ceps=13, snip_edges=snip_edges)
    front_end, samples = FrontEnd(settings), bursts(count)
    raw, features = front_end.frames(samples), front_end(samples)
    assert raw.shape == (frames, 13 if "mfcc" in kind else 30)
    assert features.values.shape == (features.speech.sum(), settings.dim)
    assert raw.dtype == features.values.dtype == np.float32
    expected = FrontEnd(FeatureSettings(snip_edges=snip_edges)).speech(samples)
    assert len(expected) == frames
    np.testing.assert_array_equal(features.speech, expected)
    np.testing.assert_array_equal(samples, bursts(count))


@pytest.mark.parametrize("kind", KINDS)
def test_digital_silence_is_finite_and_has_no_speech(kind):
    front_end, silence = FrontEnd(FeatureSettings(kind=kind)), np.zeros(8000, np.float32)
    assert np.isfinite(front_end.frames(silence)).all()
    assert front_end(silence).values.shape == (0, 30)


def test_given_decisions_are_used():
    front_end, samples = FrontEnd(FeatureSettings()), bursts(16000)
    raw, every_third = front_end.frames(samples), np.arange(100) % 3 == 0
    features = front_end(samples, every_third)
    np.testing.assert_allclose(features.values, (raw - raw.mean(axis=0))[::3], atol=1e-4)
    with pytest.raises(ValueError, match=r"99 speech decisions .* 100 frames"):
        front_end(samples, every_third[1:])


def test_detection_and_normalisation_can_be_turned_off():
    front_end = FrontEnd(FeatureSettings(cmn_window=0, vad=VadSettings(enabled=False)))
    np.testing.assert_array_equal(front_end(bursts(16000)).values, front_end.frames(bursts(16000)))


@pytest.mark.parametrize("samples", [np.zeros((800, 2), np.float32), np.zeros(800, np.int16)])
def test_stereo_and_integers_are_refused(samples):
    with pytest.raises(ValueError, match="one channel of floats"):
        FrontEnd(FeatureSettings())(samples)


@given(energies=st.lists(st.integers(0, 25), min_size=1, max_size=40), context=st.integers(0, 6))
def test_speech_is_a_vote_among_neighbours(energies, context):
    loud = np.array(energies) > 5.5 + 0.5 * np.mean(energies)
    expected = [loud[max(0, t - context) : t + context + 1].mean() >= 0.5 for t in range(len(loud))]
    settings = VadSettings(frames_context=context, proportion_threshold=0.5)
    assert detect_speech(np.float32(energies), settings).tolist() == expected


@given(keep=st.lists(st.booleans(), min_size=20, max_size=80), window=st.integers(1, 30))
def test_sliding_mean_across_blocks(keep, window):
    values = np.random.default_rng(0).normal(5, 3, (len(keep), 2)).astype(np.float32)
    expected = np.empty_like(values)
    for frame in range(len(keep)):
        nearest = sorted(range(len(keep)), key=lambda other, frame=frame: abs(other - frame))
        expected[frame] = values[frame] - values[nearest[:window]].mean(axis=0)
    with mock.patch.object(cmn, "_BLOCK_FRAMES", 4):
        result = cmn.normalise_and_select(values, window, np.array(keep))
    np.testing.assert_allclose(result, expected[keep], atol=1e-5)


def test_librosa_mfcc_in_blocks_is_librosas(monkeypatch):
    monkeypatch.setattr(librosa_kinds, "_BLOCK_FRAMES", 7)
    samples = np.concatenate([np.zeros(4000, np.float32), bursts(16000)])
    ours = FrontEnd(FeatureSettings(kind="librosa_mfcc", num_ceps=20)).frames(samples)
    mirrored = np.pad(samples, 120, mode="symmetric")
    theirs = librosa.feature.mfcc(y=mirrored, n_mfcc=20, **LIBROSA_OPTIONS)
    np.testing.assert_allclose(ours, theirs.T, atol=1e-3)


def test_pcen_in_blocks_is_librosas(monkeypatch):
    monkeypatch.setattr(librosa_kinds, "_BLOCK_FRAMES", 7)
    samples = bursts(16000)
    ours = FrontEnd(FeatureSettings(kind="pcen", snip_edges=True)).frames(samples)
    mel = librosa.feature.melspectrogram(y=samples, power=1, **LIBROSA_OPTIONS)
    np.testing.assert_allclose(
        ours, librosa.pcen(mel * 2**31, sr=16000, hop_length=160).T, atol=1e-5
    )


def test_memory_is_little_more_than_the_features():
    samples = np.tile(bursts(16000), 600)
    front_end = FrontEnd(FeatureSettings())
    tracemalloc.start()
    try:
        front_end(samples)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 60000 * 30 * 4 + 12e6


def test_default_path_imports_nothing_heavy():
    script = (
        "import sys, xvecflow.audio.loader, xvecflow.features.front_end;"
        "print(*{'av', 'librosa', 'scipy', 'torch'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""


@pytest.mark.parametrize(
    ("options", "fix"),
    [
        ({"num_ceps": 31}, "Lower num_ceps or raise num_mel_bins"),
        ({"sample_rate": 8000, "high_freq": 7600}, "Set it to 4000 or less"),
        ({"low_freq": 7600}, "Lower low_freq"),
        ({"high_freq": -9000}, "raise high_freq"),
        ({"frame_length": 0.025}, "in milliseconds, such as 25"),
        ({"frame_shift": 0.01}, "in milliseconds, such as 10"),
        ({"num_mel_bins": 200}, "Lower num_mel_bins or raise frame_length"),
    ],
)
def test_impossible_settings_name_the_fix(options, fix):
    with pytest.raises(ValidationError, match=fix):
        FeatureSettings(**options)


@pytest.mark.filterwarnings("ignore:Empty filters")
@given(
    kind=st.sampled_from(["fbank", "pcen"]),
    bins=st.integers(20, 200),
    length=st.integers(10, 40),
    low=st.integers(1, 100),
)
def test_settings_are_refused_exactly_when_a_filter_is_empty(kind, bins, length, low):
    options = {"kind": kind, "num_mel_bins": bins, "frame_length": length, "low_freq": low}
    if kind == "fbank":
        filters = _mel_filters(FeatureSettings.model_construct(**options)).T
    else:
        filters = librosa.filters.mel(sr=16000, n_fft=16 * length, n_mels=bins, fmin=low, fmax=7600)
    if filters.any(axis=1).all():
        assert FeatureSettings(**options).dim == bins
    else:
        with pytest.raises(ValidationError, match="would be empty"):
            FeatureSettings(**options)


def test_taking_off_only_the_level_keeps_the_spectrum_and_ignores_gain():
    samples = np.random.default_rng(0).normal(0, 0.1, 64_000).astype(np.float32)
    each, level = (FrontEnd(FeatureSettings(kind="fbank", cmn=cmn)) for cmn in ("each", "level"))
    raw = each.frames(samples)
    expected = raw - (raw - each(samples).values).mean(axis=1, keepdims=True)
    np.testing.assert_allclose(level(samples).values, expected, atol=1e-4)
    np.testing.assert_allclose(level(samples / 8).values, expected, atol=1e-4)
    assert np.ptp(expected.mean(axis=0)) > 5
