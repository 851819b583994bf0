"""MP3, MP4, shorten SPHERE, and WAV or FLAC of unstated length, through PyAV."""

import io
import os
from collections.abc import Iterator

import av
import numpy as np

from xvecflow.audio.containers import Container
from xvecflow.audio.decoder import BLOCK_VALUES
from xvecflow.audio.samples import Samples
from xvecflow.audio.source import UnusableAudio, check_length

DAMAGED_FRAMES = "a few damaged frames were left out"

_DEMUXERS = {
    "streamed wav": "wav",
    "flac": "flac",
    "mp3": "mp3",
    "mp4": "mov",
    "shorten": "nistsphere",
}
_UNKNOWN = "unreadable: not WAV, FLAC, Ogg, Opus, MP3, M4A or SPHERE audio"
_TOLERATED_DAMAGE = 0.01


class AvDecoder:
    def __init__(self, descriptor: int, container: Container) -> None:
        self._kind = container.kind
        self._input = _open(descriptor, container)
        streams = self._input.streams.audio
        if not streams or streams[0].codec_context is None:
            self.close()
            raise UnusableAudio("unreadable: no audio track that can be decoded")
        self._stream = streams[0]
        # FFmpeg would otherwise start a thread for every core, however few the job was given.
        self._stream.codec_context.thread_count = 1
        self.rate: int = self._stream.rate
        self.channels: int = self._stream.channels
        self.frames = container.frames
        self.seekable = False
        self.warnings: list[str] = []

    def blocks(self, start: int, stop: int | None) -> Iterator[Samples]:
        if self._stream.duration and self._stream.time_base and self._kind in ("mp3", "mp4"):
            check_length(int(self._stream.duration * self._stream.time_base), rate=1)
        pieces: list[Samples] = []
        total = sent = 0
        for frame in self._decode():
            if (frame.sample_rate, frame.layout.nb_channels) != (self.rate, self.channels):
                raise UnusableAudio("unreadable: the sample rate or the channels change partway")
            pieces.append(_to_floats(frame))
            total += frame.samples
            if (total - sent) * self.channels >= BLOCK_VALUES:
                yield np.concatenate(pieces)
                pieces, sent = [], total
        if self.frames is not None and total < self.frames:
            raise UnusableAudio(
                f"truncated: the audio ends at {total / self.rate:.2f} s "
                f"of {self.frames / self.rate:.2f} s"
            )
        if pieces:
            yield np.concatenate(pieces)

    def _decode(self) -> Iterator[av.AudioFrame]:
        good = bad = 0
        try:
            for packet in self._input.demux(self._stream):
                try:
                    yield from self._stream.decode(packet)
                    good += 1
                except av.InvalidDataError:
                    if self._kind == "flac":
                        raise
                    # Stray tags between MP3 frames are common, and cost a frame each.
                    bad += 1
        except av.FFmpegError as error:
            raise UnusableAudio(f"unreadable: damaged audio ({error.strerror})") from error
        if bad and self.frames is None:
            if bad > 1 + _TOLERATED_DAMAGE * good:
                raise UnusableAudio(f"unreadable: {bad} of {good + bad} frames are damaged")
            self.warnings.append(DAMAGED_FRAMES)

    def close(self) -> None:
        self._input.close()


def _open(descriptor: int, container: Container) -> av.container.InputContainer:
    # FFmpeg gets no name and one format, so it can take nothing for a URL or a playlist.
    # MP3 is the one format that may start with junk, so unknown content is probed for it.
    demuxer = _DEMUXERS.get(container.kind)
    options = {"format_whitelist": demuxer or "mp3", "protocol_whitelist": "none"}
    if demuxer == "wav":
        options["ignore_length"] = "1"
    os.lseek(descriptor, 0, os.SEEK_SET)
    file = io.FileIO(descriptor, closefd=False)
    try:
        return av.open(file, "r", demuxer, container_options=options, metadata_errors="ignore")
    except (av.FFmpegError, OSError) as error:
        raise UnusableAudio(f"unreadable: {error.strerror}" if demuxer else _UNKNOWN) from error


def _to_floats(frame: av.AudioFrame) -> Samples:
    raw = frame.to_ndarray()
    values = raw.T if frame.format.is_planar else raw.reshape(frame.samples, -1)
    floats = values.astype(np.float32, copy=False)
    if raw.dtype.kind == "f":
        return floats
    scale = np.float32(2 ** (8 * raw.itemsize - 1))
    return floats / scale - np.float32(raw.dtype.kind == "u")
