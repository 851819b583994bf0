"""Short, stable hashes for cache keys."""

import hashlib
import json
from pathlib import Path

_HEX_DIGITS = 16


def digest(*values: object) -> str:
    """Hash JSON-serialisable values. Any change here would invalidate users' cached results."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:_HEX_DIGITS]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:_HEX_DIGITS]
