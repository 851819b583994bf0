"""What each job asks a scheduler for: partition, nodes, GPUs, cores, memory and time."""

import math
from collections.abc import Callable, Iterator, Mapping

from xvecflow.config.gpu import torch_is_cpu_only, uses_gpu
from xvecflow.config.schema import ClusterSettings, Config
from xvecflow.config.training import TrainSettings
from xvecflow.workflow.plan import Invocation, Plan
from xvecflow.workflow.resources.needs import Need, Needs, Wildcards
from xvecflow.workflow.stages import STAGES

RESOURCES = ("slurm_partition", "gpu", "gres", "nodes", "mpi", "tasks", "tasks_per_gpu")

_LOCAL_TRAINING_CORES = 16

_MEMORY_GROWTH, _TIME_GROWTH = 1.5, 2
_BASE_MB, _TORCH_MB, _BASE_MINUTES = 1500, 3000, 15


class Placement:
    """Decides a job's partition, nodes, GPUs and cores."""

    def __init__(self, cluster: ClusterSettings, on_cluster: bool) -> None:
        self._cluster, self._on_cluster = cluster, on_cluster

    def uses_gpu(self, train: TrainSettings) -> bool:
        return train.device != "cpu" if self._on_cluster else uses_gpu(train.device)

    def nodes(self, train: TrainSettings) -> int:
        """Return the fewest nodes that share the ranks evenly."""
        fewest = math.ceil(train.ranks / self._cluster.ranks_per_node) if self._on_cluster else 1
        return next(count for count in range(fewest, train.ranks + 1) if train.ranks % count == 0)

    def training_cores(self, train: TrainSettings) -> int:
        """Return the cores on each node. With a GPU, one drives it and one reads batches."""
        ranks = train.ranks // self.nodes(train)
        if self.uses_gpu(train):
            return 2 * ranks
        return max(
            ranks, self._cluster.training_cores if self._on_cluster else _LOCAL_TRAINING_CORES
        )

    def resources(self, train: TrainSettings | None) -> dict[str, object]:
        """Return the scheduler's settings for a job. `train` is None if it runs no network."""
        on_gpu = train is not None and self.uses_gpu(train)
        ranks, nodes = (train.ranks, self.nodes(train)) if train else (1, 1)
        placed: dict[str, object] = {"gpu": ranks if on_gpu else 0}
        if self._on_cluster:
            partition = self._cluster.gpu_partition if on_gpu else self._cluster.cpu_partition
            placed |= {"slurm_partition": partition, "nodes": nodes}
            placed["slurm_account"] = self._cluster.account
        if nodes > 1:
            # As an MPI job it is started once, and starts its own task on each node.
            placed |= {"mpi": "srun", "tasks": nodes, "tasks_per_gpu": 0, "gpu": 0}
            placed["gres"] = f"gpu:{ranks // nodes}" if on_gpu else None
        return placed


def cluster_warnings(config: Config, invocation: Invocation, in_conda: bool) -> Iterator[str]:
    """Yield warnings about settings that would waste a cluster's time."""
    if not invocation.on_cluster or invocation.cluster_job:
        return
    asks_for_gpu = any(model.train.device != "cpu" for model in config.models.values())
    if asks_for_gpu and not in_conda and torch_is_cpu_only():
        yield (
            "Jobs will ask for GPUs, but this build of torch cannot use one. "
            "Install a CUDA build, or set train.device to 'cpu'."
        )
    for name, dataset in config.datasets.items():
        if dataset.download and not dataset.download.hours:
            yield f"datasets.{name}.download: set 'hours', or its jobs may ask for too little time."


def requests(plan: Plan, placement: Placement, rule: str) -> Mapping[str, Callable[..., object]]:
    """Return a rule's Snakemake resources, as functions. Memory and time grow with each retry."""
    cluster, stage = plan.config.cluster, STAGES[rule]

    def need(wildcards: Wildcards) -> Need:
        # Sizing opens audio files, which is worth the wait only for a scheduler.
        if stage.need and plan.invocation.on_cluster:
            return stage.need(Needs(plan, placement), wildcards)
        return Need()

    def memory(wildcards: Wildcards, attempt: int) -> int:
        base = _TORCH_MB if stage.device_settings else _BASE_MB
        wanted = (base + need(wildcards).megabytes) * _MEMORY_GROWTH ** (attempt - 1)
        return math.ceil(min(wanted, cluster.max_memory_gb * 1000))

    def runtime(wildcards: Wildcards, attempt: int) -> int:
        wanted = (_BASE_MINUTES + need(wildcards).minutes) * _TIME_GROWTH ** (attempt - 1)
        return math.ceil(min(wanted, cluster.max_hours * 60))

    def placed(name: str) -> Callable[..., object]:
        def resource(wildcards: Wildcards) -> object:
            train = stage.device_settings(plan, wildcards) if stage.device_settings else None
            return placement.resources(train).get(name)

        return resource

    # The account is named only if it is set, or it would hide one that a profile gives.
    names = [*RESOURCES, *(["slurm_account"] if cluster.account else [])]
    return {"mem_mb": memory, "runtime": runtime} | {name: placed(name) for name in names}
