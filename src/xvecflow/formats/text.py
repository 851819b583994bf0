"""Reading text files: users' in any supported encoding, and xvecflow's own as UTF-8."""

import gzip
import math
import re
import stat
import zlib
from io import BytesIO
from pathlib import Path

from xvecflow.errors import InputError

MAX_TEXT_BYTES = 2 << 30
"""About 30 million trials; VoxCeleb's longest list has under a million."""

_SAMPLE_BYTES = 4096
_ENCODINGS = ["utf_8", "cp1252", "utf_16", "utf_16_le", "utf_16_be", "utf_32"]
_SAVE_AS_CSV = "Save the sheet as CSV and name that file."
_GZIP = b"\x1f\x8b"
_BINARY_SIGNATURES = {
    b"PK\x03\x04": f"is a workbook (.xlsx, .ods) or a zip archive, not text. {_SAVE_AS_CSV}",
    b"\xd0\xcf\x11\xe0": f"is an Excel workbook (.xls), not text. {_SAVE_AS_CSV}",
    _GZIP: "is compressed with gzip. Unpack it and name the unpacked file.",
    b"{\\rtf": "is rich text (RTF). Save it as plain text.",
}
_NOT_TEXT = (
    "is not a text file in UTF-8, UTF-16, UTF-32 or Windows-1252, or is cut short. "
    "Check the path, or save the file as UTF-8 text."
)
_LINE_END_OR_LATIN = re.compile(r"[\r\n]|[ -~]{3}|^[ -\xff]+$")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0e-\x19\x1c-\x1f]")


def read_text(path: Path, *, max_bytes: int = MAX_TEXT_BYTES, unpack: bool = False) -> str:
    """Read a user's file. The text has no byte order mark, and every line end is a newline.

    With `unpack`, the file may be compressed with gzip.
    """
    content = _read_bytes(path, max_bytes)
    if unpack and content.startswith(_GZIP):
        content = _unpacked(path, content, max_bytes)
    text = _decode(path, content)
    if "\0" in text or _CONTROL_CHARACTER.search(text, 0, _SAMPLE_BYTES):
        raise InputError(f"{path}: {_NOT_TEXT}")
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    # Files joined with cat have marks in the middle, and DOS tools end a file with Ctrl-Z.
    return text.replace("\ufeff", "").removesuffix("\x1a")


def read_utf8(path: Path) -> str:
    """Read a file that xvecflow wrote or ships. This is the inverse of `atomic.write_text`."""
    return _read_bytes(path, MAX_TEXT_BYTES).decode("utf-8-sig", "surrogateescape")


def _read_bytes(path: Path, max_bytes: int) -> bytes:
    try:
        status = path.stat()
        if stat.S_ISDIR(status.st_mode):
            raise InputError(f"{path}: is a folder. Name a text file.")
        if not stat.S_ISREG(status.st_mode):
            raise InputError(f"{path}: is a pipe or a device. Name a text file.")
        if status.st_size > max_bytes:
            raise InputError(
                f"{path}: has {status.st_size:,} bytes, over the limit of {max_bytes:,}. "
                "Check the path, or split the file."
            )
        return path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        hint = "" if path.is_absolute() else f" Relative paths start at {Path.cwd()}."
        raise InputError(f"{path}: no such file.{hint}") from None
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}.") from None


def _unpacked(path: Path, content: bytes, max_bytes: int) -> bytes:
    unpacked = bytearray()
    try:
        with gzip.open(BytesIO(content)) as file:
            while len(unpacked) <= max_bytes and (block := file.read(1 << 24)):
                unpacked += block
    except (OSError, EOFError, zlib.error):
        raise InputError(f"{path}: is damaged or cut short. Copy or write it again.") from None
    if len(unpacked) > max_bytes:
        raise InputError(f"{path}: unpacks to over {max_bytes:,} bytes, the limit. Split it.")
    return bytes(unpacked)


def _decode(path: Path, content: bytes) -> str:
    from charset_normalizer import CharsetMatch, from_bytes

    for signature, complaint in _BINARY_SIGNATURES.items():
        if content.startswith(signature):
            raise InputError(f"{path}: {complaint}")
    # `best()` rates how much a decoding looks like prose, which lists of ids are not: it misreads
    # about 2% of short lists in valid UTF-8. So ask for every valid decoding, and rank them.
    found = from_bytes(
        content, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    )

    def preference(match: CharsetMatch) -> tuple[bool, ...]:
        start = content[:_SAMPLE_BYTES].decode(match.encoding, "ignore")
        # Almost any bytes are valid UTF-16, so without a mark it must also look like a list.
        is_text = "16" not in match.encoding or _LINE_END_OR_LATIN.search(start)
        return (
            match.bom or bool(is_text and "\0" not in start),
            match.bom,
            match.encoding == "utf_8",
        )

    matches = (each for match in found for each in (match, *match.submatch))
    best = max((each for each in matches if preference(each)[0]), key=preference, default=None)
    # A UTF-8 list may name some files in another encoding, and those bytes must be kept.
    if (not best or best.encoding == "cp1252") and not content.decode("utf-8", "ignore").isascii():
        return content.decode("utf-8", "surrogateescape")
    if not best:
        raise InputError(f"{path}: {_NOT_TEXT}")
    return str(best)
