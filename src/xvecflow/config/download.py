"""Settings of a dataset that is downloaded."""

from pydantic import Field

from xvecflow.config.base import Settings


class DownloadSettings(Settings):
    """A tar archive of `speaker/.../file` audio, fetched once into `results/downloads/`."""

    url: str = Field(min_length=1)
    """Where the archive is."""
    checksum: str = Field(pattern=r"^(md5:[0-9a-f]{32}|sha256:[0-9a-f]{64})$")
    """As its publisher gives it: `md5:...` or `sha256:...`."""
    folder: str = ""
    """The folder in the archive that holds the speakers."""
