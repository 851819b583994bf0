"""Unpacking an untrusted tar archive atomically, without writing outside the target folder."""

import lzma
import shutil
import tarfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO

from xvecflow.errors import InputError, did_you_mean
from xvecflow.formats.atomic import atomic_path

_RESERVE = 50_000_000
_BYTES_PER_ENTRY = 4096
_BY_HAND = "If you trust it, unpack it yourself and give its folder as `path`."


def usable_space(folder: Path) -> int:
    """Return the free bytes, less a reserve for logs and for Snakemake's records."""
    return max(0, shutil.disk_usage(folder).free - _RESERVE)


def unpack(archive: IO[bytes], origin: str, output: Path, folder: str = "") -> None:
    """Check every entry, and that `folder` is among them, before writing any."""
    if not hasattr(tarfile, "data_filter"):
        raise InputError(f"{origin}: unpacking it safely needs Python 3.11.4 or later. {_BY_HAND}")
    archive.seek(0)
    with _readable(origin):
        tar = tarfile.open(fileobj=archive)  # noqa: SIM115 (write errors must not pass _readable)
        _check_entries(tar, origin, output)
    with tar:
        _require_folder(tar, origin, folder)
        with atomic_path(output) as scratch:
            scratch.mkdir()
            tar.extractall(scratch, filter="data")


@contextmanager
def _readable(origin: str) -> Iterator[None]:
    try:
        yield
    except (tarfile.TarError, EOFError, OSError, zlib.error, lzma.LZMAError) as error:
        raise InputError(
            f"{origin}: is not a whole tar archive (plain, gzip, bzip2 or xz). {_BY_HAND}"
        ) from error


def _check_entries(tar: tarfile.TarFile, origin: str, output: Path) -> None:
    room, needed = usable_space(output.parent), 0
    for entry in tar:
        if entry.name.startswith("/") or ".." in PurePosixPath(entry.name).parts:
            raise InputError(f"{origin}: {entry.name!r} leads outside the archive. {_BY_HAND}")
        # Chains of links have got past tarfile's own filter, and audio needs none.
        if not (entry.isfile() or entry.isdir()):
            raise InputError(f"{origin}: {entry.name!r} is a link or a special file. {_BY_HAND}")
        needed += max(entry.size, 0) + _BYTES_PER_ENTRY
        if needed > room:
            raise InputError(
                f"{origin}: unpacks to more than the {room / 1e6:,.0f} MB that {output.parent} "
                "has room for. Free some space, then repeat the command."
            )


def _require_folder(tar: tarfile.TarFile, origin: str, folder: str) -> None:
    holders = {PurePosixPath(entry.name).parent for entry in tar if entry.isfile()}
    if not holders:
        raise InputError(f"{origin}: holds no files. Check `url`.")
    folders = {str(above) for holder in holders for above in (holder, *holder.parents)}
    if str(PurePosixPath(folder)) not in folders:
        raise InputError(
            f"{origin}: has no folder '{folder}'."
            + (did_you_mean(folder, folders) or f" Its files are in folders like '{max(holders)}'.")
        )
