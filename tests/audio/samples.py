"""Signals, and files of them in every format, made without the code under test."""

import io

import av
import numpy as np
import soundfile

TONES = (310.0, 1170.0, 2630.0)


def tones(rate, seconds=1.0, frequencies=TONES):
    """A signal that is known at every rate, and fades in and out."""
    time = np.arange(round(rate * seconds)) / rate
    waves = sum(np.sin(2 * np.pi * frequency * time) for frequency in frequencies)
    return (0.2 * waves * np.sin(np.pi * time / seconds) ** 2).astype(np.float32)


def noise(count, seed=0):
    """Noise that 16 bits hold exactly."""
    return np.random.default_rng(seed).integers(-8000, 8000, count).astype(np.float32) / 32768


def sndfile_bytes(samples, rate, container="WAV", coding="PCM_16", **options):
    file = io.BytesIO()
    soundfile.write(file, samples, rate, coding, format=container, **options)
    return file.getvalue()


def av_bytes(samples, rate, container, codec, path, bit_rate=None, **options):
    planes = np.ascontiguousarray(np.atleast_2d(samples.T))
    layout = "mono" if len(planes) == 1 else "stereo"
    with av.open(str(path), "w", format=container, options=options) as output:
        stream = output.add_stream(codec, rate=rate, layout=layout)
        if bit_rate:
            stream.bit_rate = bit_rate
        frame = av.AudioFrame.from_ndarray(planes, format="fltp", layout=layout)
        frame.rate, frame.pts = rate, 0
        output.mux(stream.encode(frame))
        output.mux(stream.encode(None))
    return path.read_bytes()


def sphere_header(frames, channels, rate, coding):
    lines = [
        "NIST_1A",
        "   1024",
        f"channel_count -i {channels}",
        f"sample_count -i {frames}",
        f"sample_rate -i {rate}",
        "sample_n_bytes -i 2",
        "sample_byte_format -s2 01",
        f"sample_coding -s{len(coding)} {coding}",
        "end_head\n",
    ]
    return "\n".join(lines).encode().ljust(1024)


def shorten_bytes(samples, rate):
    """SPHERE with shorten's plainest coding: Rice codes of the samples, with no prediction."""

    def rice(value, bits):
        return "0" * (value >> bits) + f"{value & (1 << bits) - 1 | 1 << bits:b}"

    def number(value):
        return rice(value.bit_length(), 2) + rice(value, value.bit_length())

    integers = np.round(samples.reshape(len(samples), -1) * 32768).astype(int)
    frames, channels = integers.shape
    signed_16_bit, block_size, no_prediction, stop, new_block_size = 5, 256, 0, 4, 5
    codes = [number(value) for value in (signed_16_bit, channels, block_size, 0, 0, 0)]
    for first in range(0, frames, block_size):
        block = integers[first : first + block_size]
        if len(block) < block_size:
            codes += [rice(new_block_size, 2), number(len(block))]
        for channel in block.T.tolist():
            codes += [rice(no_prediction, 2), rice(12, 3)]
            codes += [rice(2 * value if value >= 0 else -2 * value - 1, 13) for value in channel]
    bits = "".join([*codes, rice(stop, 2)])
    bits += "0" * (-len(bits) % 32)
    header = sphere_header(frames, channels, rate, "pcm,embedded-shorten-v2.00")
    return header + b"ajkg\x02" + int(bits, 2).to_bytes(len(bits) // 8)


def encode(name, samples, rate, folder):
    """Write a file whose name says nothing of its format, and return its path."""
    path = folder / f"{name}.audio"
    by_av = {
        "m4a": ("ipod", "aac", {}),
        "m4a-index-first": ("ipod", "aac", {"movflags": "faststart"}),
        "alac": ("ipod", "alac", {}),
        "mp3": ("mp3", "libmp3lame", {}),
        "mp3-untagged": ("mp3", "libmp3lame", {"write_xing": "0", "id3v2_version": "0"}),
    }
    if name in by_av:
        container, codec, options = by_av[name]
        av_bytes(samples, rate, container, codec, path, **options)
    elif name == "shorten":
        path.write_bytes(shorten_bytes(samples, rate))
    elif name == "big-endian":
        path.write_bytes(sndfile_bytes(samples, rate, endian="BIG"))
    else:
        path.write_bytes(sndfile_bytes(samples, rate, *name.split("-")))
    return path


def error_db(actual, expected):
    return 10 * np.log10(np.sum((actual - expected) ** 2) / np.sum(expected**2) + 1e-20)
