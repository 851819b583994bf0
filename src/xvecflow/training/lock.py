"""One trainer per folder."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from xvecflow.formats.locks import lock_file

logger = logging.getLogger(__name__)

JOB = "lock"
# Held by the process that writes. As one of several ranks, it outlives a killed job by a step.
WRITER = "writer.lock"


@contextmanager
def exclusive(folder: Path, role: str = JOB) -> Iterator[None]:
    """Hold a folder until the block or the process ends, waiting for any other holder.

    A trainer outlives a killed Snakemake. Waiting lets it finish, and its model is then used.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / role).open("a") as file:
        if not lock_file(file, wait=False):
            logger.warning("Another trainer is working in %s; waiting for it to end.", folder)
            lock_file(file, wait=True)
        yield
