"""Finding where a second file begins, in files that were joined byte by byte, as `cat` does.

Most decoders stop at the end of the first without complaint.
"""

import os
import re

from xvecflow.audio.file_view import FileView

# Each is long enough never to occur by chance in audio.
_HEADERS = tuple(
    re.compile(pattern, re.DOTALL)
    for pattern in (
        rb"RIFF....WAVE",
        rb"RIFX....WAVE",
        rb"RF64....WAVE",
        rb"BW64....WAVE",
        rb"riff\x2e\x91\xcf\x11",
        rb"FORM....AIF[FC]",
        rb"caff\0\x01\0\0",
        rb"\.snd\0\0..(?=....\0\0\0)",
        rb"fLaC[\0\x80]\0\0\x22",
        rb"\x30\x26\xb2\x75\x8e\x66\xcf\x11",
        rb"FLV\x01.\0\0\0\x09",
        rb"TTA1\x01\0.\0",
        rb"Creative Voice File\x1a",
    )
)
_HEADER_BYTES = 32
_BLOCK_BYTES = 1 << 20
_MAX_REMEMBERED = 4096

# A long recording is opened once for each of its segments, and is searched only the first time.
_remembered: dict[tuple[int, ...], int | None] = {}


def second_file(file: FileView, after: int, first: int = 0) -> int | None:
    """Return the offset, from `after` on, of another header like the one at `first`."""
    if after >= file.size:
        return None
    head = file.at(first, _HEADER_BYTES)
    if not (header := next((each for each in _HEADERS if each.match(head)), None)):
        return None
    if file.size - after <= _BLOCK_BYTES or not file.is_whole_file:
        return _search(file, header, after)
    status = os.fstat(file.descriptor)
    key = (status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns, after)
    if (found := _remembered.get(key, -1)) == -1:
        if len(_remembered) >= _MAX_REMEMBERED:
            _remembered.clear()
        found = _remembered[key] = _search(file, header, after)
    return found


def _search(file: FileView, header: re.Pattern[bytes], after: int) -> int | None:
    for start in range(after, file.size, _BLOCK_BYTES):
        if found := header.search(file.at(start, _BLOCK_BYTES + _HEADER_BYTES)):
            return start + found.start()
    return None
