from dataclasses import replace

import numpy as np
import pytest
import scipy.signal
import soundfile

from xvecflow.synthesis.channel import (
    HOP,
    analyse,
    draw_channel,
    record,
    resynthesise,
    white_spectra,
)
from xvecflow.synthesis.source_filter import speak
from xvecflow.synthesis.voice import draw_voice


def test_resynthesis_undoes_analysis():
    samples = np.random.default_rng(0).standard_normal(20 * HOP, dtype=np.float32)
    np.testing.assert_allclose(resynthesise(analyse(samples)), samples[HOP:-HOP], atol=1e-5)


def test_white_spectra_have_unit_power():
    noise = resynthesise(white_spectra(500, np.random.default_rng(0)))
    assert noise.var() == pytest.approx(1, rel=0.03)


@pytest.mark.parametrize("pitch", [90.0, 150.0, 240.0])
def test_kaldi_hears_the_pitch_of_the_voice(pitch, kaldi, tmp_path):
    random = np.random.default_rng(1)
    voice = replace(draw_voice(random), pitch=pitch)
    samples = record(speak(voice, 200, random), draw_channel(random), random)
    soundfile.write(tmp_path / "a.wav", samples, 16000)
    (tmp_path / "wav.scp").write_text("a a.wav\n")
    text = kaldi("compute-kaldi-pitch-feats", "scp:wav.scp", "ark,t:-", cwd=tmp_path)
    clarity, recorded = np.array(text.split()[2:-1], dtype=float).reshape(-1, 2).T
    assert np.mean(clarity > 0.8) > 0.3
    assert np.median(recorded[clarity > 0.8]) == pytest.approx(pitch, rel=0.07)


def test_the_spectrum_peaks_at_the_formants():
    random = np.random.default_rng(2)
    voice = draw_voice(random)
    formants = np.array([600.0, 1400, 2500, 3500, 4500, 5500])
    steady = replace(voice, formants=np.tile(formants, (len(voice.formants), 1)))
    samples = resynthesise(speak(steady, 600, random))
    hertz, density = scipy.signal.welch(samples, 16000, nperseg=256)
    for formant in formants[:2]:
        near = abs(hertz - formant) < 400
        assert hertz[near][density[near].argmax()] == pytest.approx(formant, abs=70)
