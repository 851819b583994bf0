"""Facts that only the audio itself can give, cached so that each plan need not open it again."""

import logging
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from xvecflow.audio.source import AudioSource, UnusableAudio
from xvecflow.corpus.datasets.fingerprint import file_stamp, source_files
from xvecflow.errors import InputError
from xvecflow.formats.digests import digest
from xvecflow.formats.versioned import Format, read_json, write_json

logger = logging.getLogger(__name__)

AUDIO_COUNTS_FORMAT = Format("audio-counts", 1)

_READERS = 4


def count_once(
    audios: Iterable[AudioSource],
    count: Callable[[AudioSource], int | None],
    origin: object,
    what: str,
    memory: Path | None,
    stored_as: Format = AUDIO_COUNTS_FORMAT,
) -> dict[str, int | None]:
    """Return `count` for each location, opening only the files that `memory` does not know."""
    known: dict[str, int | None] = {}
    with suppress(InputError):
        known = read_json(memory, stored_as)["counts"] if memory else {}
    distinct = {audio.location: audio for audio in audios}
    keys = {
        location: digest(location, [file_stamp(path) for path in source_files(audio)])
        for location, audio in distinct.items()
    }
    new = [audio for location, audio in distinct.items() if not known.get(keys[location])]
    if commands := sum(audio.is_command for audio in new):
        logger.warning("%s: running %d commands once, to count their %s.", origin, commands, what)
    with ThreadPoolExecutor(_READERS) as readers:
        found = zip(new, readers.map(count, new), strict=True)
        fresh = {keys[audio.location]: number for audio, number in found}
    counts = {key: fresh.get(key) or known.get(key) for key in keys.values()}
    if memory and counts != known:
        write_json(memory, stored_as, {"counts": counts})
    return {location: counts[key] for location, key in keys.items()}


def readable_rate(audio: AudioSource) -> int | None:
    """Return the sample rate, or None for unusable audio, which is skipped later."""
    # Imported here, since most plans open no audio.
    from xvecflow.audio.opening import open_decoder

    with suppress(UnusableAudio), open_decoder(audio, header_only=True) as decoder:
        return decoder.rate
    return None


def readable_length(audio: AudioSource) -> int | None:
    """Like `readable_rate`, for the number of samples. A file that does not state it is decoded."""
    from xvecflow.audio.opening import open_decoder

    with suppress(UnusableAudio), open_decoder(audio) as decoder:
        return decoder.frames or sum(map(len, decoder.blocks(0, None)))
    return None
