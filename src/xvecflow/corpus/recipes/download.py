"""The job that downloads a corpus's archive over HTTP, resuming if need be, and unpacks it."""

import hashlib
import logging
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from glob import escape
from http import HTTPStatus
from http.client import HTTPException, HTTPResponse
from io import BufferedRandom
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from xvecflow.config.datasets import DownloadSettings
from xvecflow.corpus.recipes.unpack import unpack, usable_space
from xvecflow.errors import InputError
from xvecflow.formats.atomic import PARTIAL_SUFFIX, remove
from xvecflow.formats.locks import lock_file
from xvecflow.progress import showing_progress

logger = logging.getLogger(__name__)
PAUSES = (1, 4, 10)
"""Seconds to wait before each retry. An attempt that makes progress resets the count."""
TIMEOUT = 60
_BLOCK = 1 << 20
_TEMPORARY_ERRORS = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)


def download_corpus(download: DownloadSettings, output: Path) -> None:
    """Fetch a tar archive, or the rest of it, and unpack it as the folder `output`."""
    # The partial file is kept outside the output, which Snakemake deletes before every attempt.
    part = output.with_name(f"{output.name}.part")
    with _locked(part) as archive:
        for abandoned in output.parent.glob(f".{escape(output.name)}.*{PARTIAL_SUFFIX}"):
            remove(abandoned)
        _complete(archive, download)
        unpack(archive, download.url, output, download.folder)
        part.unlink(missing_ok=True)


@contextmanager
def _locked(part: Path) -> Iterator[BufferedRandom]:
    """Wait for any job that outlived a killed Snakemake and is still writing the same file."""
    part.parent.mkdir(parents=True, exist_ok=True)
    with part.open("a+b") as archive:
        with suppress(InputError):  # Without locks, the checksum still catches a mixed file.
            lock_file(archive, wait=True)
        yield archive


def _complete(archive: BufferedRandom, download: DownloadSettings) -> None:
    algorithm = download.checksum.partition(":")[0]
    if _checksum(archive, algorithm) == download.checksum:
        return
    resumed = archive.tell() > 0
    fetch(download.url, archive)
    found = _checksum(archive, algorithm)
    if found != download.checksum and resumed:
        logger.warning("%s: what was fetched earlier is wrong; starting again.", download.url)
        archive.truncate(0)
        fetch(download.url, archive)
        found = _checksum(archive, algorithm)
    if found != download.checksum:
        archive.truncate(0)
        raise InputError(
            f"{download.url}: its checksum is {found}, not {download.checksum}, so it was "
            "discarded. Check `url` and `checksum`, or try a mirror."
        )


def _checksum(archive: BufferedRandom, algorithm: str) -> str:
    archive.seek(0)
    found = hashlib.file_digest(archive, lambda: hashlib.new(algorithm, usedforsecurity=False))
    return f"{algorithm}:{found.hexdigest()}"


class _Interrupted(Exception):
    """A failure that may be temporary, and is worth a retry."""


def fetch(url: str, file: BufferedRandom) -> None:
    """Download the rest of `url` and append it to `file`. The caller verifies the checksum."""
    furthest, pauses = _size(file), iter(PAUSES)
    while True:
        try:
            return _attempt(url, file)
        except _Interrupted as cause:
            if _size(file) > furthest:
                furthest, pauses = _size(file), iter(PAUSES)
            pause = next(pauses, None)
            if pause is None:
                raise InputError(
                    f"{url}: {cause}. Repeat the command to go on from {_size(file) / 1e6:,.0f} "
                    f"MB, or fetch it elsewhere and save it as {file.name}."
                ) from cause
            logger.warning("%s: %s; trying again.", url, cause)
            time.sleep(pause)


def _attempt(url: str, file: BufferedRandom) -> None:
    response = _request(url, _size(file))
    if response is None:
        return
    with response:
        start, total = _extent(response)
        if start > _size(file):
            file.truncate(0)
            raise _Interrupted("the server sent another part than was asked for")
        # A server that ignores the range starts from 0.
        file.truncate(start)
        folder = Path(file.name).parent
        room, size = start + usable_space(folder), start
        name = url.partition("?")[0].rpartition("/")[2]
        of_total = "" if total is None else f" of {total / 1e6:,.0f}"
        with showing_progress(name, job=True) as progress:
            while block := _read(response):
                size += len(block)
                if max(size, total or 0) > room:
                    raise InputError(
                        f"{url}: is larger than the {room / 1e6:,.0f} MB that {folder} has room "
                        "for. Free some space, then repeat the command."
                    )
                file.write(block)
                file.flush()
                progress(size, total, f"{size / 1e6:,.0f}{of_total} MB")
    if total is not None and size < total:
        raise _Interrupted("the connection was closed early")


def _request(url: str, start: int) -> HTTPResponse | None:
    """Return None if the server has nothing from `start` on."""
    headers = {"User-Agent": "xvecflow"} | ({"Range": f"bytes={start}-"} if start else {})
    with _network():
        try:
            response: HTTPResponse = urlopen(Request(url, headers=headers), timeout=TIMEOUT)
        except HTTPError as error:
            error.close()
            if start and error.code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                return None
            answer = f"the server answered {error.code}"
            if error.code >= HTTPStatus.INTERNAL_SERVER_ERROR or error.code in _TEMPORARY_ERRORS:
                raise _Interrupted(answer) from error
            raise InputError(f"{url}: {answer}. Check `url`, or try a mirror.") from error
    return response


def _extent(response: HTTPResponse) -> tuple[int, int | None]:
    """Return where in the file the body starts, and the file's size if the server tells it."""
    part = re.fullmatch(r"bytes (\d+)-\d+/(\d+|\*)", response.headers.get("Content-Range", ""))
    start = int(part[1]) if part else 0
    if part and part[2] != "*":
        return start, int(part[2])
    length = response.headers.get("Content-Length", "")
    return start, start + int(length) if length.isdecimal() else None


def _read(response: HTTPResponse) -> bytes:
    with _network():
        return response.read1(_BLOCK)


@contextmanager
def _network() -> Iterator[None]:
    try:
        yield
    except (OSError, HTTPException) as error:
        reason = getattr(error, "reason", None) or error
        reason = getattr(reason, "strerror", None) or reason
        raise _Interrupted(f"the connection failed ({reason})") from error


def _size(file: BufferedRandom) -> int:
    return file.seek(0, os.SEEK_END)
