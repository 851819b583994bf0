import subprocess
import sys

import pytest

from xvecflow.augment.sources import clip_files
from xvecflow.errors import InputError

MUSIC = "musan/music/fma/music-fma-0000.wav"
NOISE = "musan/noise/free-sound/noise-free-sound-0000.wav"
SPEECH = "musan/speech/us-gov/speech-us-gov-0000.wav"
POINT_NOISE = "RIRS_NOISES/pointsource_noises/noise-free-sound-0000.wav"
MEASURED = "RIRS_NOISES/real_rirs_isotropic_noises"
REAL_ROOMS = [
    f"{MEASURED}/RVB2014_type1_rir_largeroom1_near_angla.wav",
    f"{MEASURED}/air_type1_air_binaural_booth_0_1.wav",
]
ISOTROPIC_NOISE = f"{MEASURED}/RVB2014_type1_noise_largeroom1_1.wav"
SMALL, MEDIUM, LARGE = (
    f"RIRS_NOISES/simulated_rirs/{size}room/Room001/Room001-00001.wav"
    for size in ("small", "medium", "large")
)
OWN = ["own/music/deep/er/radio.FLAC", "own/street.opus"]
OTHER = ["musan/README", "musan/music/fma/ANNOTATIONS", "own/._street.opus", "text/LICENSE"]


@pytest.fixture
def root(tmp_path):
    audio = [MUSIC, NOISE, SPEECH, POINT_NOISE, ISOTROPIC_NOISE, SMALL, MEDIUM, LARGE]
    for name in [*audio, *REAL_ROOMS, *OWN, *OTHER]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(b"content")
    return tmp_path


@pytest.mark.parametrize(
    ("kind", "folder", "expected"),
    [
        ("noise", "musan/noise", [NOISE]),
        ("noise", "musan", [NOISE]),
        ("music", "musan", [MUSIC]),
        ("babble", "musan", [SPEECH]),
        ("babble", ".", [SPEECH]),
        ("noise", "RIRS_NOISES", [POINT_NOISE]),
        ("noise", "own", OWN),
        ("music", "own", OWN),
        ("reverb", "own", OWN),
        ("reverb", ".", [MEDIUM, SMALL]),
        ("reverb", "RIRS_NOISES", [MEDIUM, SMALL]),
        ("rirs", "RIRS_NOISES/simulated_rirs", [MEDIUM, SMALL]),
        ("reverb", "RIRS_NOISES/simulated_rirs/largeroom", [LARGE]),
        ("reverb", MEASURED, REAL_ROOMS),
    ],
)
def test_each_kind_takes_its_own_files(kind, folder, expected, root):
    assert clip_files(kind, root / folder) == [root / name for name in expected]


def test_a_musan_without_the_wanted_part_does_not_give_the_others(root):
    (root / "musan/speech").rename(root / "elsewhere")
    assert clip_files("noise", root / "musan") == [root / NOISE]
    with pytest.raises(InputError, match="holds no audio for babble"):
        clip_files("babble", root / "musan")


@pytest.mark.parametrize(
    ("kind", "folder", "message"),
    [
        ("noise", "missing", "missing: does not exist. Correct `augment.noise`"),
        ("music", MUSIC, "is not a folder. Correct `augment.music`"),
        ("babble", "text", "text: holds no audio"),
        ("reverb", "RIRS_NOISES/pointsource_noises", "no impulse responses. Correct `augment.rirs"),
    ],
)
def test_a_folder_with_nothing_to_use_is_refused(kind, folder, message, root):
    with pytest.raises(InputError, match=message):
        clip_files(kind, root / folder)


def test_listing_needs_no_numpy():
    code = "import sys, xvecflow.augment.sources; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
