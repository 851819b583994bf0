"""The program that torchrun starts for each rank. Its argument is the job's JSON file."""

import logging
import os
import shutil
import signal
import sys
import traceback
from contextlib import redirect_stderr
from pathlib import Path
from typing import TextIO

from xvecflow.errors import InputError
from xvecflow.logs import start_logging
from xvecflow.training.job import TrainingJob
from xvecflow.training.parallel.processes import stop_with_parent


def _take_terminal() -> TextIO:
    """Return the job's terminal, which arrives as stdout, and send stdout to `ranks.log`."""
    os.environ["COLUMNS"] = str(shutil.get_terminal_size().columns)
    terminal = os.fdopen(os.dup(1), "w", buffering=1, errors="backslashreplace")
    os.dup2(2, 1)
    # Libraries' warnings go to `ranks.log` too, whatever sys.stderr is by then.
    logging.basicConfig()
    logging.captureWarnings(True)
    return terminal


def _train(job_file: Path, terminal: TextIO) -> None:
    from torch import distributed

    from xvecflow.hardware.device import open_device
    from xvecflow.training.ranks import Ranks
    from xvecflow.training.trainer import fit

    job = TrainingJob.from_line(job_file.read_bytes())
    ranks = Ranks(int(os.environ["RANK"]), job.train.ranks)
    try:
        with (
            redirect_stderr(terminal if ranks.is_main else sys.stderr),
            open_device(job.train.device, gpu=int(os.environ["LOCAL_RANK"])) as device,
        ):
            if ranks.is_main:
                start_logging(job.log, append=True)
            store = None
            if job.nodes == 1:
                store = distributed.FileStore(str(job_file.with_name("store")))  # type: ignore[attr-defined]
            distributed.init_process_group(
                "gloo", store=store, rank=ranks.rank, world_size=ranks.world_size
            )
            fit(job, device, ranks)
            ranks.barrier()
    # The error file keeps only the name of an exception's class, so subclasses would be missed.
    except InputError as error:
        raise InputError(str(error)) from error
    except OSError as error:
        raise InputError(f"{error}. Fix that, and repeat the command.") from error


def main(job_file: Path) -> None:
    # The training loop defers signals until a checkpoint. Before that, they just end the rank.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    stop_with_parent()
    terminal = _take_terminal()
    # Imported late, so that a rank also stops with its parent while torch loads.
    from torch.distributed.elastic.multiprocessing.errors import ErrorHandler, record

    class Handler(ErrorHandler):
        def record_exception(self, e: BaseException) -> None:
            # When another rank fails too, torchrun's SIGTERM must not cut the error file short.
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            super().record_exception(e)

    status = 0
    try:
        record(_train, Handler())(job_file, terminal)
    except KeyboardInterrupt:
        pass
    except Exception:  # noqa: BLE001
        traceback.print_exc()
        status = 1
    sys.stderr.flush()
    # A normal exit closes the process group, which can wait for ever on a rank that has died.
    os._exit(status)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
