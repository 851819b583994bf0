"""The audio that a caller may give: files, arrays, and folders of enrolled speakers."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import IO, Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from xvecflow.audio.decoder import BLOCK_VALUES, Decoder
from xvecflow.audio.decoding import MonoBlocks
from xvecflow.audio.loader import AudioLoader
from xvecflow.audio.opening import open_bytes, open_decoder
from xvecflow.audio.samples import Samples
from xvecflow.audio.source import AudioSource, UnusableAudio, check_length, check_rate
from xvecflow.config.features import FeatureSettings
from xvecflow.corpus.datasets.folder import list_folder
from xvecflow.corpus.names import normalize_accents
from xvecflow.errors import InputError
from xvecflow.recognition.audio_warnings import ARRAY, BYTES, AudioWarnings

FilePath = str | os.PathLike[str]
Audio = (
    FilePath
    | bytes
    | IO[bytes]
    | NDArray[Any]
    | tuple[NDArray[Any], int]
    | tuple[int, NDArray[Any]]
    | AudioSource
)
"""A file as its path, its bytes or a file object; samples whose `sample_rate` is given beside them;
or a pair of samples and their rate."""

MAX_BYTES = 2 << 30
"""The limit on audio that is given as bytes or a file object, since it is held in memory."""

BLOCK_SECONDS = 600
"""Audio of over twice this length is processed in blocks of about this length."""

_MOST_CHANNELS = 64
_QUIET_FRAMES = 20
_CHUNK_BYTES = 1 << 20

logger = logging.getLogger(__name__)


class AudioBlock(NamedTuple):
    offset: float
    """In seconds from the start of the audio."""
    samples: Samples
    is_last: bool


def is_pair(audio: object) -> bool:
    return isinstance(audio, tuple) and len(audio) == 2 and any(isinstance(x, Real) for x in audio)


class AudioInput:
    """Audio as the caller gave it. `sample_rate` is used only for a bare array."""

    def __init__(self, audio: Audio, sample_rate: int | None) -> None:
        if isinstance(audio, str | os.PathLike):
            audio = AudioSource(os.fsdecode(audio))
        self.source = audio if isinstance(audio, AudioSource) else None
        """Where it can be read again, unless it was given from memory."""
        self.name = self.source.location if self.source else ARRAY
        if isinstance(audio, bytes | bytearray | memoryview) or hasattr(audio, "read"):
            own_name = getattr(audio, "name", None)
            self.name = own_name if isinstance(own_name, str) and own_name else BYTES
            with self.naming(self.name):
                audio = _content(audio)
        self._audio, self._sample_rate = audio, sample_rate
        self.warnings: list[str] = []
        """The warnings of the latest pass over the blocks."""
        self.seconds: float | None = None
        """Known from the start of a pass if the header tells, and otherwise at its end."""

    @property
    def channels(self) -> int:
        with self.naming(self.name), self._decoder() as decoder:
            return decoder.channels

    def side_name(self, channel: int | None) -> str:
        return self.name if channel is None else f"{self.name}, channel {channel}"

    def blocks(self, features: FeatureSettings, channel: int | None = None) -> Iterator[AudioBlock]:
        """Yield the audio whole, or if it is long in blocks. `channel` counts from 1."""
        audio, rate, highest = self._audio, features.sample_rate, features.highest_frequency
        index = audio.channel if isinstance(audio, AudioSource) else None
        index = index if channel is None else channel - 1
        with self.naming(self.side_name(channel)):
            if isinstance(audio, AudioSource) and (audio.start or audio.end is not None):
                loaded = AudioLoader(rate, highest).load(replace(audio, channel=index))
                self.warnings, self.seconds = list(loaded.warnings), len(loaded.samples) / rate
                yield from _cut([loaded.samples], features)
                return
            with self._decoder() as decoder:
                if channel is not None and channel > decoder.channels:
                    raise UnusableAudio(f"no such channel: the audio has {decoder.channels}")
                self.seconds = decoder.frames and decoder.frames / decoder.rate
                mono = MonoBlocks(decoder, index, rate, highest)
                self.warnings = mono.warnings
                yield from _cut(mono, features)
                self.seconds = mono.length / rate

    def _decoder(self) -> AbstractContextManager[Decoder]:
        audio = self._audio
        if isinstance(audio, AudioSource):
            return open_decoder(audio)
        if isinstance(audio, bytes):
            return open_bytes(audio)
        array: object
        rate: object
        array, rate = cast(tuple[Any, Any], audio) if is_pair(audio) else (audio, self._sample_rate)
        if is_pair(audio) and isinstance(array, Real):  # in scipy.io.wavfile's order
            array, rate = rate, array
        return nullcontext(_ArrayDecoder(array, rate))

    @staticmethod
    @contextmanager
    def naming(name: str) -> Iterator[None]:
        try:
            yield
        except UnusableAudio as reason:
            raise InputError(f"{name}: {reason}.") from reason


def _content(given: Any) -> bytes:
    """Return some bytes, or all those of a file object. One that can seek is left as it was."""
    is_file = hasattr(given, "read")
    try:
        content = _read_whole(given) if is_file else memoryview(given)
    except UnicodeError as error:
        raise UnusableAudio("is open as text. Open it with the mode 'rb'") from error
    except (OSError, ValueError) as error:
        raise UnusableAudio(f"unreadable: {error}".rstrip(".")) from error
    if content.nbytes > MAX_BYTES:
        raise UnusableAudio(f"too long: over {MAX_BYTES >> 30} GiB in memory; give its path")
    if not content.nbytes:
        raise UnusableAudio("empty: no bytes")
    return given if isinstance(given, bytes) else bytes(content)


def _read_whole(file: Any) -> memoryview:
    position = file.tell() if hasattr(file, "seekable") and file.seekable() else None
    if position is not None:
        file.seek(0)
    content = bytearray()
    while len(content) <= MAX_BYTES:
        chunk = file.read(_CHUNK_BYTES)
        if isinstance(chunk, str):
            raise UnicodeError
        if not isinstance(chunk, bytes):
            raise ValueError(f"its read() gives {type(chunk).__name__}, and not bytes")
        if not chunk:
            break
        content += chunk
    if position is not None:
        file.seek(position)
    return memoryview(content)


def _cut(pieces: Iterable[Samples], features: FeatureSettings) -> Iterator[AudioBlock]:
    """Yield blocks that end at quiet moments. The last is never shorter than the others."""
    rate, shift = features.sample_rate, features.shift_samples
    size = BLOCK_SECONDS * rate // shift * shift
    held: list[Samples] = []
    given = length = 0
    for piece in pieces:
        held.append(piece)
        length += len(piece)
        while length > 2 * size:
            samples = np.concatenate(held) if held[1:] else held[0]
            end = _quiet_moment(samples[:size], shift)
            yield AudioBlock(given / rate, samples[:end], False)
            held, given, length = [samples[end:]], given + end, length - end
    yield AudioBlock(given / rate, np.concatenate(held), True)


def _quiet_moment(samples: Samples, shift: int) -> int:
    """Return the middle of the quietest stretch near the end, as a multiple of `shift`."""
    size = _QUIET_FRAMES * shift
    count = max(1, len(samples) // size // 50)
    stretches = samples[len(samples) - count * size :].reshape(count, size)
    return len(samples) - (count - int(stretches.var(axis=1).argmin())) * size + size // 2


class _ArrayDecoder:
    """Lets an array be mixed and resampled by the code that does so for files."""

    seekable = True

    def __init__(self, given: object, rate: object) -> None:
        self._array = array = _as_columns(given)
        if rate is None:
            raise UnusableAudio(
                "has no sample rate. Add sample_rate=16000, or give a pair (samples, 16000)"
            )
        if not isinstance(rate, Real) or not float(rate).is_integer():
            raise UnusableAudio(f"its sample rate should be a whole number of Hz, not {rate!r}")
        self.rate, self.channels = int(float(rate)), array.shape[1]
        self.frames: int | None = len(array)
        self.warnings: list[str] = []
        check_rate(self.rate)
        check_length(len(array), self.rate)

    def blocks(self, start: int, stop: int | None) -> Iterator[Samples]:
        array, step = self._array[start:stop], BLOCK_VALUES // self.channels
        full_scale = 2.0 ** (8 * array.itemsize - 1) if array.dtype.kind == "i" else 1.0
        for first in range(0, len(array), step):
            yield array[first : first + step].astype(np.float32) / full_scale

    def close(self) -> None:
        pass


def _as_columns(given: object) -> NDArray[Any]:
    if not hasattr(given, "__array__"):
        raise InputError(
            "Audio should be a path, bytes, a file object, an array or (array, rate), "
            f"not a {type(given).__name__}."
        )
    array = np.asarray(given)
    if array.dtype.kind != "f" and (array.dtype.kind, array.itemsize) not in (("i", 2), ("i", 4)):
        raise UnusableAudio(f"is of {array.dtype}. Give floats in [-1, 1], int16 or int32")
    if not array.size:
        raise UnusableAudio("empty: no samples")
    if array.ndim not in (1, 2) or (array.ndim == 2 and array.shape[1] > _MOST_CHANNELS):
        raise UnusableAudio(
            f"has the shape {list(array.shape)}. Give [samples] or [samples, channels]"
            + "; for channels first, add .T" * (array.ndim == 2)
        )
    return array.reshape(len(array), -1)


def list_enrolled(folder: Path, warnings: AudioWarnings) -> dict[str, list[AudioSource]]:
    """Each subfolder is a speaker, and so is each file at the top, by its name."""
    if folder.is_file():
        raise InputError(f"{folder}: is a file. Name a folder with a file or folder per speaker.")
    if not os.path.lexists(folder):
        raise InputError(f"{folder}: no such gallery or folder. Check the path.")
    listing = list_folder(folder, None)
    speakers: dict[str, list[AudioSource]] = {}
    for utterance in sorted(listing.utterances, key=lambda each: each.id):
        speakers.setdefault(speaker_of(utterance.id), []).append(utterance.audio)
    for name, path, reason in listing.left_out:
        # If they were left out, this speaker would later be identified as "none of them".
        if speaker_of(name) not in speakers:
            raise InputError(f"{path}: {reason}. That leaves a speaker with no audio.")
        warnings.add_left_out(path, f"{path}: left out: {reason}.")
    folders = sorted(folder.glob("[!.]*/"))
    if empty := [below for below in folders if normalize_accents(below.name) not in speakers]:
        others = f" The same goes for {len(empty) - 1} more folders." * (len(empty) > 1)
        logger.warning(
            "%s: holds no audio, so nobody of that name is enrolled.%s", empty[0], others
        )
    return speakers


def list_voice(folder: Path, warnings: AudioWarnings) -> list[AudioSource]:
    """All the audio below a folder, as one speaker's."""
    listing = list_folder(folder, None)
    for _, path, reason in listing.left_out:
        warnings.add_left_out(path, f"{path}: left out: {reason}.")
    return [each.audio for each in sorted(listing.utterances, key=lambda each: each.id)]


def list_recordings(audio: Audio | Sequence[Audio], warnings: AudioWarnings) -> Sequence[Audio]:
    """One speaker's recordings, from one of them, a folder, or a list of either."""
    if isinstance(audio, str | os.PathLike) and os.path.isdir(audio):  # noqa: PTH112 (never raises)
        return list_voice(Path(audio), warnings)
    if isinstance(audio, list | tuple) and not is_pair(audio):
        return [
            recording
            for each in audio
            for recording in list_recordings(cast(Audio, each), warnings)
        ]
    return [cast(Audio, audio)]


def speaker_of(name: str) -> str:
    first, slash, _ = name.partition("/")
    return normalize_accents(first if slash else Path(first).stem)
