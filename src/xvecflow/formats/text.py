"""Users' text files, in whichever encoding an editor or a spreadsheet saved them."""

import codecs
import re
import stat
from pathlib import Path

from xvecflow.errors import InputError

MAX_TEXT_BYTES = 2 << 30
"""About 30 million trials; VoxCeleb's longest list has under a million."""

_SAMPLE_BYTES = 4096
# UTF-32 comes before UTF-16, whose little-endian mark is the start of its own.
_WIDE_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_SAVE_AS_CSV = "Save the sheet as CSV and name that file."
_BINARY_MARKS = {
    b"PK\x03\x04": f"is a workbook (.xlsx, .ods) or a zip archive, not text. {_SAVE_AS_CSV}",
    b"\xd0\xcf\x11\xe0": f"is an Excel workbook (.xls), not text. {_SAVE_AS_CSV}",
    b"\x1f\x8b": "is compressed with gzip. Unpack it and name the unpacked file.",
    b"{\\rtf": "is rich text (RTF). Save it as plain text.",
}
_NOT_TEXT = "is not a text file. Check the path, or save the file as UTF-8 text."
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0e-\x19\x1c-\x1f]")
_DECODED_NON_ASCII = re.compile(r"[^\x00-\x7f\udc80-\udcff]")


def read_text(path: Path, *, max_bytes: int = MAX_TEXT_BYTES) -> str:
    """Return the file's text with no byte order mark, and with every line end as a newline."""
    text = _decode(path, _read_bytes(path, max_bytes))
    if "\0" in text or _CONTROL_CHARACTER.search(text, 0, _SAMPLE_BYTES):
        raise InputError(f"{path}: {_NOT_TEXT}")
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    # Files joined with cat have marks in the middle, and DOS tools end a file with Ctrl-Z.
    return text.replace("\ufeff", "").removesuffix("\x1a")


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


def _decode(path: Path, content: bytes) -> str:
    for mark, complaint in _BINARY_MARKS.items():
        if content.startswith(mark):
            raise InputError(f"{path}: {complaint}")
    encoding = _wide_encoding(content[:_SAMPLE_BYTES])
    try:
        return content.decode(encoding) if encoding else _decode_narrow(content)
    except UnicodeDecodeError:
        raise InputError(
            f"{path}: is not a text file in UTF-8, UTF-16 or Windows-1252, or is cut short. "
            "Check the path, or save the file as UTF-8 text."
        ) from None


def _wide_encoding(sample: bytes) -> str | None:
    for mark, encoding in _WIDE_MARKS.items():
        if sample.startswith(mark):
            return encoding
    # With no mark, UTF-16 shows by the zero half of each ASCII character.
    even, odd = sample[0::2].count(0), sample[1::2].count(0)
    if max(even, odd) * 16 > len(sample) and max(even, odd) > 4 * min(even, odd):
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def _decode_narrow(content: bytes) -> str:
    try:
        return content.decode("utf-8")
    except UnicodeDecodeError:
        text = content.decode("utf-8", "surrogateescape")
    # Windows-1252 almost never forms a UTF-8 sequence. Where both occur, this is UTF-8 that lists
    # some file names in another encoding, and their bytes must be kept.
    return text if _DECODED_NON_ASCII.search(text) else content.decode("cp1252")
