"""Assigning GPUs to concurrent jobs with lock files. Snakemake counts GPUs but assigns none."""

import logging
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import count, product
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from xvecflow.config.gpu import jobs_per_gpu
from xvecflow.formats.locks import lock_file

logger = logging.getLogger(__name__)

_CLAIMS = Path(".snakemake/gpus")
_JOB_VARIABLES = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID")
_SECONDS_BETWEEN_TRIES = 0.2
# Jobs that start together wait briefly for their turn, which needs no warning.
_SILENT_TRIES = 5


class Gpu(NamedTuple):
    ordinal: int
    """Its number in this process."""
    name: str
    """What CUDA_VISIBLE_DEVICES calls it."""


@contextmanager
def claim_gpus(needed: int, visible: int) -> Iterator[list[Gpu]]:
    """Hold `needed` of the `visible` GPUs until the block or the process ends, waiting for them."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = listed.split(",")[:visible] if listed else map(str, range(visible))
    gpus = [Gpu(ordinal, name.strip()) for ordinal, name in enumerate(names)]
    # A scheduler may call every job's own GPU 0, so there claims are kept apart by job id.
    job = [os.environ[name] for name in _JOB_VARIABLES if listed and name in os.environ]
    if job and len(gpus) == needed:
        yield gpus
        return
    with ExitStack() as held:
        yield _claim_in_turn(_CLAIMS.joinpath(os.uname().nodename, *job), gpus, needed, held)


def _claim_in_turn(folder: Path, gpus: list[Gpu], needed: int, held: ExitStack) -> list[Gpu]:
    """One job claims at a time: two that each held part of what they need would deadlock."""
    folder.mkdir(parents=True, exist_ok=True)
    claimed: list[Gpu] = []
    with ExitStack() as turn:
        has_turn = False
        for tries in count():
            has_turn = has_turn or _try_lock(folder / "turn", turn)
            # Every GPU gets one job before any gets two.
            for slot, gpu in product(range(jobs_per_gpu()), gpus) if has_turn else ():
                file = folder / f"gpu-{quote(gpu.name, safe='')}-{slot}"
                if len(claimed) < needed and gpu not in claimed and _try_lock(file, held):
                    claimed.append(gpu)
            if len(claimed) == needed:
                break
            if tries == _SILENT_TRIES:
                logger.warning("Other jobs are using the GPUs; waiting for %d to be free.", needed)
            time.sleep(_SECONDS_BETWEEN_TRIES)
    logger.info("claimed GPU %s", ", ".join(gpu.name for gpu in claimed))
    return sorted(claimed)


def _try_lock(path: Path, holder: ExitStack) -> bool:
    with ExitStack() as attempt:
        if not lock_file(attempt.enter_context(path.open("a")), wait=False):
            return False
        holder.push(attempt.pop_all())
    return True
