"""The list of checksums in a model's or a system's folder, which `sha256sum --check` also reads.

It covers the files that have no room for a checksum of their own. A file that it does not list is
not checked, and nor is a folder without it, as earlier releases wrote them.
"""

import hashlib
import logging
import re
from codecs import BOM_UTF8
from collections.abc import Iterable
from pathlib import Path

from xvecflow.errors import InputError
from xvecflow.formats.arrays import has_checksum
from xvecflow.formats.atomic import write_text
from xvecflow.formats.text import read_text, read_utf8
from xvecflow.formats.versioned import CHECKSUM_DIFFERS, damaged, read_stored

logger = logging.getLogger(__name__)

CHECKSUMS = "checksums.sha256"

_LINE = re.compile(r"([0-9a-fA-F]{64})[ \t]+\*?(.+)")
_BINARY_SUFFIXES = (".safetensors", ".onnx")
_REMOVE_LINE = f"remove its line from {CHECKSUMS}"


def write_checksums(folder: Path, names: Iterable[str] | None = None) -> None:
    """List these files of a folder, or else all that it holds."""
    if names is None:
        names = [each.relative_to(folder).as_posix() for each in folder.rglob("*")]
    files = [name for name in sorted(names) if name != CHECKSUMS and (folder / name).is_file()]
    lines = (f"{_sha256(read_stored(folder / name))}  {name}\n" for name in files)
    write_text(folder / CHECKSUMS, "".join(lines))


def read_checksums(folder: Path) -> dict[str, str]:
    """Return the checksum of each listed file, by its name."""
    path, listed = folder / CHECKSUMS, {}
    if not path.exists():
        return {}
    try:
        # Detecting the encoding is slow to import, and only a list that was edited can need it.
        text = read_utf8(path)
        lines = (text if text.isascii() and "\0" not in text else read_text(path)).splitlines()
    except InputError as error:
        raise damaged(path, "it cannot be read as text") from error
    for number, line in enumerate(map(str.strip, lines), start=1):
        if found := _LINE.fullmatch(line):
            listed[found[2]] = found[1].lower()
        elif line and not line.startswith("#"):
            raise damaged(path, f"line {number} is not a checksum and a file's name")
    return listed


def require_unchanged(folder: Path, names: Iterable[str]) -> None:
    """Refuse any of these files that is missing or differs from when it was listed."""
    for path in _changed(folder, names):
        if not path.exists():
            raise damaged(folder, f"it has no {path.relative_to(folder)}")
        edited = "" if path.suffix in _BINARY_SUFFIXES else f"; if you edited it, {_REMOVE_LINE}"
        raise damaged(path, CHECKSUM_DIFFERS + edited)


def warn_if_changed(folder: Path, names: Iterable[str]) -> None:
    """For files that users may edit, since an edit cannot be told from damage."""
    for path in _changed(folder, names):
        logger.warning(
            "%s: has been %s since it was saved. If you did that, %s. If not, the folder is "
            "damaged: copy it again.",
            *(path, "changed" if path.exists() else "deleted", _REMOVE_LINE),
        )


def _changed(folder: Path, names: Iterable[str]) -> list[Path]:
    listed = read_checksums(folder)
    return [folder / n for n in names if n in listed and not _matches(folder / n, listed[n])]


def _matches(path: Path, checksum: str) -> bool:
    if not path.exists():
        return False
    if path.suffix == ".safetensors" and has_checksum(path):
        # Its reader checks that one, which is faster.
        return True
    content = read_stored(path)
    if _sha256(content) == checksum:
        return True
    # Git and editors on Windows change the line ends of text, which is no damage.
    is_text = path.suffix not in _BINARY_SUFFIXES
    return is_text and _sha256(content.removeprefix(BOM_UTF8).replace(b"\r\n", b"\n")) == checksum


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
