"""All that libsndfile does not read, such as MP3, MP4, WebM and shorten SPHERE, through PyAV."""

from collections.abc import Iterator

import av
import numpy as np

from xvecflow.audio.containers import Container
from xvecflow.audio.decoder import BLOCK_VALUES
from xvecflow.audio.samples import Samples
from xvecflow.audio.source import UnusableAudio, check_length

DAMAGED_FRAMES = "a few damaged frames were left out"

_DEMUXERS = {
    "wav": "wav",
    "streamed wav": "wav",
    "mp3 in wav": "wav",
    "w64": "w64",
    "aiff": "aiff",
    "caf": "caf",
    "au": "au",
    "flac": "flac",
    "ogg": "ogg",
    "ogg streams": "ogg",
    "mp3": "mp3",
    "mp4": "mov",
    "sphere": "nistsphere",
    "shorten": "nistsphere",
}
# The formats that other content is probed for. Each holds its own audio, unlike a playlist, a
# concat script or the description of a stream.
_SELF_CONTAINED = (
    "aac,ac3,adx,aiff,amr,ape,asf,ast,au,avi,avr,bonk,caf,codec2,dsf,dss,dts,dtshd,dv,eac3,epaf,"
    "flac,flv,gsm,gxf,hcom,iff,ilbc,ircam,lc3,live_flv,loas,matroska,mlp,mmf,mov,mp3,mpc,mpc8,mpeg,"
    "mpegts,mxf,nsp,nut,ogg,oma,osq,pvf,qcp,qoa,rka,rm,sds,shn,sox,spdif,swf,tak,truehd,tta,voc,"
    "vqf,w64,wav,wavarc,wsd,wtv,wv,wve,xwma"
)
_UNKNOWN = "unreadable: not WAV, FLAC, MP3 or any other known format of audio or video"
_TOLERATED_DAMAGE = 0.01


class AvDecoder:
    def __init__(self, container: Container) -> None:
        self._kind = container.kind
        self._input = _open(container)
        streams = [each for each in self._input.streams.audio if each.codec_context is not None]
        if not streams or not streams[0].channels:
            self.close()
            raise UnusableAudio("unreadable: no audio track that can be decoded")
        self._stream = streams[0]
        # FFmpeg would otherwise start a thread for every core, however few the job was given.
        self._stream.codec_context.thread_count = 1
        self.rate: int = self._stream.rate
        self.channels: int = self._stream.channels
        self.frames = container.frames
        self.seekable = False
        self.warnings = list(container.warnings)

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
        except av.error.PatchWelcomeError as error:
            raise UnusableAudio(
                "unreadable: FFmpeg cannot decode part of it, as when the channels change partway"
            ) from error
        except av.FFmpegError as error:
            raise UnusableAudio(f"unreadable: damaged audio ({error.strerror})") from error
        if bad and self.frames is None:
            if bad > 1 + _TOLERATED_DAMAGE * good:
                raise UnusableAudio(f"unreadable: {bad} of {good + bad} frames are damaged")
            self.warnings.append(DAMAGED_FRAMES)

    def close(self) -> None:
        self._input.close()


def _open(container: Container) -> av.container.InputContainer:
    # FFmpeg gets no name and no protocol, so it can open no other file and no URL.
    demuxer = _DEMUXERS.get(container.kind)
    options = {"format_whitelist": demuxer or _SELF_CONTAINED, "protocol_whitelist": "none"}
    if container.kind == "streamed wav":
        options["ignore_length"] = "1"
    container.file.seek(0)
    try:
        return av.open(
            container.file, "r", demuxer, container_options=options, metadata_errors="ignore"
        )
    except (av.FFmpegError, OSError) as error:
        raise UnusableAudio(f"unreadable: {error.strerror}" if demuxer else _UNKNOWN) from error


def _to_floats(frame: av.AudioFrame) -> Samples:
    if frame.format.name.startswith("s64"):  # PyAV has no array for these.
        (frame,) = av.AudioResampler("flt").resample(frame)
    raw = frame.to_ndarray()
    values = raw.T if frame.format.is_planar else raw.reshape(frame.samples, -1)
    floats = values.astype(np.float32, copy=False)
    if raw.dtype.kind == "f":
        return floats
    scale = np.float32(2 ** (8 * raw.itemsize - 1))
    return floats / scale - np.float32(raw.dtype.kind == "u")
