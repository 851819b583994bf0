"""Exclusive locks between processes, which the kernel releases when their holder dies."""

import fcntl
from typing import IO, Any

from xvecflow.errors import InputError


# Not the filelock package: where flock is missing it falls back to marker files, which outlive a
# killed job, and its import would add 50 ms to every job that locks.
def lock_file(file: IO[Any], *, wait: bool) -> bool:
    """Lock an open file until it is closed. Without `wait`, return False if another has it."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    except BlockingIOError:
        return False
    except OSError as error:
        raise InputError(
            f"{file.name}: cannot be locked ({error.strerror}). Work on a file system that has "
            "locks (on Lustre, the 'flock' mount option)."
        ) from error
    return True
