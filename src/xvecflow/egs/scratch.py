"""A copy of the feature shards on a node's own disk, for the length of one job."""

import logging
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from xvecflow.errors import InputError
from xvecflow.formats.locks import lock_file

logger = logging.getLogger(__name__)

_PREFIX = "xvecflow-features-"
_COPY = re.compile(rf"[^:\s][^:]*/{_PREFIX}[^/]+/(\d+)-[^/]+\.feats(?=:)")


@contextmanager
def copied_to_scratch(shards: Sequence[Path], scratch: str | None) -> Iterator[list[Path]]:
    """Yield copies of the shards under `scratch`, with its $VARIABLES expanded on this node."""
    if scratch is None:
        yield list(shards)
        return
    root = Path(os.path.expandvars(scratch)).expanduser()
    if not root.is_dir():
        raise InputError(
            f"train.scratch: '{root}' is not a folder on {os.uname().nodename}. "
            "Name one that every node has, or a variable that is set there."
        )
    _remove_abandoned(root)
    needed, free = sum(shard.stat().st_size for shard in shards), shutil.disk_usage(root).free
    if needed > free:
        raise InputError(
            f"train.scratch: the features take {needed / 1e9:.1f} GB, and {root} has "
            f"{free / 1e9:.1f} GB free. Name a larger disk, or set egs.packed instead."
        )
    with (
        tempfile.TemporaryDirectory(prefix=_PREFIX, dir=root) as folder,
        Path(folder, "lock").open("w") as lock,
    ):
        lock_file(lock, wait=True)
        logger.info("copying %.2f GB of features to %s", needed / 1e9, folder)
        yield [
            shutil.copyfile(shard, Path(folder, f"{number}-{shard.name}"))
            for number, shard in enumerate(shards)
        ]


@contextmanager
def naming_originals(shards: Sequence[Path]) -> Iterator[None]:
    """In an error about a shard's copy, which is gone by then, name the shard itself."""
    try:
        yield
    except InputError as error:
        message, found = _COPY.subn(lambda copy: str(shards[int(copy[1])]), str(error))
        if not found:
            raise
        raise InputError(message) from error


def _remove_abandoned(root: Path) -> None:
    """Remove the copies of killed jobs. A live job holds its lock, and locks before it copies."""
    for folder in root.glob(f"{_PREFIX}*"):
        with suppress(OSError, InputError), (folder / "lock").open() as lock:
            if any(folder.glob("*.feats")) and lock_file(lock, wait=False):
                shutil.rmtree(folder)
