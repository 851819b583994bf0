"""What browsers, phones, cameras and telephone systems save."""

import av
import numpy as np
import pytest
from audio.samples import av_bytes, noise, sndfile_bytes, tones
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import correlate

from xvecflow.audio.loader import AudioLoader
from xvecflow.audio.source import AudioSource, UnusableAudio
from xvecflow.corpus.datasets.listing import list_dataset

# The container, the codec, the sample rate and the muxer's options.
FORMATS = {
    "browser webm": ("webm", "libopus", 48000, {"live": "1"}),
    "browser mp4": ("mp4", "aac", 48000, {"movflags": "frag_keyframe+empty_moov"}),
    "webm": ("webm", "libopus", 48000, {}),
    "matroska": ("matroska", "pcm_s16le", 16000, {}),
    "aac": ("adts", "aac", 16000, {}),
    "ac3": ("ac3", "ac3", 48000, {}),
    "mp2": ("mp2", "mp2", 48000, {}),
    "aiff": ("aiff", "pcm_s24be", 16000, {}),
    "aifc": ("aiff", "adpcm_ima_qt", 16000, {}),
    "caf": ("caf", "pcm_s16le", 16000, {}),
    "alac in caf": ("caf", "alac", 16000, {}),
    "au": ("au", "pcm_mulaw", 8000, {}),
    "w64": ("w64", "pcm_s16le", 16000, {}),
    "wma": ("asf", "wmav2", 16000, {"bit_rate": 32000}),
    "wavpack": ("wv", "wavpack", 16000, {}),
    "flac in ogg": ("ogg", "flac", 16000, {}),
    "g722 in wav": ("wav", "g722", 16000, {}),
    "g726 in wav": ("wav", "g726", 8000, {"bit_rate": 32000}),
    "mp3 in wav": ("wav", "libmp3lame", 16000, {}),
    "64 bits in wav": ("wav", "pcm_s64le", 16000, {}),
    "aac.loas": ("latm", "aac", 16000, {}),
    "adx": ("adx", "adpcm_adx", 16000, {}),
    "ac3 in spdif": ("spdif", "ac3", 48000, {}),
    "avi": ("avi", "libmp3lame", 16000, {}),
    "flv": ("flv", "aac", 16000, {}),
    "transport stream": ("mpegts", "aac", 16000, {}),
}
WITH_A_LENGTH = [
    *("webm", "matroska", "aiff", "caf", "alac in caf", "au", "w64", "wma", "avi"),
    *("g722 in wav", "mp3 in wav", "flac in ogg"),
]


def load(path):
    return AudioLoader(16000).load(AudioSource(str(path)))


def assert_is_the_tones(samples):
    """Allow for a codec's delay and padding."""
    expected = tones(16000, 2)
    assert len(expected) - 1100 <= len(samples) <= len(expected) + 3000
    assert correlate(samples, expected).max() / np.vdot(expected, expected) == pytest.approx(1, 0.1)
    assert np.vdot(samples, samples) == pytest.approx(np.vdot(expected, expected), 0.15)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("formats")
    for name, (container, codec, rate, options) in FORMATS.items():
        av_bytes(tones(rate, 2), rate, container, codec, folder / name, **options)
    return folder


@pytest.mark.parametrize("name", FORMATS)
def test_format_is_read_by_content(folder, name):
    audio = load(folder / name)
    assert_is_the_tones(audio.samples)
    assert audio.warnings == ()


def test_a_folder_lists_them_by_content(folder):
    assert [each.id for each in list_dataset(folder).utterances] == sorted(FORMATS)


@pytest.mark.parametrize("name", WITH_A_LENGTH)
def test_cut_file_is_truncated(folder, tmp_path, name):
    data = (folder / name).read_bytes()
    (tmp_path / "cut").write_bytes(data[: len(data) * 3 // 4])
    with pytest.raises(UnusableAudio, match=r"^truncated: "):
        load(tmp_path / "cut")


def test_amr_has_20_ms_in_each_frame(tmp_path):
    # PyAV need not have an encoder for it. Any bits are a frame of 12.2 kbit/s.
    random = np.random.default_rng(0)
    frames = b"".join(b"\x3c" + random.bytes(31) for _ in range(50))
    (tmp_path / "a.wav").write_bytes(b"#!AMR\n" + frames)
    assert len(load(tmp_path / "a.wav").samples) == 16000


def write_video(path, container, codec, sound):
    with av.open(str(path), "w", format=container) as output:
        video = output.add_stream(codec, rate=25, width=32, height=32)
        if sound:
            audio = output.add_stream(sound, rate=48000, layout="mono")
            frame = av.AudioFrame.from_ndarray(tones(48000, 2)[None], format="fltp", layout="mono")
            frame.rate, frame.pts = 48000, 0
            output.mux([*audio.encode(frame), *audio.encode(None)])
        for _ in range(5):
            output.mux(video.encode(av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8))))
        output.mux(video.encode(None))


@pytest.mark.parametrize(
    ("container", "codec", "sound"),
    [
        ("mp4", "mpeg4", "aac"),
        ("matroska", "mpeg4", "libopus"),
        ("avi", "mpeg4", "pcm_s16le"),
        ("mpeg", "mpeg2video", "mp2"),
        ("ogg", "libvpx", "libopus"),
    ],
)
def test_the_sound_of_a_video_is_read(tmp_path, container, codec, sound):
    write_video(tmp_path / "film", container, codec, sound)
    assert_is_the_tones(load(tmp_path / "film").samples)


def test_a_video_without_sound_says_so(tmp_path):
    write_video(tmp_path / "film", "matroska", "mpeg4", None)
    with pytest.raises(UnusableAudio, match=r"^unreadable: no audio track"):
        load(tmp_path / "film")


@pytest.mark.parametrize(
    "text",
    [
        "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\nfile:{folder}/a.aac\n#EXT-X-ENDLIST\n",
        "#EXTM3U\n{folder}/a.wav\n",
        "ffconcat version 1.0\nfile a.wav\n",
        "[playlist]\nFile1=a.wav\n",
        "amovie=a.wav",
    ],
)
@pytest.mark.parametrize("name", ["list.m3u8", "list.webm"])
def test_a_file_that_names_others_is_not_followed(folder, tmp_path, monkeypatch, name, text):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.wav").write_bytes(sndfile_bytes(noise(16000), 16000))
    (tmp_path / "a.aac").write_bytes((folder / "aac").read_bytes())
    (tmp_path / name).write_text(text.format(folder=tmp_path))
    with pytest.raises(UnusableAudio, match=r"^unreadable: not WAV"):
        load(name)


@pytest.mark.parametrize("name", ["browser webm", "aiff", "caf", "au", "w64", "wma", "g722 in wav"])
@given(
    changes=st.lists(st.tuples(st.integers(0, 120), st.integers(0, 255)), min_size=1, max_size=4)
)
def test_damaged_header_gives_sound_audio_or_a_reason(folder, name, changes):
    data = bytearray((folder / name).read_bytes())
    for position, value in changes:
        data[position] = value
    path = folder / ".damaged"
    path.write_bytes(data)
    try:
        samples = load(path).samples
    except UnusableAudio:
        return
    assert len(samples) > 0
    assert np.isfinite(samples).all()
