"""The format name and version that every stored file carries, and versioned JSON files."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from xvecflow.errors import InputError
from xvecflow.formats.atomic import write_text


@dataclass(frozen=True)
class Format:
    name: str
    version: int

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


def write_json(path: Path, file_format: Format, content: dict[str, Any]) -> None:
    write_text(path, json.dumps(file_format.stamp(content), indent=1, allow_nan=False) + "\n")


def read_json(path: Path, file_format: Format) -> dict[str, Any]:
    try:
        stamped = json.loads(read_stored(path))
    except ValueError as error:
        raise damaged(path, error) from error
    return file_format.check(path, stamped)
