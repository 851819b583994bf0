"""Settings of a dataset that is downloaded."""

import re
from pathlib import PurePosixPath
from urllib.parse import urlsplit

from pydantic import Field, field_validator

from xvecflow.config.base import Settings


class DownloadSettings(Settings):
    """A tar archive of `speaker/.../file` audio, fetched once into `results/downloads/`."""

    url: str
    """Where the archive is, starting with `https://` or `http://`."""
    checksum: str
    """As its publisher gives it: `md5:...` or `sha256:...`."""
    folder: str = ""
    """The folder in the archive that holds the speakers."""
    hours: float | None = Field(None, gt=0, le=1e7)
    """About how much audio it holds, by which jobs and disk are sized before it has arrived."""

    @field_validator("url")
    @classmethod
    def _is_on_the_web(cls, url: str) -> str:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError("should start with https:// or http://. For a folder, use 'path'")
        if parts.username or not re.fullmatch(r"[!-~]+", url):
            raise ValueError("should have no password, and %-escapes for spaces and accents")
        return url

    @field_validator("checksum")
    @classmethod
    def _names_its_algorithm(cls, checksum: str) -> str:
        if not re.fullmatch(r"md5:[0-9a-f]{32}|sha256:[0-9a-f]{64}", checksum.lower()):
            raise ValueError("should be 'md5:' and 32 hexadecimal digits, or 'sha256:' and 64")
        return checksum.lower()

    @field_validator("folder")
    @classmethod
    def _is_inside(cls, folder: str) -> str:
        if folder.startswith("/") or ".." in PurePosixPath(folder).parts:
            raise ValueError("should start inside the archive, with no leading / and no '..'")
        return folder
