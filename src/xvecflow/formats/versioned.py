"""The format name and version that every stored file carries, and versioned JSON files."""

import json
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from xvecflow.errors import InputError
from xvecflow.formats.atomic import write_text

CHECKSUM_KEY = "crc32"
CHECKSUM_DIFFERS = "its checksum differs"


@dataclass(frozen=True)
class Format:
    name: str
    version: int
    checksummed: bool = False
    """A JSON file of this format holds its checksum, so it cannot be edited by hand."""

    def stamp(self, content: dict[str, Any]) -> dict[str, Any]:
        return {"format": f"xvecflow-{self.name}", "version": self.version, **content}

    def check(self, path: Path, stamped: object) -> dict[str, Any]:
        """Check the format name and version that `stamp` added, and return the other keys."""
        if not isinstance(stamped, dict) or stamped.get("format") != f"xvecflow-{self.name}":
            raise InputError(f"{path}: is not an xvecflow {self.name} file. Check the path.")
        version = stamped.get("version")
        if not isinstance(version, int) or version > self.version:
            raise InputError(
                f"{path}: has {self.name} format {version}, and this release reads up to "
                f"{self.version}. Upgrade xvecflow."
            )
        return {key: value for key, value in stamped.items() if key not in ("format", "version")}


def damaged(path: Path, detail: object) -> InputError:
    # With Snakemake's --cache the path is a link, and the cached file must be deleted too.
    also = f" and {path.resolve()}," if path.is_symlink() else ""
    return InputError(
        f"{path}: is truncated or damaged ({detail}). Delete it{also} and repeat the command."
    )


def read_stored(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}. Check the path.") from error


def json_checksum(content: object) -> int:
    """Return the CRC-32 of the values, however a file lays them out."""
    return zlib.crc32(json.dumps(content).encode())


def take_checksum(stamped: object) -> str | None:
    """Remove the checksum from what a file holds, and return it. Earlier releases wrote none."""
    return stamped.pop(CHECKSUM_KEY, None) if isinstance(stamped, dict) else None


def write_json(path: Path, file_format: Format, content: dict[str, Any]) -> None:
    stamped = file_format.stamp(content)
    if file_format.checksummed:
        stamped[CHECKSUM_KEY] = f"{json_checksum(stamped):08x}"
    write_text(path, json.dumps(stamped, indent=1, allow_nan=False) + "\n")


def read_json(path: Path, file_format: Format) -> dict[str, Any]:
    try:
        stamped = json.loads(read_stored(path))
        if (stored := take_checksum(stamped)) and stored != f"{json_checksum(stamped):08x}":
            raise ValueError(CHECKSUM_DIFFERS)
    except ValueError as error:
        raise damaged(path, error) from error
    return file_format.check(path, stamped)
