"""The program that torchrun starts for each rank. Its argument is the job's file."""

import logging
import os
import signal
import sys
from pathlib import Path

from xvecflow.training.job import TrainingJob
from xvecflow.training.parallel.lifeline import follow_parent
from xvecflow.training.parallel.messages import FAILURES, outcome_of, send
from xvecflow.training.parallel.relay import relay_log, relayed_progress


def _work(order: Path, rank: int) -> None:
    # Not at the top, so that a rank follows its parent during these seconds too.
    from torch import distributed

    from xvecflow.hardware.device import open_device
    from xvecflow.training.fit import fit
    from xvecflow.training.ranks import Ranks

    job = TrainingJob.from_line(order.read_bytes())
    ranks = Ranks(rank, job.train.ranks)
    relay_log(logging.INFO if ranks.leads else logging.ERROR)
    with open_device(job.train.device, gpu=int(os.environ["LOCAL_RANK"])) as device:
        store = None
        if job.nodes == 1:
            store = distributed.FileStore(str(order.with_name("store")))  # type: ignore[attr-defined]
        distributed.init_process_group("gloo", store=store, rank=rank, world_size=ranks.count)
        fit(job, device, ranks, relayed_progress)
        ranks.wait_for_all()


if __name__ == "__main__":
    # Outside the training loop, where all stop together, a signal is a death that torchrun sees.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    follow_parent()
    number = int(os.environ["RANK"])
    outcome = outcome_of(lambda: _work(Path(sys.argv[1]), number))
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    send(outcome._replace(rank=number))
    sys.stderr.flush()
    # Closing a process group can wait for ever on a rank that has died.
    os._exit(outcome.kind in FAILURES)
