"""Atomic writes: an output appears complete or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from xvecflow.errors import InputError

PARTIAL_SUFFIX = ".partial"


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a temporary path for a new file or folder, which is renamed to `path` on success."""
    scratch = path.with_name(f".{path.name}.{secrets.token_hex(4)}{PARTIAL_SUFFIX}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield scratch
        if scratch.is_dir():
            remove(path)
        else:
            _flush_to_disk(scratch)
        scratch.replace(path)
    except OSError as error:
        # An error that names some other file came from reading an input, not from this write.
        named = [os.fsdecode(name) for name in (error.filename, error.filename2) if name]
        ours = (str(scratch), str(path.parent))
        if named and not any(name.startswith(ours[0]) or name == ours[1] for name in named):
            raise
        raise InputError(
            f"{path}: cannot be written: {error.strerror or error}. "
            "Free some space or fix the folder's permissions, then repeat the command."
        ) from error
    finally:
        remove(scratch)


@contextmanager
def atomic_folder(folder: Path) -> Iterator[Path]:
    """Like `atomic_path`, for a folder that must be new or empty.

    An existing folder is filled in place, since it may be the working directory or a mount point.
    """
    require_empty(folder)
    whole = folder / "new" if folder.exists() else folder
    with atomic_path(whole) as scratch:
        yield scratch
    if whole != folder:
        for path in list(whole.iterdir()):
            path.rename(folder / path.name)
        whole.rmdir()


def require_empty(folder: Path) -> None:
    if os.path.lexists(folder) and not (folder.is_dir() and not any(folder.iterdir())):
        raise InputError(f"{folder}: exists, and is not an empty folder. Name a new one.")


def write_bytes(path: Path, content: bytes) -> None:
    with atomic_path(path) as scratch:
        scratch.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    # File names that are not UTF-8 reach us as surrogates, and must go back unchanged.
    write_bytes(path, text.encode("utf-8", "surrogateescape"))


def copy_file(source: Path, destination: Path) -> None:
    with atomic_path(destination) as scratch:
        shutil.copyfile(source, scratch)


def _flush_to_disk(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    elif os.path.lexists(path):
        path.unlink()
