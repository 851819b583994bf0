"""Calling a function that needs torch in a subprocess, from code that must not import torch."""

import json
import pkgutil
import subprocess
import sys
from functools import cache
from pathlib import Path
from typing import Any

from xvecflow.errors import InputError
from xvecflow.formats.digests import digest

_TIMEOUT_SECONDS = 600
_INPUT_ERROR_STATUS = 3
_MARK = "\0"


@cache
def library_stamp() -> str:
    """Return a hash of this package's files, so that cached results are renewed on an upgrade."""
    files = sorted(Path(__file__).parent.rglob("*.py"))
    return digest([(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files])


def call_in_subprocess(function: str, subject: str, **arguments: Any) -> None:
    """Call `module:function` in a subprocess, with arguments that are serialisable as JSON.

    Its InputError is raised here. The messages of other failures start with `subject`.
    """
    command = [sys.executable, "-P", "-m", __name__, function]
    try:
        done = subprocess.run(
            command,
            input=json.dumps(arguments),
            capture_output=True,
            errors="replace",
            timeout=_TIMEOUT_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired as error:
        raise InputError(
            f"{subject}: was still being tried out after {_TIMEOUT_SECONDS // 60} minutes. "
            "Look for work that is done on import, or for an endless loop."
        ) from error
    if done.returncode == _INPUT_ERROR_STATUS and _MARK in done.stderr:
        raise InputError(done.stderr.split(_MARK)[-2])
    if done.returncode:
        last = done.stderr.strip().rpartition("\n")[2] or "perhaps it ran out of memory"
        raise InputError(f"{subject}: ended Python with status {done.returncode}: {last}")


if __name__ == "__main__":
    try:
        pkgutil.resolve_name(sys.argv[1])(**json.load(sys.stdin))
    except InputError as refusal:
        print(f"{_MARK}{refusal}{_MARK}", file=sys.stderr)
        sys.exit(_INPUT_ERROR_STATUS)
