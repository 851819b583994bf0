"""The job that fetches a corpus's archive, checks it and unpacks it."""

import hashlib
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from glob import escape
from io import BufferedRandom
from pathlib import Path

from xvecflow.config.download import DownloadSettings
from xvecflow.corpus.recipes.download_transfer import fetch
from xvecflow.corpus.recipes.unpack import unpack
from xvecflow.errors import InputError
from xvecflow.formats.atomic import PARTIAL_SUFFIX, remove
from xvecflow.formats.locks import lock_file

logger = logging.getLogger(__name__)


def download_corpus(download: DownloadSettings, output: Path) -> None:
    """Fetch a tar archive, or the rest of it, and unpack it as the folder `output`."""
    # Beside the output, which Snakemake deletes before every attempt.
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
