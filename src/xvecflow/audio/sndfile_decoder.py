"""WAV, FLAC, Ogg, AIFF, CAF, AU and plain SPHERE, through libsndfile."""

import os
from collections.abc import Iterator

import numpy as np
import soundfile

from xvecflow.audio.containers import Container
from xvecflow.audio.decoder import BLOCK_VALUES
from xvecflow.audio.samples import Samples
from xvecflow.audio.source import UnusableAudio

# Vorbis is left out, because libsndfile sometimes seeks to the wrong place in it.
_SEEKABLE_CODINGS = ("PCM", "FLOAT", "DOUBLE", "ULAW", "ALAW")
# Opus lands in the right place, but its decoder's state differs and so, slightly, do the samples.
# That is accepted only where decoding from the start would be slow.
_LONG_OPUS_SECONDS = 300


class _SequentialFile(soundfile.SoundFile):  # type: ignore[misc]
    def seekable(self) -> bool:
        # Otherwise soundfile seeks after every read, which is slow and disturbs some decoders.
        return False


class SndfileDecoder:
    def __init__(self, container: Container) -> None:
        file = container.file
        os.lseek(file.descriptor, 0, os.SEEK_SET)
        try:
            # libsndfile closes the descriptor it is given, even when opening fails.
            self._file = _SequentialFile(os.dup(file.descriptor) if file.is_whole_file else file)
        except soundfile.LibsndfileError as error:
            raise UnusableAudio(f"unreadable: {error.error_string}") from error
        self.rate: int = self._file.samplerate
        self.channels: int = self._file.channels
        self.frames: int | None = self._file.frames
        self.seekable: bool = self._file.subtype.startswith(_SEEKABLE_CODINGS) or (
            self._file.subtype == "OPUS" and self._file.frames > _LONG_OPUS_SECONDS * self.rate
        )
        self.warnings = list(container.warnings)
        self._is_flac = container.kind == "flac"

    def blocks(self, start: int, stop: int | None) -> Iterator[Samples]:
        position, stop = start, self._file.frames if stop is None else stop
        try:
            if self._is_flac:
                self._check_last_frame()
            if start or self._is_flac:
                self._file.seek(start)
            while position < stop:
                wanted = min(stop - position, BLOCK_VALUES // self.channels)
                block = self._read(wanted)
                if len(block) == 0:
                    raise UnusableAudio(
                        f"truncated: the audio ends at {position / self.rate:.2f} s "
                        f"of {self._file.frames / self.rate:.2f} s"
                    )
                position += len(block)
                yield block
        except soundfile.LibsndfileError as error:
            raise UnusableAudio(f"unreadable: damaged audio ({error.error_string})") from error

    def _read(self, frames: int) -> Samples:
        is_16_bit = self._file.subtype == "PCM_16"
        read = self._file.read(frames, "int16" if is_16_bit else "float32", always_2d=True)
        block = np.asarray(read, np.float32)
        if is_16_bit:
            # The same values as libsndfile's own conversion, which is several times slower.
            block *= np.float32(2**-15)
        return block

    def _check_last_frame(self) -> None:
        try:
            self._file.seek(self._file.frames - 1)
        except soundfile.LibsndfileError as error:
            raise UnusableAudio(
                f"truncated: the header promises {self._file.frames / self.rate:.2f} s, "
                "but the end is missing"
            ) from error

    def close(self) -> None:
        self._file.close()
