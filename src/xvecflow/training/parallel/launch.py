"""Starting the nodes of a training, and waiting for its model."""

import logging
import os
import shutil
import socket
import sys
from typing import IO

from xvecflow.errors import InputError
from xvecflow.training.job import TrainingJob
from xvecflow.training.parallel import node
from xvecflow.training.parallel.account import Account
from xvecflow.training.parallel.lifeline import supervise
from xvecflow.training.parallel.messages import Listener

logger = logging.getLogger(__name__)

RANKS_LOG = "ranks.log"


def train_in_parallel(job: TrainingJob) -> None:
    logger.info("%d ranks, %d on a node", job.train.ranks, job.ranks_per_node)
    details = job.folder / RANKS_LOG
    with details.open("ab", buffering=0) as noise, Account(job) as account:
        if job.nodes == 1:
            node.run_node(job, account.hear, noise, meeting=None)
        else:
            _run_nodes(job, account.hear, noise)
    if not job.model.exists():
        raise account.why_unfinished(details)


def _run_nodes(job: TrainingJob, listener: Listener, noise: IO[bytes]) -> None:
    if "SLURM_JOB_ID" not in os.environ or not shutil.which("srun"):
        raise InputError(
            f"Training on {job.nodes} nodes needs a Slurm job, and srun on its PATH. "
            "Use profiles/slurm, or lower train.ranks to what one node takes."
        )
    command = [
        *("srun", f"--nodes={job.nodes}", f"--ntasks={job.nodes}", "--ntasks-per-node=1"),
        *("--cpu-bind=none", "--export=ALL", "--input=all", "--kill-on-bad-exit=1"),
        *(sys.executable, "-m", node.__name__, str(_free_port())),
    ]
    # On SIGTERM, srun kills its tasks with no time for a checkpoint.
    supervise(command, listener, noise, variables={}, first_line=job.to_line(), takes_sigterm=False)


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])
