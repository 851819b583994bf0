"""The front end against Kaldi's own programs."""

import kaldi_native_io
import numpy as np
import pytest
import soundfile
from features.signals import bursts

from xvecflow.config.features import ENCODER_KEYS, FeatureSettings, VadSettings
from xvecflow.features.front_end import FrontEnd

# Both sides round to single precision, which shows most in filters far below a frame's peak.
LARGEST_ERROR, MEAN_ERROR = 5e-3, 1e-4

OPTIONS = [
    {},
    {"snip_edges": True},
    {"sample_rate": 8000, "num_mel_bins": 23, "num_ceps": 20, "high_freq": 3700},
    {"sample_rate": 8000, "num_mel_bins": 23, "snip_edges": True, "frame_length": 20},
    {"sample_rate": 22050, "frame_shift": 12.5, "low_freq": 0, "high_freq": 0},
    {"num_mel_bins": 80, "num_ceps": 40, "use_energy": False, "low_freq": 40},
    {"use_energy": True, "energy_floor": 5000, "window_type": "hamming", "cepstral_lifter": 0},
    {"use_energy": True, "raw_energy": False, "window_type": "hanning"},
    {"use_energy": True, "htk_compat": True, "window_type": "blackman"},
    {"use_energy": False, "htk_compat": True, "window_type": "sine"},
    {"window_type": "rectangular", "remove_dc_offset": False, "preemphasis_coefficient": 0},
    {"round_to_power_of_two": False, "frame_shift": 40},
]


def read(path):
    reader = kaldi_native_io.SequentialFloatMatrixReader(f"ark:{path}")
    return {key: np.array(matrix) for key, matrix in reader}


def compute_feats(kaldi, folder, settings, signals):
    for key, samples in signals.items():
        soundfile.write(folder / key, np.int16(samples * 32768), settings.sample_rate, format="WAV")
    (folder / "wav.scp").write_text("".join(f"{key} {key}\n" for key in signals))
    options = settings.model_dump(
        exclude={"kind", "sample_scale", "cmn", "cmn_window", "vad", *ENCODER_KEYS},
        exclude_none=True,
    )
    options["sample_frequency"] = options.pop("sample_rate")
    options["num_ceps"] = settings.dim
    if settings.kind == "fbank":
        del options["num_ceps"], options["cepstral_lifter"]
    flags = [f"--{name.replace('_', '-')}={value}".lower() for name, value in options.items()]
    program = f"compute-{settings.kind}-feats"
    kaldi(program, "--dither=0", *flags, "scp:wav.scp", "ark:raw.ark", cwd=folder)
    return read(folder / "raw.ark")


def assert_same_features(ours, theirs):
    ours, theirs = np.concatenate(ours), np.concatenate([m for m in theirs if m.size])
    assert ours.shape == theirs.shape
    assert abs(ours - theirs).max() < LARGEST_ERROR
    assert abs(ours - theirs).mean() < MEAN_ERROR


def check_raw_features(kaldi, folder, settings, signals):
    theirs = compute_feats(kaldi, folder, settings, signals)
    ours = [FrontEnd(settings).frames(samples) for samples in signals.values()]
    assert_same_features(ours, theirs.values())


def check_whole_chain(kaldi, folder, settings, signals):
    compute_feats(kaldi, folder, settings, signals)
    vad = settings.vad.model_dump(exclude={"enabled", "kind", "probability", "in_diarization"})
    flags = [f"--vad-{name.replace('_', '-')}={value}" for name, value in vad.items()]
    kaldi("compute-vad", *flags, "ark:raw.ark", "ark:vad.ark", cwd=folder)
    sliding = ["--center=true", f"--cmn-window={settings.cmn_window}"]
    kaldi("apply-cmvn-sliding", *sliding, "ark:raw.ark", "ark:cmn.ark", cwd=folder)
    kaldi("select-voiced-frames", "ark:cmn.ark", "ark:vad.ark", "ark:final.ark", cwd=folder)
    ours = {key: FrontEnd(settings)(samples) for key, samples in signals.items()}
    reader = kaldi_native_io.SequentialFloatVectorReader(f"ark:{folder / 'vad.ark'}")
    decisions = {key: [bool(value) for value in vector] for key, vector in reader}
    assert {key: features.speech.tolist() for key, features in ours.items()} == decisions
    values = [features.values for features in ours.values()]
    assert_same_features(values, read(folder / "final.ark").values())


@pytest.fixture(scope="module")
def real_speech(speech):
    paths = sorted((speech / "dev").rglob("*.opus"))[::40]
    return {path.stem: soundfile.read(path, dtype="int16")[0] / np.float32(32768) for path in paths}


@pytest.mark.parametrize("kind", ["mfcc", "fbank"])
@pytest.mark.parametrize("options", OPTIONS, ids=lambda options: ",".join(options))
def test_generated_signals(kaldi, tmp_path, kind, options):
    settings = FeatureSettings(kind=kind, **options)
    lengths = [1, 39, 40, 79, 80, 150, 399, 400, 401, 560, 30011]
    signals = {f"n{count}": bursts(count, settings.sample_rate, count) for count in lengths}
    signals["gap"] = np.concatenate([bursts(900), np.zeros(2000, np.float32), bursts(900)])
    check_raw_features(kaldi, tmp_path, settings, signals)


@pytest.mark.parametrize("options", [{"kind": "mfcc"}, {"kind": "fbank", "num_mel_bins": 80}])
def test_real_speech(kaldi, tmp_path, real_speech, options):
    check_raw_features(kaldi, tmp_path, FeatureSettings(**options), real_speech)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"cmn_window": 151, "vad": VadSettings(proportion_threshold=0.6, frames_context=2)},
        {"snip_edges": True, "vad": VadSettings(energy_threshold=5, frames_context=0)},
        {"energy_floor": 1e5, "vad": VadSettings(proportion_threshold=0.12, frames_context=12)},
        {"vad": VadSettings(energy_threshold=12, energy_mean_scale=0)},
    ],
)
def test_whole_chain(kaldi, tmp_path, options):
    signals = {
        f"n{count}": bursts(count, seed=count) for count in [500, 9000, 48000, 48200, 150000]
    }
    check_whole_chain(kaldi, tmp_path, FeatureSettings(**options), signals)


def test_whole_chain_on_real_speech(kaldi, tmp_path, real_speech):
    check_whole_chain(kaldi, tmp_path, FeatureSettings(), real_speech)


@pytest.mark.parametrize("offset", [8, 300, -20000])
def test_quiet_audio_on_an_offset(kaldi, tmp_path, offset):
    steps = np.random.default_rng(0).integers(-30, 31, 300_000) + offset
    steps[5000:7000] = offset
    signals = {"offset": (steps / 32768).astype(np.float32)}
    check_raw_features(kaldi, tmp_path, FeatureSettings(), signals)
