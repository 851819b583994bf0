"""Starting torchrun on each node, with the node's GPUs and its copy of the features."""

import logging
import os
import shutil
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, NamedTuple

from xvecflow.config import gpu
from xvecflow.egs.scratch import copied_to_scratch
from xvecflow.errors import InputError
from xvecflow.hardware.gpu_claims import claim_gpus
from xvecflow.logs import current_log_file
from xvecflow.training.job import TrainingJob
from xvecflow.training.parallel import rank
from xvecflow.training.parallel.processes import (
    SECONDS_TO_STOP,
    Cause,
    Failure,
    root_failure,
    run_child,
    stop_with_parent,
)

logger = logging.getLogger(__name__)

RANKS_LOG = "ranks.log"

# By name, because importing it would load torch.
_AGENT = "xvecflow.training.parallel.agent"
# One node may copy its features for far longer than another.
_RENDEZVOUS_SECONDS = 6 * 3600
_LOOPBACK_INDEX = 1
_STDERR = 2


class Rendezvous(NamedTuple):
    """The address at which the nodes find one another, and this node's number."""

    address: str
    port: int
    node: int


def train_in_parallel(job: TrainingJob) -> None:
    """Run the ranks until the model is written, or raise the error of the rank at fault."""
    logger.info("%d ranks, %d on a node", job.train.ranks, job.ranks_per_node)
    job = job.model_copy(update={"log": current_log_file()})
    ranks_log = job.folder / RANKS_LOG
    with (
        ranks_log.open("ab") as output,
        # The first node reports a failure on its own disk, as the shared one may be full.
        TemporaryDirectory(prefix="xvecflow-failures-") as local,
        TemporaryDirectory(
            prefix=".failures-", dir=job.folder if job.nodes > 1 else local
        ) as shared,
    ):
        if job.nodes == 1:
            status = _run_node(job, Path(local), None, _STDERR, output)
        else:
            status = _run_srun(job, Path(local), Path(shared), output)
        failure = root_failure([Path(local), Path(shared)])
    if job.model.exists():
        return
    if failure is None and status == 0:
        # A signal reached only the ranks, which saved a checkpoint.
        raise KeyboardInterrupt
    if failure and failure.cause == Cause.BAD_INPUT:
        raise InputError(failure.message)
    message = failure.message if failure else "A node died, or the ranks could not be started."
    raise InputError(
        f"{message}\nThe ranks' own output is in {ranks_log}. "
        "Repeat the command to resume from the last checkpoint."
    )


def _run_srun(job: TrainingJob, local: Path, shared: Path, output: IO[bytes]) -> int:
    if "SLURM_JOB_ID" not in os.environ or not shutil.which("srun"):
        raise InputError(
            f"Training on {job.nodes} nodes needs a Slurm job, and srun on its PATH. "
            "Use profiles/slurm, or lower train.ranks to what one node takes."
        )
    command = [
        *("srun", f"--nodes={job.nodes}", f"--ntasks={job.nodes}", "--ntasks-per-node=1"),
        *("--cpu-bind=none", "--export=ALL", "--input=all"),
        *("--kill-on-bad-exit=1", f"--wait={SECONDS_TO_STOP}"),
        *(sys.executable, "-m", __name__, str(_free_port()), str(local), str(shared)),
    ]
    return run_child(
        command,
        stdout=_STDERR,
        stderr=output,
        variables={},
        stdin_line=job.to_line(),
        # On SIGTERM, srun kills its tasks with no time for a checkpoint.
        send_sigterm=False,
    )


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def _run_node(
    job: TrainingJob,
    reports: Path,
    rendezvous: Rendezvous | None,
    stdout: int | None = None,
    stderr: IO[bytes] | None = None,
) -> int:
    with (
        _claimed_gpus(job) as variables,
        copied_to_scratch(job.shards, job.train.scratch) as shards,
        TemporaryDirectory(prefix="xvecflow-ranks-") as private,
    ):
        job_file = Path(private, "job.json")
        job_file.write_bytes(job.with_shards(shards).to_line())
        command = [
            *(sys.executable, "-m", _AGENT, str(reports), f"--log-dir={private}"),
            *(f"--nnodes={job.nodes}", f"--nproc-per-node={job.ranks_per_node}"),
            *(_tcp_rendezvous(rendezvous) if rendezvous else _file_rendezvous(Path(private))),
            *("--module", rank.__name__, str(job_file)),
        ]
        variables |= _threads_per_rank(job.ranks_per_node)
        variables |= {} if rendezvous else _loopback_only()
        return run_child(
            command, stdout=stdout, stderr=stderr, variables=variables, send_sigterm=True
        )


@contextmanager
def _claimed_gpus(job: TrainingJob) -> Iterator[dict[str, str]]:
    """Claim a GPU for each rank of this node, and yield the variables that show only those."""
    if not gpu.uses_gpu(job.train.device):
        yield {}
        return
    needed, visible = job.ranks_per_node, gpu.gpu_count()
    if not visible:
        raise InputError(gpu.NO_GPU)
    if needed > visible:
        raise InputError(
            f"train.ranks: {needed} ranks on {os.uname().nodename} need a GPU each, and it shows "
            f"{visible}. Lower train.ranks (or cluster.ranks_per_node), or check "
            "CUDA_VISIBLE_DEVICES."
        )
    with claim_gpus(needed, visible) as claimed:
        yield {"CUDA_VISIBLE_DEVICES": ",".join(each.name for each in claimed)}


def _threads_per_rank(ranks: int) -> dict[str, str]:
    given = os.environ.get("OMP_NUM_THREADS", "")
    threads = int(given) if given.isdecimal() else os.cpu_count() or 1
    return dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(max(threads // ranks, 1)))


def _file_rendezvous(folder: Path) -> list[str]:
    """Use a file on one node, because torch's TCP store would listen on every interface."""
    return [
        *("--rdzv-backend=c10d", "--rdzv-conf=store_type=file"),
        *(f"--rdzv-endpoint={folder / 'rendezvous'}", "--local-addr=127.0.0.1"),
    ]


def _loopback_only() -> dict[str, str]:
    loopback = socket.if_indextoname(_LOOPBACK_INDEX)
    interfaces = dict.fromkeys(("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), loopback)
    return interfaces | {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}


def _tcp_rendezvous(rendezvous: Rendezvous) -> list[str]:
    address, port, node = rendezvous
    host = f"[{address}]" if ":" in address else address
    return [
        *("--rdzv-backend=static", f"--rdzv-conf=timeout={_RENDEZVOUS_SECONDS}"),
        *(f"--rdzv-endpoint={host}:{port}", f"--node-rank={node}"),
    ]


def _srun_task(port: int, local: Path, shared: Path) -> int:
    """Run one of several nodes, and return its exit status. The job arrives on stdin."""
    job = TrainingJob.from_line(sys.stdin.buffer.readline())
    # So that a stop while the features are being copied removes the copy.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    stop_with_parent()
    logging.basicConfig(level=logging.INFO)
    node = int(os.environ["SLURM_NODEID"])
    reports = shared if node else local
    try:
        rendezvous = Rendezvous(os.environ["SLURM_LAUNCH_NODE_IPADDR"], port, node)
        return _run_node(job, reports, rendezvous)
    except KeyboardInterrupt:
        return 0
    except InputError as error:
        Failure(Cause.BAD_INPUT, str(error)).save(reports)
    except OSError as error:
        Failure(Cause.BAD_INPUT, f"{error}. Fix that, and repeat the command.").save(reports)
    return 1


if __name__ == "__main__":
    sys.exit(_srun_task(int(sys.argv[1]), Path(sys.argv[2]), Path(sys.argv[3])))
