"""One machine's part: its GPUs, its copy of the features, and torchrun."""

import logging
import os
import signal
import socket
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

from xvecflow.config import gpu
from xvecflow.egs.scratch import staged
from xvecflow.errors import InputError
from xvecflow.hardware.gpu_claims import claim_gpus
from xvecflow.training.job import TrainingJob
from xvecflow.training.parallel import rank
from xvecflow.training.parallel.lifeline import follow_parent, supervise
from xvecflow.training.parallel.messages import Listener, outcome_of, send
from xvecflow.training.parallel.relay import relay_log

# One node may copy its features for far longer than another.
_SECONDS_TO_MEET = 6 * 3600
_LOOPBACK_INDEX = 1


class Meeting(NamedTuple):
    """Where the nodes find one another, and which of them this is."""

    address: str
    port: int
    node: int


def run_node(
    job: TrainingJob, listener: Listener, noise: IO[bytes], meeting: Meeting | None
) -> int:
    with (
        _own_gpus(job) as gpus,
        staged(job.shards, job.train.scratch) as near,
        tempfile.TemporaryDirectory(prefix="xvecflow-ranks-") as private,
    ):
        order = Path(private, "job.json")
        order.write_bytes(job.reading(near).to_line())
        command = [
            *(sys.executable, "-m", "torch.distributed.run", f"--log-dir={private}"),
            *(f"--nnodes={job.nodes}", f"--nproc-per-node={job.ranks_per_node}"),
            *(_across_nodes(meeting) if meeting else _through_files(Path(private))),
            *("--module", rank.__name__, str(order)),
        ]
        variables = gpus | _threads(job.ranks_per_node) | ({} if meeting else _on_loopback())
        return supervise(command, listener, noise, variables=variables, takes_sigterm=True)


@contextmanager
def _own_gpus(job: TrainingJob) -> Iterator[dict[str, str]]:
    if not gpu.means_gpu(job.train.device):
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


def _threads(ranks: int) -> dict[str, str]:
    given = os.environ.get("OMP_NUM_THREADS", "")
    threads = int(given) if given.isdecimal() else os.cpu_count() or 1
    return dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(max(threads // ranks, 1)))


def _through_files(folder: Path) -> list[str]:
    """Meet with no server: torch's would listen on every interface, whatever its address."""
    return [
        *("--rdzv-backend=c10d", "--rdzv-conf=store_type=file"),
        *(f"--rdzv-endpoint={folder / 'rendezvous'}", "--local-addr=127.0.0.1"),
    ]


def _on_loopback() -> dict[str, str]:
    loopback = socket.if_indextoname(_LOOPBACK_INDEX)
    interfaces = dict.fromkeys(("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), loopback)
    return interfaces | {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}


def _across_nodes(meeting: Meeting) -> list[str]:
    host = f"[{meeting.address}]" if ":" in meeting.address else meeting.address
    return [
        *("--rdzv-backend=static", f"--rdzv-conf=timeout={_SECONDS_TO_MEET}"),
        *(f"--rdzv-endpoint={host}:{meeting.port}", f"--node-rank={meeting.node}"),
    ]


def _work_under_srun(port: int) -> None:
    job = TrainingJob.from_line(sys.stdin.buffer.readline())
    # So that a stop while the features are copied removes them again.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    follow_parent()
    relay_log(logging.INFO)
    meeting = Meeting(os.environ["SLURM_LAUNCH_NODE_IPADDR"], port, int(os.environ["SLURM_NODEID"]))
    if run_node(job, send, sys.stderr.buffer, meeting):
        sys.exit(1)


if __name__ == "__main__":
    outcome = outcome_of(lambda: _work_under_srun(int(sys.argv[1])))
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    send(outcome)
    # A status other than 0 has srun end the other nodes.
    sys.exit(outcome.kind != "finished")
